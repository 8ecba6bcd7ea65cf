"""A session as one HTML page that needs nothing else, and may fetch nothing.

Whatever a user, model or tool wrote reaches the page as JSON, and its script sets it only as text.
"""

import html
import re
from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files
from itertools import pairwise
from typing import Any

from agentctl.views.report import timeline
from agentctl.views.report.steps import moment
from agentctl.views.report.transcript import transcript
from agentctl.views.text.escape import printable
from agentctl_core.util.json import Json, dumps

MAX_TEXT_CHARS = 100_000
GAP_SHARE, ALL_GAPS_SHARE = 0.06, 0.3  # of the running time: the room that one idle gap gets, and that all do
SCRIPTS = ("common.js", "waterfall.js", "charts.js", "transcript.js", "main.js")


def render(
    events: Sequence[Json],
    *,
    selected: int | None = None,
    diff: str = "",
    caveats: Sequence[str] = (),
    status: str | None = None,
) -> str:
    """`diff` is what the session changed in its workspace, and `caveats` say why that may not be all or only that."""
    report = timeline.report(events, status)
    data = {
        **{name: value for name, value in report.items() if name != "calls"},
        "entries": transcript(events, report["calls"]),
        "events": _moments(events),
        "gaps": idle_gaps(report),
        "selected": selected,
        "changes": re.split(r"(?m)^(?=diff --git )", diff)[1:],
        "caveats": list(caveats),
    }
    style, script = _asset("page.css"), "".join(map(_asset, SCRIPTS))
    slots = {
        "policy": f"default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; "
        f"style-src '{_digest(style)}'; script-src '{_digest(script)}'",
        "title": html.escape(printable(report["session"])),
        "style": style,
        "script": script,
        "data": dumps(_as_text(data)).decode().replace("<", "\\u003c"),
    }
    return re.sub(r"\{\{(\w+)\}\}", lambda slot: slots[slot[1]], _asset("page.html"))


def idle_gaps(report: Json) -> list[Json]:
    """The long stretches in which no process ran, each with the room that the time axis gives it."""
    runs = [step for step in report["steps"] if step["kind"] == "run"]
    room = max(report["running_ms"], 1) * min(GAP_SHARE, ALL_GAPS_SHARE / max(len(runs) - 1, 1))
    edges = [(first["start_ms"] + first["duration_ms"], second["start_ms"]) for first, second in pairwise(runs)]
    edges += [(run["start_ms"] + run["duration_ms"], report["elapsed_ms"]) for run in runs[-1:]]
    return [{"start_ms": start, "end_ms": end, "room_ms": room} for start, end in edges if end - start > 2 * room]


def _moments(events: Sequence[Json]) -> list[list[Any]]:
    """For each event its seq, time, type and session, and the phase in which it leaves that session's agent."""
    origin, moments = moment(events[0]), []
    phases: dict[str, str] = {}
    for event in events:
        if event["type"] == "phase_changed":
            phases[event["session"]] = event["phase"]
        at, session = moment(event) - origin, event["session"]
        moments.append([event["seq"], at, event["type"], session.partition("/")[2], phases.get(session, "idle")])
    return moments


def _as_text(value: Any) -> Any:
    if isinstance(value, str):
        left_out = f"\n… {len(value) - MAX_TEXT_CHARS:,} more characters: see `agentctl show --full` or `diff`"
        return printable(value[:MAX_TEXT_CHARS]) + (left_out if len(value) > MAX_TEXT_CHARS else "")
    if isinstance(value, dict):
        return {name: _as_text(each) for name, each in value.items()}
    return [_as_text(each) for each in value] if isinstance(value, list) else value


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return "sha256-" + b64encode(sha256(source.encode()).digest()).decode()

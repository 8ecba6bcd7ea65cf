"""`agentctl show`."""

import shlex
import shutil
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from attrs import evolve

from agentctl.cli.context import Given, store_options, with_sessions, with_store_options
from agentctl.terminal.console import put, tell
from agentctl.views.formats import jsonl
from agentctl.views.report import plain_text, timeline
from agentctl.views.report import state as timeline_state
from agentctl.views.report.transcript import transcript
from agentctl.views.text.next_steps import cause, explain, explain_unfinished
from agentctl_core.journal.format import Entry, numbered
from agentctl_core.journal.restore import events_of
from agentctl_core.state import State
from agentctl_core.util.json import Json
from agentctl_shell.errors import AgentctlError, Hint, UsageError
from agentctl_shell.runtime.fixtures import Recording
from agentctl_shell.sessions.service import Sessions

WIDTHS = (40, 120)


@with_store_options
def show(
    name: Annotated[str, typer.Argument(metavar="ID|FILE", help="A session, flow or fixture.", show_default=False)],
    *,
    json: Annotated[bool, typer.Option("--json", help="The figures and the audit record, as one object.")] = False,
    at: Annotated[int | None, typer.Option(metavar="SEQ", help="The reducer's state after this event.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="OUT", help="Write a self-contained page; - is stdout.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Don't shorten reasoning, arguments and output.")] = False,
    given: Given,
) -> None:
    """Print a session's transcript, and the time, tokens and cost of each step."""
    if html and json:
        raise UsageError("--html and --json are two forms of the same report. Give one.")

    async def read(sessions: Sessions) -> tuple[str, list[Entry], str | None]:
        recording = sessions.recording(name)
        entries = [evolve(entry, raw=None) async for entry in recording if entry.facts]
        if not any(events_of(recording.session, entry) for entry in entries):
            hint = None if recording.is_file else Hint("To learn why, or to wait", "resume", name)
            raise UsageError(f"{name} has no events: no run of it has begun.", hint)
        return recording.session, entries, None if recording.is_file else await sessions.status(name)

    width = min(max(shutil.get_terminal_size((100, 24)).columns, WIDTHS[0]), WIDTHS[1])
    try:
        session, entries, status = with_sessions(given, read)
    except UsageError:  # It names no session and no file.
        from agentctl.flows.timeline import flow_report

        if not (flow := with_sessions(given, lambda sessions: flow_report(sessions, name))):
            raise
        if html or at is not None:
            raise UsageError(f"{name} is a flow. --html and --at take a step: {flow[0]['sessions'][0]}.") from None
        return put(jsonl.encode([flow[0]]) if json else _text(plain_text.render(*flow, width=width, full=full)))
    events = [event for entry in entries for event in events_of(session, entry)]
    selected = None if at is None else _event_at(events, at, name)
    if html:
        from agentctl.views.html import page

        diff, caveats = with_sessions(given, lambda sessions: _changes(sessions, name))
        _save(page.render(events, selected=at, diff=diff, caveats=caveats, status=status), html)
    elif selected:
        state = timeline_state.describe(session, _state_at(entries, selected["seq"], name), selected)
        put(jsonl.encode([state]) if json else _text(timeline_state.render(state, width=width)))
    else:
        final, finished = _final_state(entries, events[-1]["seq"], name), timeline.ending(events)
        report = timeline.report(events, status) | _situation(final, finished)
        if json:
            return put(jsonl.encode([report]))
        finding = shlex.join(store_options(given))
        if finished and status in (None, finished["status"]):
            steps = explain(finished, final, options=finding, resumable=bool(status))
        else:
            steps = explain_unfinished(session, status, final, finding) if status else []
        lines = plain_text.render(report, transcript(events, report["calls"]), width=width, full=full, next_steps=steps)
        put(_text(lines))


def _situation(state: State, finished: Json) -> Json:
    waiting = [{"call_id": c.id, "name": c.name, "input": c.input, "reason": r.reason} for c, r in state.reviews()]
    why = cause(finished, state) if finished else ""
    return {"workspace": state.settings.workspace or None, "cause": why or None, "waiting": waiting}


def _final_state(entries: list[Entry], seq: int, name: str) -> State:
    """A fixture that lacks some facts is still worth showing."""
    with suppress(UsageError):
        return _state_at(entries, seq, name)
    return State()


async def _changes(sessions: Sessions, name: str) -> tuple[str, list[str]]:
    """The diff and its caveats. The page is worth having even if the snapshots can't be read."""
    try:
        found = None if sessions.recording(name).is_file else await sessions.diff(name, "text")
    except UsageError:  # It has none, or not on this machine.
        found = None
    except AgentctlError as error:
        return "", [str(error)]
    return (found.patch.decode(), list(filter(None, (*found.gaps, found.doubt)))) if found else ("", [])


def _text(lines: Iterable[str]) -> str:
    return "\n".join(lines) + "\n"


def _event_at(events: list[Json], seq: int, name: str) -> Json:
    if not (found := next((event for event in events if event["seq"] == seq), None)):
        raise UsageError(f"{name} has no event {seq}. Give --at a number from 1 to {events[-1]['seq']}.")
    return found


def _state_at(entries: list[Entry], seq: int, name: str) -> State:
    """Nothing stops a line from being taken out of a fixture."""
    with suppress(LookupError, AssertionError):
        if _is_whole(entries, seq):
            return timeline_state.state_at(entries, seq)
    raise UsageError(f"{name} lacks some of the facts before event {seq}. Restore it, or record it again.")


def _is_whole(entries: list[Entry], seq: int) -> bool:
    numbers = (number for entry in entries for number, _ in numbered(entry))
    return list(islice(numbers, seq)) == list(range(1, seq + 1))


def _save(html: str, path: Path) -> None:
    if str(path) == "-":
        return put(html)
    try:
        if _is_recording(path):
            raise UsageError(f"{path} is a recording, which the page would replace. Give --html another path.")
        path.write_bytes(html.encode())
    except OSError as error:
        raise UsageError(f"Can't write {path}: {error.strerror}. Give --html another path.") from None
    tell(f"Wrote {path}")


def _is_recording(path: Path) -> bool:
    """A damaged one is known by its name."""
    if not path.is_file():
        return False
    with suppress(AgentctlError):
        return bool(next(Recording(str(path)).read_file()))
    return path.resolve().suffix == ".jsonl"

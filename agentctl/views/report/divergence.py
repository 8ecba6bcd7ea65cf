"""A replay's first difference, as a diff."""

import difflib
import json

from agentctl_core.replay.compare import Divergence
from agentctl_core.util.json import Json
from agentctl_core.util.text import clip

MAX_LINE_CHARS = 400
_ENVELOPE = ("v", "seq", "ts")


def describe(name: str, divergence: Divergence) -> str:
    lines = difflib.unified_diff(
        _lines(divergence.expected),
        _lines(divergence.actual),
        "expected (recorded)",
        "actual (today)",
        lineterm="",
        n=8,
    )
    body = (clip(line, MAX_LINE_CHARS).replace("\n", " ") for line in lines if not line.startswith("@@"))
    return "\n".join([f"{name}: diverged at seq {divergence.seq}", *body])


def _lines(event: Json | None) -> list[str]:
    if event is None:
        return ["(no further event in this step)"]
    shown = {name: value for name, value in event.items() if name not in _ENVELOPE}
    return json.dumps(shown, indent=2, ensure_ascii=False).split("\n")

"""A model that says what a list or a file tells it to, one reply for each turn of the session."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from attrs import field, frozen

from agentctl_core.effects import CallModel
from agentctl_core.pieces import CallClosed, CallOpened, Delta, Failure, Metered, Piece, Stopped, Usage
from agentctl_core.util.json import Json, dumps, loads, well_formed
from agentctl_shell.config import files, validators
from agentctl_shell.errors import UsageError

SUMMARY = "The conversation so far followed a script."

_FORMS = '{"text": "…"} or {"calls": [{"name": "read", "input": {"path": "a.txt"}}]}'


@frozen
class Call:
    """A tool call in a script."""

    name: str
    input: Mapping[str, Any] = field(factory=dict)


@frozen
class _Reply:
    text: str = ""
    calls: tuple[tuple[str, Json], ...] = ()

    def pieces(self) -> tuple[Piece, ...]:
        pieces: list[Piece] = [Delta("text", self.text)] if self.text else []
        for index, (name, input) in enumerate(self.calls):
            pieces += CallOpened(index, name), Delta("input", dumps(input).decode(), index), CallClosed(index, input)
        return *pieces, Metered(Usage(), 0.0), Stopped("tool_use" if self.calls else "end_turn")


class Script:
    """A model for tests. Each argument is one reply: a text, a `Call`, or a list of these.

    Every session begins at the first reply. `requests` holds what the model was sent.
    """

    def __init__(self, *replies: str | Call | Sequence[str | Call]) -> None:
        self.requests: list[CallModel] = []
        self._replies = tuple(_reply(each, f"Reply {number} of the Script") for number, each in enumerate(replies, 1))

    def __call__(self, request: CallModel) -> tuple[Piece, ...]:
        self.requests.append(request)
        return _answer(self._replies, request)


def _answer(replies: Sequence[_Reply], request: CallModel) -> tuple[Piece, ...]:
    """A summary and the last word at the turn limit are no turns, so they use up no reply."""
    upcoming = replies[request.turn] if request.turn < len(replies) else None
    if not request.allow_tools:
        return _Reply(SUMMARY if request.is_summary else upcoming.text if upcoming else "").pieces()
    if not upcoming:
        told = f"The script has run out: turn {request.turn + 1} needs a reply, and it has {len(replies)}. Add one."
        return (Failure("invalid_request", told),)
    return upcoming.pieces()


def _reply(given: object, where: str) -> _Reply:
    parts = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(each, str | Call) for each in parts):
        raise validators.wrong(given, where, "a text, a Call, or a list of these")
    calls = (_checked(each, where) for each in parts if isinstance(each, Call))
    return _Reply(well_formed("".join(each for each in parts if isinstance(each, str))), tuple(calls))


def _checked(call: Call, where: str) -> tuple[str, Json]:
    """The input takes the way through JSON that a real model's does."""
    name = validators.word(call.name, f"{where}: a call's name")
    try:
        return name, loads(dumps(dict(validators.table(call.input, f"{where}: a call's input"))))
    except (TypeError, ValueError) as error:
        raise UsageError(f"{where}: the input of `{name}` is not JSON: {error}.") from None


def from_file(request: CallModel) -> tuple[Piece, ...]:
    try:
        return _answer(read(request.model), request)
    except UsageError as error:
        return (Failure("invalid_request", str(error)),)


def read(model: str) -> tuple[_Reply, ...]:
    """The replies of the model `script/FILE`. Raises UsageError."""
    if not (name := model.partition("/")[2]):
        raise UsageError("A script needs its replies. Write script/FILE, or in Python give Agent(model=Script(…)).")
    return _parsed(files.read_bytes(Path(name)), Path(name))


@lru_cache(maxsize=4)
def _parsed(data: bytes, path: Path) -> tuple[_Reply, ...]:
    lines = enumerate(files.decode(data, path).split("\n"), 1)
    return tuple(_line(line, f"{validators.printable(path)}, line {number}") for number, line in lines if line.strip())


def _line(line: str, where: str) -> _Reply:
    try:
        reply = loads(line)
    except ValueError:
        raise UsageError(f"{where} is not JSON. Write one whole reply on each line: {_FORMS}.") from None
    if not isinstance(reply, dict) or not reply:
        raise UsageError(f"{where} is no reply. Write {_FORMS}.")
    for key in reply.keys() - {"text", "calls"}:
        raise UsageError(f"{where} is no reply: it has the key {validators.quoted(key)}. Write {_FORMS}.")
    text, calls = reply.get("text") or "", reply.get("calls") or []
    if not (isinstance(text, str) and isinstance(calls, list) and all(map(_is_call, calls))):
        raise UsageError(f"{where} is no reply: its text or a call has another form. Write {_FORMS}.")
    return _reply([text, *(Call(**each) for each in calls)], where)


def _is_call(value: object) -> bool:
    return isinstance(value, dict) and {"name"} <= value.keys() <= {"name", "input"}

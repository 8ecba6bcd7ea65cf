"""What the four dialects' readers share: deltas, calls and the end of a reply."""

from collections import deque
from collections.abc import Mapping
from typing import Any, Literal

from agentctl_core.pieces import (
    CallClosed,
    CallOpened,
    Delta,
    Failure,
    Metered,
    NativeBlock,
    Piece,
    Stopped,
    StopReason,
    Usage,
)
from agentctl_core.util.json import MAX_DEPTH, Json, dumps, is_too_deep, loads, well_formed
from agentctl_core.wire import limits
from agentctl_core.wire.fields import Garbled, Oversized
from agentctl_core.wire.think_tags import ThinkTags, Words

DeltaKind = Literal["text", "reasoning", "input"]

CLEAN_STOPS = ("end_turn", "tool_use", "stop_sequence", "pause_turn")
CUT_SHORT = Failure("network", "the reply ended before the provider had finished it", True, broke_stream=True)
WINDOW_FULL = Failure("context_overflow", "the reply ran into the end of the model's context window")

_MAX_PROBES = 16  # parses of one call's unfinished arguments, which would otherwise cost quadratic time


class Part:
    """A part of the reply on its way in, with its native form so far."""

    def __init__(self, block: Json) -> None:
        self.block = block
        self.fragments: list[str] = []
        self.ended = False  # nothing more will come, and the output limit did not cut it


class Call(Part):
    """A tool call. Its fragments are those of its arguments."""

    def __init__(self, block: Json, name: str = "", wire_id: str = "") -> None:
        super().__init__(block)
        self.name = name
        self.wire_id = wire_id
        self.index: int | None = None  # set when it is announced
        self.closed = False
        self._parsed: tuple[int, Json | None, str] = (-1, None, "")
        self._probes = 0

    @property
    def arguments(self) -> str:
        return well_formed("".join(self.fragments))

    def parse(self) -> tuple[Json | None, str]:
        """The input, or why there is none."""
        if self._parsed[0] != len(self.fragments):
            self._probes += 1
            self._parsed = (len(self.fragments), *_parse_arguments(self.arguments))
        return self._parsed[1:]

    def replace_arguments(self, text: str) -> None:
        self.fragments, self._parsed = [text], (-1, None, "")

    def is_whole(self) -> bool:
        """Whether the arguments so far are a JSON object, so that nothing can be missing from them."""
        last = next((part for part in reversed(self.fragments[-8:]) if not part.isspace()), "")
        affordable = self._probes < _MAX_PROBES or self._parsed[0] == len(self.fragments)
        return affordable and last.rstrip().endswith("}") and self.parse()[0] is not None


def _parse_arguments(text: str) -> tuple[Json | None, str]:
    try:
        value = loads(text) if text.strip() else None
    except ValueError as error:
        return None, f"the arguments are not valid JSON: {error}"
    if value is None:
        return {}, ""
    if not isinstance(value, dict):
        return None, "the arguments are not a JSON object"
    if is_too_deep(value):
        return None, f"the arguments are nested more than {MAX_DEPTH} levels deep"
    return value, ""


def argument_text(value: object) -> str:
    """Arguments as JSON text, whether they came as that or already parsed."""
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return dumps(value).decode()
    except RecursionError:
        raise Garbled("JSON that is nested too deeply") from None


class BaseReader:
    """Turns a dialect's parsed events into `pieces`. A method raises `Garbled` or `Oversized` to give up."""

    EVENT_NAMES: tuple[bytes, ...] = ()  # the prefixes of the dialect's SSE event names
    FIELDS: tuple[str, ...] = ()  # a plain reply has one of these, and so has an event without a name
    ENVELOPE = ""  # the field of an early event that holds the reply's id and model, if the event itself does not
    ID_FIELDS = ("id", "model")

    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        self.done = False
        self.has_surrogates = False  # some event was not strict JSON, so strings need mending
        self.reason: StopReason | None = None
        self.chars = 0  # in the deltas so far
        self.original_names: Mapping[str, Mapping[str, str]] = {}  # of the properties that were renamed, by tool
        self.progress = 0  # counts whatever adds to the reply
        self._tags = ThinkTags()
        self._halves: dict[tuple[DeltaKind, int], str] = {}
        self._waiting: deque[Part] = deque()
        self._metered: Metered | None = None
        self._calls = self._blocks = 0

    def recognises(self, value: Json, name: bytes = b"") -> bool:
        """Whether an event or a body is of this dialect."""
        kind = str(value.get("type")).encode(errors="replace")
        return any(each.startswith(self.EVENT_NAMES) for each in (name, kind)) or any(f in value for f in self.FIELDS)

    def read_event(self, event: Json, name: bytes) -> None:
        raise NotImplementedError

    def read_body(self, body: Json) -> None:
        """Read a reply that was not streamed."""
        self.read_event(body, b"")

    def read_sentinel(self) -> None:
        """Read `[DONE]`, which gateways add to any dialect."""
        self.read_end()

    def read_end(self) -> None:
        """The body is over: stop or fail."""
        self.finish(CUT_SHORT)

    def is_thinking(self) -> bool:
        """Whether a part of reasoning has begun and not ended."""
        return False

    def completed(self, part: Part) -> Json:
        """The native block of a part that is no call."""
        return part.block

    def sealed(self, call: Call, input: Json | None) -> Json:
        """The call's native block, with arguments that are safe to send back."""
        raise NotImplementedError

    def say(self, kind: DeltaKind, text: str, index: int = 0) -> None:
        self.chars += len(text)
        self.progress += len(text)
        if self.chars > limits.MAX_REPLY_CHARS:
            raise Oversized(f"{limits.MAX_REPLY_CHARS:,} characters")
        if self.has_surrogates and text:
            text = self._halves.pop((kind, index), "") + text
            if "\ud800" <= text[-1] <= "\udbff":
                text, self._halves[kind, index] = text[:-1], text[-1]
            text = well_formed(text)
        if kind == "text" and not self._tags.is_over:
            self._say_sorted(self._tags.feed(text))
        elif text:
            self.pieces.append(Delta(kind, text, index))

    def _say_sorted(self, words: list[Words]) -> None:
        self.pieces += [Delta(kind, text) for kind, text in words if text]

    def meter(self, usage: Usage, cost_usd: float | None = None) -> None:
        if (metered := Metered(usage, cost_usd)) != self._metered and (usage.total or cost_usd):
            self._metered = metered
            self.pieces.append(metered)

    def count_block(self) -> None:
        self._blocks += 1
        self.progress += 1
        if self._blocks > limits.MAX_BLOCKS:
            raise Oversized(f"{limits.MAX_BLOCKS:,} blocks")

    def announce(self, call: Call) -> None:
        if call.index is not None:
            return
        if not call.name:
            raise Garbled("a tool call with no name")
        if self._calls == limits.MAX_CALLS:
            raise Oversized(f"{limits.MAX_CALLS:,} tool calls")
        self._say_sorted(self._tags.close())
        call.index, self._calls = self._calls, self._calls + 1
        self._waiting.append(call)
        self.pieces.append(CallOpened(call.index, well_formed(call.name), well_formed(call.wire_id) or None))
        for fragment in call.fragments:
            self.say("input", fragment, call.index)

    def add_arguments(self, call: Call, fragment: str) -> None:
        if call.closed:
            if fragment.strip():
                raise Garbled("arguments for a tool call that was already complete")
        elif fragment:
            call.fragments.append(fragment)
            self.progress += 1
            if call.index is not None:
                self.say("input", fragment, call.index)

    def begin(self, part: Part) -> None:
        """Give a part its place among the native blocks."""
        self.count_block()
        self.announce(part) if isinstance(part, Call) else self._waiting.append(part)

    def release(self, everything: bool = False) -> None:
        """Yield ended parts strictly in order, so that the nth call among the native blocks is always call n."""
        while self._waiting and (everything or self._waiting[0].ended):
            part = self._waiting.popleft()
            self._close(part) if isinstance(part, Call) else self.emit_block(self.completed(part))

    def emit_block(self, block: Json) -> None:
        self.progress += 1
        if is_too_deep(block, 2 * MAX_DEPTH):
            raise Garbled("a block that is nested too deeply")
        self.pieces.append(NativeBlock(_mended(block) if self.has_surrogates else block))

    def stop(self, reason: StopReason) -> None:
        """End the reply. Only a clean stop shows that empty or malformed arguments were not simply cut off."""
        self.release(everything=reason in CLEAN_STOPS)
        self.finish(Stopped(reason))

    def finish(self, last: Stopped | Failure) -> None:
        if not self.done:
            self._say_sorted(self._tags.close())
            self.pieces += [Delta(kind, "\ufffd", index) for kind, index in self._halves]
            self.pieces.append(last)
            self.done = True

    def _close(self, call: Call) -> None:
        assert call.index is not None
        if self._halves.pop(("input", call.index), ""):
            self.pieces.append(Delta("input", "\ufffd", call.index))
        input, problem = call.parse()
        self.emit_block(self.sealed(call, input))
        if input and (names := self.original_names.get(call.name)):
            input = {names.get(name, name): value for name, value in input.items()}
        self.pieces.append(CallClosed(call.index, input, problem))
        call.closed = True


def _mended(block: Json) -> Any:
    import json

    try:
        return loads(json.dumps(block))
    except RecursionError:
        raise Garbled("JSON that is nested too deeply") from None
    except ValueError:
        raise Garbled("a number that JSON cannot hold") from None

"""Replies of Anthropic Messages. The native blocks are the message's content blocks."""

from agentctl_core.pieces import Failure, StopReason, Usage
from agentctl_core.util.json import Json, loads, well_formed
from agentctl_core.wire.errors import bad_generation, in_stream
from agentctl_core.wire.fields import Garbled, as_key, as_list, as_object, as_objects, as_text, tokens
from agentctl_core.wire.reader import (
    CLEAN_STOPS,
    CUT_SHORT,
    WINDOW_FULL,
    BaseReader,
    Call,
    DeltaKind,
    Part,
    argument_text,
)

_STOPS: dict[str, StopReason] = {
    "tool_use": "tool_use",
    "stop_sequence": "stop_sequence",
    "max_tokens": "max_tokens",
    "pause_turn": "pause_turn",
    "compaction": "pause_turn",
    "refusal": "refusal",
}
_FAILED = ("error", "failed", "timeout")
_SPOKEN: dict[str, DeltaKind] = {"text": "text", "thinking": "reasoning"}
_SPOKEN_FIELDS = {"text_delta": "text", "thinking_delta": "thinking"}
_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class _Content(Part):
    """A block that is no call of ours. Each delta adds to the block's field of the same name."""

    def __init__(self, block: Json) -> None:
        super().__init__(block)
        self.additions: dict[str, list[str]] = {}


class Reader(BaseReader):
    EVENT_NAMES = (b"message_", b"content_block_")
    FIELDS = ("content",)
    ENVELOPE = "message"

    def __init__(self) -> None:
        super().__init__()
        self._open: dict[int | str | None, Call | _Content] = {}
        self._doubtful: list[Call] = []  # stopped with empty or malformed arguments, perhaps by the output limit
        self._counts = dict.fromkeys(_COUNTS, 0)
        self._thinking_tokens = 0
        self._has_content = False
        self._failure: Failure | None = None

    def read_event(self, event: Json, name: bytes) -> None:
        kind = event.get("type") or name.decode(errors="replace")
        if kind == "content_block_delta":
            self._read_delta(as_key(event.get("index")), as_object(event.get("delta")))
        elif kind == "content_block_start":
            self._start(as_key(event.get("index")), as_object(event.get("content_block")))
        elif kind == "content_block_stop":
            self._stop_block(as_key(event.get("index")))
        elif kind == "message_start":
            self._read_message(as_object(event.get("message")))
        elif kind == "message_delta":
            self._read_outcome(as_object(event.get("delta")), event.get("usage"))
        elif kind == "message_stop":
            self._end()
        elif kind == "error" or event.get("error"):
            self.finish(in_stream(event))

    def read_body(self, body: Json) -> None:
        if body.get("error") or body.get("type") == "error":
            self.finish(in_stream(body))
        elif "content" in body:
            self._read_message(body)
            self._end()

    def read_sentinel(self) -> None:
        self._end() if self.reason else self.read_end()

    def read_end(self) -> None:
        self.finish(self._failure or CUT_SHORT)

    def is_thinking(self) -> bool:
        return any(part.block.get("type") in ("thinking", "redacted_thinking") for part in self._open.values())

    def completed(self, part: Part) -> Json:
        assert isinstance(part, _Content)
        block = part.block
        for field, texts in part.additions.items():
            if field != "partial_json":
                block[field] = as_text(block.get(field)) + "".join(texts)
            elif any(texts):
                block["input"] = _server_input("".join(texts))
        return block

    def sealed(self, call: Call, input: Json | None) -> Json:
        return {**call.block, "input": input or {}}

    def _read_message(self, message: Json) -> None:
        if self._has_content:
            raise Garbled("a second message in one reply")
        for block in as_objects(message.get("content")):
            self._start(None, block)
            self._stop_block(None)
        self._read_outcome(message, message.get("usage"))

    def _read_outcome(self, outcome: Json, usage: object) -> None:
        if reason := as_text(outcome.get("stop_reason")):
            self.reason = _STOPS.get(reason, "end_turn")
            if any(word in reason for word in _FAILED):
                self._failure = bad_generation(reason)
            elif reason == "model_context_window_exceeded":
                self._failure = WINDOW_FULL
        if isinstance(usage, dict):
            self._counts |= {field: tokens(usage, field) for field in _COUNTS if usage.get(field) is not None}
            self._thinking_tokens = tokens(usage, "output_tokens_details", "thinking_tokens") or self._thinking_tokens
            fresh, output, cached, written = self._counts.values()
            self.meter(Usage(fresh + cached + written, output, cached, written, self._thinking_tokens))

    def _start(self, index: int | str | None, block: Json) -> Call | _Content:
        self._has_content = True
        self._stop_block(index)
        while self._doubtful:
            self._doubtful.pop().ended = True
        self.release()
        kind = as_text(block.get("type"))
        part = (
            Call(block, as_text(block.get("name")), as_text(block.get("id"))) if kind == "tool_use" else _Content(block)
        )
        self._open[index] = part
        self.begin(part)
        if kind in _SPOKEN:
            self.say(_SPOKEN[kind], as_text(block.get(kind)))
        return part

    def _read_delta(self, index: int | str | None, delta: Json) -> None:
        part = self._open.get(index)
        if isinstance(part, Call):
            self.add_arguments(part, argument_text(delta.get("partial_json")))
        elif field := _SPOKEN_FIELDS.get(kind := as_text(delta.get("type"))):
            if part is None or part.block.get("type") != field:
                part = self._start(index, {"type": field, field: ""})
            assert isinstance(part, _Content)
            part.additions.setdefault(field, []).append(text := as_text(delta.get(field)))
            self.say(_SPOKEN[field], text)
        elif part is not None:
            _add_silently(part, kind, delta)
            self.progress += any(value for name, value in delta.items() if name != "type")
        elif delta.get("partial_json"):
            raise Garbled("arguments for a tool call that is not open")

    def _stop_block(self, index: int | str | None) -> None:
        part = self._open.pop(index, None)
        if part is None:
            return
        if isinstance(part, Call) and not part.fragments and part.block.get("input"):
            self.add_arguments(part, argument_text(part.block["input"]))
        if isinstance(part, Call) and not part.is_whole():
            self._doubtful.append(part)
        else:
            part.ended = True
            self.release()

    def _end(self) -> None:
        if self._failure:
            self.finish(self._failure)
            return
        reason = self.reason or "end_turn"
        for index in list(self._open) if reason in CLEAN_STOPS else ():
            self._stop_block(index)
        self.stop(reason)


def _add_silently(part: _Content, kind: str, delta: Json) -> None:
    if kind == "citations_delta":
        part.block["citations"] = citations = as_list(part.block.get("citations"))
        citations.append(delta.get("citation"))
    elif kind in ("signature_delta", "input_json_delta", "compaction_delta"):
        for field in ("signature", "partial_json", "content", "encrypted_content"):
            if text := as_text(delta.get(field)):
                part.additions.setdefault(field, []).append(text)


def _server_input(text: str) -> object:
    try:
        return loads(well_formed(text))
    except ValueError:
        return {}

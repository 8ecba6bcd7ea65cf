"""Replies of OpenAI Responses. The native blocks are the response's output items.

Each thing can come three times: in deltas, in its item's `done`, and in the terminal event. Servers leave out any two.
"""

from collections import deque

from agentctl_core.pieces import StopReason, Usage
from agentctl_core.util.json import Json
from agentctl_core.wire.errors import bad_generation, in_stream
from agentctl_core.wire.fields import Garbled, as_key, as_object, as_objects, as_text, dig, tokens
from agentctl_core.wire.reader import BaseReader, Call, DeltaKind, Part, argument_text

_DELTAS = {
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning.delta": "reasoning",
    "response.function_call_arguments.delta": "function_call",
}
_SPOKEN: dict[str, DeltaKind] = {"message": "text", "reasoning": "reasoning"}
_TERMINAL = ("response.completed", "response.incomplete", "response.failed", "response.cancelled", "response.done")
_INCOMPLETE: dict[str, StopReason] = {"content_filter": "refusal"}  # any other reason is a limit


class Reader(BaseReader):
    EVENT_NAMES = (b"response.",)
    FIELDS = ("output",)
    ENVELOPE = "response"

    def __init__(self) -> None:
        super().__init__()
        self._by_kind: dict[str, list[Part]] = {}
        self._by_index: dict[int | str | None, Part] = {}
        self._by_id: dict[int | str | None, Part] = {}
        self._finished: set[Part] = set()  # their `done` has come
        self._without_deltas: set[Part] = set()
        self._doubtful: list[Call] = []  # done with empty or malformed arguments, perhaps by the output limit
        self._refused = False
        self._latest: tuple[object, Part] | None = None  # where a run of deltas goes

    def read_event(self, event: Json, name: bytes) -> None:
        kind = as_text(event.get("type")) or name.decode(errors="replace")
        if kind in _DELTAS:
            self._read_delta(kind, event)
            return
        self._latest = None
        if kind == "response.function_call_arguments.done":
            call = self._part(event, {"type": "function_call"})
            if isinstance(call, Call) and call not in self._finished:
                self._settle_arguments(call, event)
        elif kind == "response.output_text.done":
            self._read_whole_text(event)
        elif kind == "response.output_item.added":
            self._add(event, as_object(event.get("item")))
        elif kind == "response.output_item.done":
            item = as_object(event.get("item"))
            self._finish_item(self._part(event, item), item)
        elif kind in _TERMINAL:
            self._end(as_object(event.get("response")), kind.removeprefix("response."))
        elif kind in ("error", "response.error") or (not kind and event.get("error")):
            self.finish(in_stream(event))

    def read_body(self, body: Json) -> None:
        if "output" in body:
            self._end(body, "completed")
        else:  # a terminal event without its framing
            self.read_event(body, b"")

    def is_thinking(self) -> bool:
        return any(not part.ended for part in self._by_kind.get("reasoning", ())[-1:])

    def completed(self, part: Part) -> Json:
        block = part.block
        if part not in self._finished:
            block.pop("encrypted_content", None)  # the first copy may be partial
        if block["type"] == "message" and part.fragments and not _words(block):
            text = {"type": "output_text", "text": "".join(part.fragments), "annotations": []}
            return {"role": "assistant", **block, "status": "completed", "content": [text]}
        return block

    def sealed(self, call: Call, input: Json | None) -> Json:
        return {**call.block, "name": call.name, "arguments": call.arguments if input else "{}"}

    def _find(self, event: Json, item: Json) -> Part | None:
        """Some servers give each event a new item id, and some give no index, or always the same."""
        index, item_id = _place(event, item)
        placed, named = self._by_index.get(index), self._by_id.get(item_id)
        part = named if named and (placed is None or placed.block.get("id") != item_id) else placed
        if part is None and index is None and (kin := self._by_kind.get(as_text(item.get("type")))):
            part = None if kin[-1] in self._finished else kin[-1]
        if part is None or part.block["type"] != item.get("type"):
            return None
        return None if part in self._finished and _is_other(part, item) else part

    def _part(self, event: Json, item: Json) -> Part:
        return self._find(event, item) or self._add(event, item)

    def _add(self, event: Json, item: Json) -> Part:
        kind = _kind(item)
        while self._doubtful:
            self._doubtful.pop().ended = True
        self.release()
        part = (
            Call(item, as_text(item.get("name")), as_text(item.get("call_id")))
            if kind == "function_call"
            else Part(item)
        )
        self._by_kind.setdefault(kind, []).append(part)
        index, item_id = _place(event, item)
        if index is not None:
            self._by_index[index] = part
        if item_id is not None:
            self._by_id[item_id] = part
        if isinstance(part, Call) and not (part.name and part.wire_id):
            self.count_block()  # it is announced when it is done
        else:
            self.begin(part)
        return part

    def _speak(self, part: Part, text: str) -> None:
        if text:
            part.fragments.append(text)
            self.say(_SPOKEN[part.block["type"]], text)

    def _read_whole_text(self, event: Json) -> None:
        part = self._part(event, {"type": "message"})
        if not part.fragments or part in self._without_deltas:
            self._without_deltas.add(part)
            self._speak(part, as_text(event.get("text")))

    def _read_delta(self, kind: str, event: Json) -> None:
        address = kind, event.get("output_index"), event.get("item_id")
        if self._latest is None or self._latest[0] != address:
            self._latest = address, self._part(event, {"type": _DELTAS[kind]})
            self._refused |= kind == "response.refusal.delta"
        part = self._latest[1]
        if isinstance(part, Call):
            self.add_arguments(part, as_text(event.get("delta")))
        else:
            self._speak(part, as_text(event.get("delta")))

    def _settle_arguments(self, call: Call, final: Json) -> None:
        """The final copy of the arguments wins over their deltas, unless it is hollow."""
        whole = argument_text(final.get("arguments"))
        if not whole or (call.fragments and whole == "{}"):
            return
        so_far = "".join(call.fragments)
        if whole.startswith(so_far):
            self.add_arguments(call, whole[len(so_far) :])
        else:
            call.replace_arguments(whole)

    def _finish_item(self, part: Part, item: Json) -> None:
        if part in self._finished:
            return
        self._finished.add(part)
        part.block = {name: value for name, value in part.block.items() if name != "encrypted_content"} | item
        if isinstance(part, Call):
            self._finish_call(part, item)
        else:
            self._finish_content(part, item)
        self.release()

    def _finish_content(self, part: Part, item: Json) -> None:
        if item["type"] in _SPOKEN and not part.fragments:
            self._speak(part, _words(item))
        if item["type"] == "message":
            self._refused |= any(each.get("refusal") for each in as_objects(item.get("content")))
        part.ended = True

    def _finish_call(self, call: Call, item: Json) -> None:
        if call.index is None:
            call.name = as_text(item.get("name")) or call.name
            call.wire_id = as_text(item.get("call_id")) or call.wire_id
            self.announce(call)
        self._settle_arguments(call, item)
        if item.get("status") != "incomplete" and call.is_whole():
            call.ended = True
        else:
            self._doubtful.append(call)

    def _end(self, response: Json, event_status: str) -> None:
        self.meter(_usage(response.get("usage")))
        status = event_status if event_status not in ("completed", "done") else as_text(response.get("status"))
        if response.get("error") or status in ("failed", "cancelled", "queued", "in_progress"):
            error = response.get("error")
            self.finish(in_stream(error) if error else bad_generation(f"status {status}"))
            return
        self._read_output(as_objects(response.get("output")))
        if status == "incomplete":
            self.stop(_INCOMPLETE.get(as_text(dig(response, "incomplete_details", "reason")), "max_tokens"))
            return
        for call in self._by_kind.get("function_call", ()):
            self._finish_item(call, {} if call.fragments else call.block)
        self.stop("refusal" if self._refused else "end_turn")

    def _read_output(self, output: list[Json]) -> None:
        """Take what the stream left out."""
        for item, part in self._matched(output):
            if part is None or part not in self._finished:
                self._finish_item(part or self._add({}, item), item)
            elif isinstance(part, Call):
                if not part.closed:
                    self._settle_arguments(part, item)
            elif _is_fuller(item, part):
                self._finish_content(part, item)
                revision = Part({**item, "id": part.block.get("id")})  # replaces the hollow copy when it is sent
                self._finished.add(revision)
                self.begin(revision)

    def _matched(self, output: list[Json]) -> list[tuple[Json, Part | None]]:
        """Each item with its streamed part: by id or, since ids can change, by order among the rest of its kind."""
        wanted = {_identity(item) for item in output}
        named: dict[object, deque[Part]] = {}
        for kind, parts in self._by_kind.items():
            for part in parts:
                named.setdefault(key if (key := _identity(part.block)) in wanted else kind, deque()).append(part)
        matches = []
        for item in output:
            candidates = named.get(_identity(item)) or named.get(item["type"])
            matches.append((item, candidates.popleft() if candidates else None))
        return matches


def _place(event: Json, item: Json) -> tuple[int | str | None, int | str | None]:
    return as_key(event.get("output_index")), as_key(event.get("item_id") or item.get("id"))


def _identity(item: Json) -> tuple[str, object]:
    return _kind(item), as_key(item.get("call_id") or item.get("id"))


def _kind(item: Json) -> str:
    if not as_text(item.get("type")):
        raise Garbled("an output item with no type")
    return as_text(item["type"])


def _is_fuller(item: Json, part: Part) -> bool:
    if item["type"] == "message":
        return not part.fragments and bool(_words(item))
    return bool(item.get("encrypted_content")) and not part.block.get("encrypted_content")


def _is_other(part: Part, item: Json) -> bool:
    return isinstance(part, Call) and bool(part.wire_id) and item.get("call_id") not in (None, "", part.wire_id)


def _words(item: Json) -> str:
    for field in ("content", "summary") if item["type"] == "reasoning" else ("content",):
        parts = [{"text": item[field]}] if isinstance(item.get(field), str) else as_objects(item.get(field))
        if words := "".join(as_text(part.get("text") or part.get("refusal")) for part in parts):
            return words
    return ""


def _usage(usage: object) -> Usage:
    return Usage(
        tokens(usage, "input_tokens"),
        tokens(usage, "output_tokens"),
        tokens(usage, "input_tokens_details", "cached_tokens"),
        tokens(usage, "input_tokens_details", "cache_write_tokens"),
        tokens(usage, "output_tokens_details", "reasoning_tokens"),
    )

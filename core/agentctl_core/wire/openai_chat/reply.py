"""Replies of OpenAI Chat Completions, and of the many servers that resemble it.

The native blocks are the tool calls, and objects with the message's other fields that have to be sent back.
"""

from collections import deque
from typing import Any

from agentctl_core.pieces import Failure, StopReason, Usage
from agentctl_core.util.json import Json
from agentctl_core.wire.errors import bad_generation, in_stream, is_error_report
from agentctl_core.wire.fields import Garbled, as_key, as_list, as_object, as_objects, as_text, dig, tokens
from agentctl_core.wire.reader import CLEAN_STOPS, CUT_SHORT, WINDOW_FULL, BaseReader, Call, argument_text

_STOPS: dict[str, StopReason] = {
    **dict.fromkeys(("tool_calls", "function_call", "tool_use"), "tool_use"),
    **dict.fromkeys(("length", "model_length", "max_tokens", "max_output_tokens"), "max_tokens"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "sensitive", "recitation", "blocklist"), "refusal"),
    **dict.fromkeys(("prohibited_content", "spii", "guardrail_intervened"), "refusal"),
}
_FAILED = ("error", "fail", "abort", "cancel", "timeout", "malformed", "insufficient", "unexpected", "too_many")
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_OPAQUE_FIELDS = ("extra_content", "reasoning_opaque")
_MAX_NAME = 4096


class Reader(BaseReader):
    FIELDS = ("choices",)

    def __init__(self) -> None:
        super().__init__()
        self._last: Call | None = None
        self._named_again: Call | None = None  # whole, and then named once more: another call may follow under its id
        self._unannounced: list[Call] = []
        self._undetected: deque[Call] = deque()
        self._by_index: dict[int | str, Call] = {}
        self._by_id: dict[str, Call] = {}
        self._thoughts: dict[str, list[str]] = {}  # by the field that they came in
        self._details: list[tuple[Json, list[str]]] = []
        self._opaque: Json = {}
        self._refused = False
        self._failure: Failure | None = None  # reported at the end, as usage may follow

    def read_event(self, event: Json, name: bytes) -> None:
        try:  # by far the commonest chunk holds only text
            choice = event["choices"][0]
            delta = choice["delta"]
            is_usual = len(delta) == 1 and type(text := delta.get("content")) is str
            is_usual = is_usual and not choice.get("finish_reason") and "error" not in choice
        except (LookupError, TypeError, AttributeError):
            is_usual = False
        if is_usual:
            self.say("text", text)
        elif choices := as_list(event.get("choices")):
            self._read_choice(as_object(choices[0]))
        elif not event.get("error") and is_error_report(event):  # `error` is read below, after its usage
            self.finish(in_stream(event))
            return
        if "usage" in event or "error" in event or "x_groq" in event:
            self._read_report(event)

    def read_body(self, body: Json) -> None:
        choices = as_objects(body.get("choices"))
        if choices and (message := as_object(choices[0].get("message"))):
            calls = [{**call, "index": at} for at, call in enumerate(as_objects(message.get("tool_calls")))]
            body = {**body, "choices": [{**choices[0], "delta": {**message, "tool_calls": calls}}]}
            self.reason = "end_turn"  # a whole body needs no terminal marker
        self.read_event(body, b"")
        if not choices and not self.done:
            raise Garbled("JSON with no choices (are the base URL and the dialect right?)")

    def read_sentinel(self) -> None:
        self.reason = self.reason or "end_turn"
        self.read_end()

    def read_end(self) -> None:
        if self._failure or self.reason is None:
            self.finish(self._failure or CUT_SHORT)
            return
        reason = "refusal" if self._refused else self.reason
        for call in self._undetected:
            if call.name or (call.fragments and reason in CLEAN_STOPS):
                self.announce(call)
        self._emit_fields()
        self.stop(reason)

    def sealed(self, call: Call, input: Json | None) -> Json:
        function = {"name": call.name, "arguments": call.arguments if input else "{}"}
        return {"id": call.wire_id, "type": "function", "function": function, **call.block}

    def _read_choice(self, choice: Json) -> None:
        delta = choice.get("delta")
        self._read_delta(as_object(choice.get("message") if delta is None and not self.chars else delta))
        if choice.get("finish_reason") or choice.get("native_finish_reason") or "error" in choice:
            self._read_finish(choice)

    def _read_report(self, event: Json) -> None:
        if usage := event.get("usage") or dig(event, "x_groq", "usage"):
            self.meter(_usage(usage), _cost(usage))
        if error := event.get("error") or dig(event, "x_groq", "error"):
            self.finish(in_stream(event if event.get("error") else error))

    def _read_finish(self, choice: Json) -> None:
        if error := choice.get("error"):
            self._failure = in_stream(error)
            return
        finish, native = (as_text(choice.get(key)).lower() for key in ("finish_reason", "native_finish_reason"))
        for name in filter(None, (finish, native)):
            if any(word in name for word in _FAILED):
                self._failure = self._failure or bad_generation(name)
            elif name in ("model_context_window_exceeded", "context_length"):
                self._failure = self._failure or WINDOW_FULL
            elif finish and self.reason in (None, *CLEAN_STOPS):  # a worse ending is never taken back
                self.reason = _STOPS.get(name, self.reason or "end_turn")
        if finish and self.reason in CLEAN_STOPS and not self._failure and not self._refused:
            self._detect_calls()

    def _read_delta(self, delta: Json) -> None:
        calls = delta.get("tool_calls")
        if not calls or len(delta) > 1:
            self._read_reasoning(delta)
            self._read_content(delta.get("content"))
            if refusal := delta.get("refusal"):
                self._refused = True
                self.say("text", as_text(refusal))
            if not calls and (legacy := delta.get("function_call")):
                calls = [{"index": 0, "function": legacy}]
        for fragment in as_list(calls):
            self._read_call(as_object(fragment))

    def _read_content(self, content: object) -> None:
        if not isinstance(content, list):
            self.say("text", as_text(content))
            return
        for part in as_objects(content):
            if part.get("type") == "thinking":
                inner = part.get("thinking")
                for each in as_objects(inner) if isinstance(inner, list) else [{"text": inner}]:
                    self._thoughts.setdefault("thinking", []).append(text := as_text(each.get("text")))
                    self.say("reasoning", text)
            elif part.get("type") in ("text", "output_text"):
                self.say("text", as_text(part.get("text")))

    def _read_reasoning(self, delta: Json) -> None:
        """Gateways send the same words in up to three fields; the first counts."""
        said = ""
        for field in _REASONING_FIELDS:
            if not said and isinstance(text := delta.get(field), str):
                self._thoughts.setdefault(field, []).append(said := text)
        if details := delta.get("reasoning_details"):
            detailed = "".join([self._add_detail(detail) for detail in as_objects(details)])
            said = said or detailed
        for field in _OPAQUE_FIELDS:
            if value := delta.get(field):
                self._opaque[field] = value
        if said:
            self.say("reasoning", said)

    def _add_detail(self, detail: Json) -> str:
        """Join the fragments of one detail, whose signature covers the whole of its text."""
        field = _detail_field(detail)
        text = as_text(detail.get(field)) if field else ""
        last, texts = self._details[-1] if self._details else ({}, [])
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if field and same and not (last.get("signature") and (text or detail.get("signature"))):
            last.update({key: value for key, value in detail.items() if value})
            texts.append(text)
        else:
            self.count_block()
            self._details.append((detail, [text]))
        return text

    def _emit_fields(self) -> None:
        fields: Json = {field: "".join(texts) for field, texts in self._thoughts.items()} | self._opaque
        if self._details:
            fields.pop("reasoning", None)
            fields["reasoning_details"] = [
                {**detail, field: "".join(texts)} if (field := _detail_field(detail)) else detail
                for detail, texts in self._details
            ]
        if fields:
            self.emit_block(fields)
        self._thoughts, self._details, self._opaque = {}, [], {}

    def _read_call(self, fragment: Json) -> None:
        function, index = as_object(fragment.get("function")), as_key(fragment.get("index"))
        arguments = argument_text(function.get("arguments"))
        if len(fragment) == 2 and len(function) == 1 and arguments and arguments[0] != "{" and index is not None:
            usual = self._by_index.get(index)
            if usual and usual.index is not None:  # nothing but more arguments for an announced call
                self.add_arguments(usual, arguments)
                return
        self._place_fragment(fragment, index, as_text(function.get("name")), arguments)

    def _place_fragment(self, fragment: Json, index: int | str | None, name: str, arguments: str) -> None:
        wire_id = str(as_key(fragment.get("id")) or "")
        call = self._candidate(index, wire_id, name)
        if call and not name and arguments.startswith("{"):
            if call is self._named_again:
                name, wire_id = call.name, wire_id or call.wire_id
            elif _is_restated(call, arguments):
                return
            elif call.fragments == ["{}"] and not call.closed:  # a placeholder, as gateways to Anthropic send
                call.replace_arguments("")
        if call is None or (name and _starts_another(call, index, wire_id, name, arguments)):
            self._detect_calls()
            self.count_block()
            self._last = call = Call({})
            self._unannounced.append(call)
            self._undetected.append(call)
        elif name and wire_id and arguments.startswith("{") and call.is_whole() and arguments == call.arguments:
            return  # the whole call once more
        self._named_again = call if name and not arguments and call.is_whole() else None
        if index is not None:
            self._by_index[index] = call
        if extra := fragment.get("extra_content"):
            call.block["extra_content"] = extra
        if call.index is None:
            self._identify(call, wire_id, name)
            if arguments and call.name:  # the name may come in fragments until then
                self.announce(call)
        self.add_arguments(call, arguments)

    def _identify(self, call: Call, wire_id: str, name: str) -> None:
        if wire_id and not call.wire_id:
            call.wire_id, self._by_id[wire_id] = wire_id, call
        call.name = name if name.startswith(call.name) else call.name + name
        if len(call.name) > _MAX_NAME:
            raise Garbled(f"a tool name of over {_MAX_NAME:,} characters")

    def _candidate(self, index: int | str | None, wire_id: str, name: str) -> Call | None:
        """The call that a fragment seems to continue."""
        known = self._by_id.get(wire_id)
        if index is None:
            return known or self._last
        call = self._by_index.get(index)
        if call is None:
            return None if name else known
        # Where all calls share an index, only the id tells them apart.
        return known if known and not name and call.wire_id != wire_id and not known.closed else call

    def _detect_calls(self) -> None:
        """Close what is whole. The rest may yet be continued, as calls can be interleaved."""
        for call in self._unannounced:
            if call.name:
                self.announce(call)
        self._unannounced.clear()
        while self._undetected and (call := self._undetected[0]).index is not None and call.is_whole():
            self._undetected.popleft().ended = True
            self._emit_fields()
            self.release()


def _starts_another(call: Call, index: object, wire_id: str, name: str, arguments: str) -> bool:
    """Whether a fragment with a name opens a new call, although its index is missing or already taken."""
    if not call.name:
        return False
    opens = not arguments or arguments.lstrip().startswith("{")
    if wire_id and call.wire_id and wire_id != call.wire_id:
        return opens or name != call.name
    if name != call.name:
        return bool(call.fragments) or (index is None and not wire_id)
    if not opens or not call.is_whole():
        return False
    return bool(arguments) and (not wire_id or arguments != call.arguments)


def _is_restated(call: Call, arguments: str) -> bool:
    """Whether a fragment only says again what is whole already, or is a placeholder for it."""
    return arguments.endswith("}") and call.is_whole() and arguments in ("{}", call.arguments)


def _detail_field(detail: Json) -> str:
    kind = detail.get("type")
    return "text" if kind == "reasoning.text" else "summary" if kind == "reasoning.summary" else ""


def _usage(usage: Any) -> Usage:
    prompt, output = tokens(usage, "prompt_tokens"), tokens(usage, "completion_tokens")
    reasoning = tokens(usage, "completion_tokens_details", "reasoning_tokens") or tokens(usage, "reasoning_tokens")
    if prompt and tokens(usage, "total_tokens") > prompt + output:  # xAI and Gemini count reasoning only there
        output = tokens(usage, "total_tokens") - prompt
    cached = tokens(usage, "prompt_tokens_details", "cached_tokens") or tokens(usage, "prompt_cache_hit_tokens")
    return Usage(prompt, output, cached, tokens(usage, "prompt_tokens_details", "cache_write_tokens"), reasoning)


def _cost(usage: Any) -> float | None:
    """What OpenRouter charged. With the user's own key that is only its fee, and the maker charges the rest."""
    upstream = dig(usage, "cost_details", "upstream_inference_cost") if dig(usage, "is_byok") else 0
    parts = dig(usage, "cost"), upstream
    return float(sum(parts)) if all(type(part) in (int, float) and 0 <= part < 1e6 for part in parts) else None

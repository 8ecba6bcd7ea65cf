"""Requests of OpenAI Chat Completions, and of the many servers that resemble it."""

from agentctl_core.effects import CallModel
from agentctl_core.messages import Image, Prompt, Reply, Results, ToolCall
from agentctl_core.settings import ToolSpec
from agentctl_core.util.json import Json
from agentctl_core.wire.attachments import file_name, is_pdf, stand_in
from agentctl_core.wire.schemas import Subset, bare, has_object_root
from agentctl_core.wire.writer import (
    NO_TEXT,
    SCHEMA_NAME,
    BaseWriter,
    arguments,
    cache_key,
    data_url,
    flagged_output,
    forbids_tools,
    model_id,
    object_schema,
    portable_id,
    portable_name,
    unless_blank,
    with_calls,
)

_JOINED_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "reasoning_details", "thinking")
_OPAQUE_FIELDS = ("extra_content", "reasoning_opaque")

QUIRKS = {
    "max_tokens": "Send the output limit as `max_tokens`, not `max_completion_tokens`.",
    "short_ids": "Call ids must be exactly nine letters or digits.",
    "no_stream_options": "Leave out `stream_options`.",
    "echo_reasoning": "Every assistant message carries `reasoning_content`, even if empty.",
    "no_reasoning_echo": "Send no reasoning fields back, as unknown message fields are rejected.",
    "assistant_after_tool": "Put an assistant message between a tool result and a user message.",
    "cache_key": "Send `prompt_cache_key`.",
    "schema_with_tools": "An output schema can be sent together with tools.",
    "pdf": "Send a PDF as a file, and not as its text.",
    "claude_cache": "Ask for caching when the model is a Claude.",
    "reported_cost": "Take `usage.cost` as the cost in US dollars.",
    "no_schema": "Never send an output schema, as `json_schema` is rejected.",
}


class Writer(BaseWriter):
    def path(self, request: CallModel) -> tuple[str, dict[str, str]]:
        return "/chat/completions", {}

    def fields(self, request: CallModel) -> Json:
        caches = "claude_cache" in self.quirks and "claude" in request.model and "no_cache_control" not in self.quirks
        wants_usage = request.stream and "no_stream_options" not in self.quirks
        return {
            "model": model_id(request),
            "stream": request.stream,
            "stream_options": {"include_usage": True} if wants_usage else None,
            "max_tokens" if "max_tokens" in self.quirks else "max_completion_tokens": request.max_output_tokens,
            "temperature": request.temperature,
            "reasoning_effort": request.effort,
            "tool_choice": "none" if forbids_tools(request) and not (caches and request.is_summary) else None,
            "response_format": _response_format(request, self.quirks, self.subset),
            "prompt_cache_key": cache_key(request) if "cache_key" in self.quirks else None,
            "cache_control": {"type": "ephemeral"} if caches else None,
        }

    def tools(self, tools: tuple[ToolSpec, ...]) -> list[Json]:
        functions = (
            {"name": t.name, "description": t.description, "parameters": object_schema(t.schema)} for t in tools
        )
        return [{"type": "function", "function": function} for function in functions]

    def opening(self, system: str) -> list[Json]:
        return [{"role": "system", "content": system}] if system else []

    def prompt(self, prompt: Prompt) -> list[Json]:
        content = self._content(prompt.text, prompt.images) if prompt.images else unless_blank(prompt.text) or NO_TEXT
        return [{"role": "user", "content": content}]

    def reply(self, reply: Reply, native: tuple[Json, ...]) -> list[Json]:
        text = unless_blank(reply.text)
        if not text and not reply.calls:
            return []
        message: Json = {"role": "assistant", "content": text}
        fields = _fields(native)
        if thinking := fields.pop("thinking", ""):
            thought = {"type": "thinking", "thinking": _parts(thinking)}
            message["content"] = [thought, *_parts(text)]
        if "echo_reasoning" in self.quirks:
            message["reasoning_content"] = ""
        if "no_reasoning_echo" not in self.quirks:
            message |= fields
        blocks = with_calls(native, reply.calls, lambda block: "function" in block)
        if calls := [self._call(block, call) for block, call in blocks if call]:
            message["tool_calls"] = calls
        return [message]

    def results(self, results: Results) -> list[Json]:
        items: list[Json] = []
        pictures: list[Json] = []
        for call, result in results.pairs:
            items.append({"role": "tool", "tool_call_id": self._id(call), "content": flagged_output(result)})
            if result.images:  # a tool message holds only text
                pictures += self._content(f"From the {call.name} call {self._id(call)}:", result.images)
        return [*items, {"role": "user", "content": pictures}] if pictures else items

    def merged(self, last: Json, item: Json) -> Json | None:
        """Many chat templates insist that user and assistant alternate."""
        if not last["role"] == item["role"] == "user":
            return None
        first, second = last["content"], item["content"]
        if isinstance(first, str) and isinstance(second, str):
            return {"role": "user", "content": f"{first}\n\n{second}"}
        parts = [part for each in (first, second) for part in (_parts(each) if isinstance(each, str) else each)]
        return {"role": "user", "content": parts}

    def between(self, last: Json, item: Json) -> Json | None:
        if "assistant_after_tool" in self.quirks and (last["role"], item["role"]) == ("tool", "user"):
            return {"role": "assistant", "content": "I have the results."}
        return None

    def _content(self, text: str, images: tuple[Image, ...]) -> list[Json]:
        return _parts(text) + [self._attachment(image) for image in images]

    def _attachment(self, image: Image) -> Json:
        """A server that takes no PDF may drop it in silence, so by default it gets the text."""
        if not is_pdf(image):
            return {"type": "image_url", "image_url": {"url": data_url(image)}}
        if "pdf" in self.quirks or not image.text.strip():
            return {"type": "file", "file": {"filename": file_name(image), "file_data": data_url(image)}}
        return {"type": "text", "text": stand_in(image)}

    def _call(self, block: Json, call: ToolCall) -> Json:
        written = block.get("function", {}).get("arguments")
        function = {"name": portable_name(call.name), "arguments": arguments(call, written)}
        return {**block, "id": self._id(call), "type": "function", "function": function}

    def _id(self, call: ToolCall) -> str:
        if "short_ids" in self.quirks:
            return portable_id(call.id, r"[A-Za-z0-9]{9}", 9)
        return portable_id(call.id, r"[A-Za-z0-9_.:-]{1,40}")


def _parts(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if unless_blank(text) else []


def _fields(native: tuple[Json, ...]) -> Json:
    """The message's reasoning fields, which may have come partly before its calls and partly after."""
    fields: Json = {}
    for block in native:
        for name, value in block.items() if "function" not in block else ():
            if name in _JOINED_FIELDS:
                fields[name] = fields[name] + value if name in fields else value
            elif name in _OPAQUE_FIELDS:
                fields[name] = value
    return fields


def _response_format(request: CallModel, quirks: frozenset[str], subset: Subset) -> Json | None:
    """Most compatible servers enforce a schema by a grammar that rules out calls, or reject it beside tools."""
    schema = request.output_schema
    if schema is None or "no_schema" in quirks or (request.tools and "schema_with_tools" not in quirks):
        return None
    spec = {"name": SCHEMA_NAME, "schema": bare(schema), "strict": subset.holds(schema)}
    return {"type": "json_schema", "json_schema": spec} if has_object_root(schema) else None

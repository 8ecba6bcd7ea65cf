"""Requests of OpenAI Responses. Nothing is stored at the provider, so each holds the whole conversation."""

from agentctl_core.effects import CallModel
from agentctl_core.messages import Image, Prompt, Reply, Results, ToolCall, ToolResult
from agentctl_core.settings import ToolSpec
from agentctl_core.util.json import Json
from agentctl_core.wire.attachments import file_name, is_pdf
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
    present,
    unless_blank,
    with_calls,
)

_SUBSTANCE = {"message": "content", "reasoning": "encrypted_content"}

QUIRKS = {
    "no_cache_key": "Leave out `prompt_cache_key`.",
    "no_item_ids": "Send output items back without their `id`.",
}


class Writer(BaseWriter):
    CONVERSATION = "input"

    def path(self, request: CallModel) -> tuple[str, dict[str, str]]:
        return "/responses", {}

    def fields(self, request: CallModel) -> Json:
        return {
            "model": model_id(request),
            "stream": request.stream,
            "store": False,
            "max_output_tokens": request.max_output_tokens,
            "temperature": request.temperature,
            "reasoning": {"effort": request.effort} if request.effort else None,
            "include": ["reasoning.encrypted_content"] if request.effort else None,
            "tool_choice": "none" if forbids_tools(request) else None,
            "text": _text_format(request.output_schema, self.subset),
            "prompt_cache_key": None if "no_cache_key" in self.quirks else cache_key(request),
        }

    def tools(self, tools: tuple[ToolSpec, ...]) -> list[Json]:
        return [_tool(tool) for tool in tools]

    def opening(self, system: str) -> list[Json]:
        """Newer models put `instructions` after the input, where they are never cached."""
        return [{"type": "message", "role": "developer", "content": system}] if system else []

    def prompt(self, prompt: Prompt) -> list[Json]:
        content = _parts(prompt.text, prompt.images) if prompt.images else unless_blank(prompt.text) or NO_TEXT
        return [{"type": "message", "role": "user", "content": content}]

    def reply(self, reply: Reply, native: tuple[Json, ...]) -> list[Json]:
        blocks = _latest(native) or ((_message(reply.text),) if reply.text else ())
        paired = with_calls(blocks, reply.calls, lambda block: block.get("type") == "function_call")
        whole = [_call(block, call) if call else block for block, call in paired]
        items = [item for item in whole if _is_accepted(item)]
        # An item's id ties it to the reasoning before it, and cannot be sent without that.
        if len(items) < len(whole) or "no_item_ids" in self.quirks:
            items = [self._unlinked(item) for item in items]
        while items and items[-1].get("type") == "reasoning" and not reply.calls:
            items.pop()  # reasoning is rejected without the item that followed it
        return items

    def results(self, results: Results) -> list[Json]:
        return [_result(call, result) for call, result in results.pairs]

    def unsigned(self, native: tuple[Json, ...]) -> tuple[Json, ...]:
        """A message keeps its `phase`, without which the model does worse."""
        return tuple(
            self._unlinked(item) for item in _latest(native) if item.get("type") in ("message", "function_call")
        )

    def _unlinked(self, item: Json) -> Json:
        if item.get("type") == "message":
            return _message(_words(item)) | present(phase=item.get("phase"))
        if item.get("type") == "function_call" or (item.get("type") == "reasoning" and "no_item_ids" in self.quirks):
            return {name: value for name, value in item.items() if name != "id"}
        return item


def _latest(native: tuple[Json, ...]) -> tuple[Json, ...]:
    """An item that first came hollow, and later whole, stands whole in its first place."""
    items: dict[object, Json] = {}
    for at, item in enumerate(native):
        key, substance = (item.get("type"), str(item.get("id"))), _SUBSTANCE.get(item.get("type", ""))
        is_free = substance and item.get("id") and not items.get(key, {}).get(substance)
        items[key if is_free else at] = item
    return tuple(items.values())


def _is_accepted(item: Json) -> bool:
    """Reasoning that is only an id would be looked up at the provider, and not found."""
    if item.get("type") == "reasoning":
        return bool(item.get("encrypted_content") or item.get("content"))
    return item.get("type") != "message" or bool(_words(item).strip())


def _words(message: Json) -> str:
    if not isinstance(content := message.get("content"), list):
        return str(content or "")
    return "".join(str(part.get("text") or part.get("refusal") or "") for part in content if isinstance(part, dict))


def _tool(tool: ToolSpec) -> Json:
    declaration = {"name": tool.name, "description": tool.description, "parameters": object_schema(tool.schema)}
    return {"type": "function", **declaration, "strict": False}  # or the server makes optional parameters required


def _message(text: str) -> Json:
    return {"type": "message", "role": "assistant", "content": text}


def _parts(text: str, images: tuple[Image, ...]) -> list[Json]:
    words: list[Json] = [{"type": "input_text", "text": text}] if unless_blank(text) else []
    return words + [_attachment(image) for image in images]


def _attachment(image: Image) -> Json:
    if is_pdf(image):
        return {"type": "input_file", "filename": file_name(image), "file_data": data_url(image)}
    return {"type": "input_image", "image_url": data_url(image), "detail": "auto"}


def _id(call: ToolCall) -> str:
    return portable_id(call.id, r"[A-Za-z0-9_.:-]{1,64}")


def _call(block: Json, call: ToolCall) -> Json:
    sendable = {"name": portable_name(call.name), "arguments": arguments(call, block.get("arguments"))}
    block = {"type": "function_call", **block, **sendable}
    if call.id != call.wire_id:  # a server that repeats call ids may repeat item ids too
        block = {name: value for name, value in block.items() if name != "id"}
    return {**block, "call_id": _id(call)}


def _result(call: ToolCall, result: ToolResult) -> Json:
    text = flagged_output(result)
    output = _parts(text, result.images) if result.images else text
    return {"type": "function_call_output", "call_id": _id(call), "output": output}


def _text_format(schema: Json | None, subset: Subset) -> Json | None:
    if schema is None:
        return None
    spec = {"type": "json_schema", "name": SCHEMA_NAME, "schema": bare(schema), "strict": subset.holds(schema)}
    return {"format": spec} if has_object_root(schema) else None

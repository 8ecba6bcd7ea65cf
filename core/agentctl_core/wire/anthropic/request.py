"""Requests of Anthropic Messages."""

import re
from urllib.parse import quote

from agentctl_core.effects import CallModel
from agentctl_core.messages import Image, Prompt, Reply, Results, ToolCall, ToolResult
from agentctl_core.settings import ToolSpec
from agentctl_core.util.json import Json
from agentctl_core.wire.attachments import file_name, is_pdf
from agentctl_core.wire.fields import as_objects, as_text
from agentctl_core.wire.schemas import KEYWORDS, Subset, bare, is_closed, is_finite, nodes
from agentctl_core.wire.writer import (
    GO_ON,
    NO_TEXT,
    BaseWriter,
    forbids_tools,
    model_id,
    object_schema,
    portable_id,
    portable_name,
    present,
    with_calls,
)

VERSION = "2026-10-21"
DEFAULT_MAX_TOKENS = 32_000  # the field is required, and every current model allows this many

_THINKING = ("thinking", "redacted_thinking")
_CACHE = {"type": "ephemeral"}
_BEFORE_ADAPTIVE_THINKING = r"claude-3|claude-[a-z]+-4(-[0-5])?(-\d{8}|@|$)"

QUIRKS = {
    "no_cache_control": "Leave out `cache_control`.",
}


class Writer(BaseWriter):
    def path(self, request: CallModel) -> tuple[str, dict[str, str]]:
        if self.endpoint.on_vertex:
            method = "streamRawPredict" if request.stream else "rawPredict"
            return f"/models/{quote(model_id(request), safe='@')}:{method}", {}
        return f"{self._version_path()}/messages", {}

    def models_path(self, cursor: str | None) -> tuple[str, dict[str, str]]:
        return f"{self._version_path()}/models", {"after_id": cursor} if cursor else {}

    @staticmethod
    def read_models(page: Json) -> tuple[list[str], str | None]:
        cursor = as_text(page.get("last_id")) if page.get("has_more") is not False else ""
        return [as_text(model.get("id")) for model in as_objects(page["data"])], cursor or None

    def headers(self) -> dict[str, str]:
        return {} if self.endpoint.on_vertex else {"anthropic-version": VERSION}

    def fields(self, request: CallModel) -> Json:
        model, effort = model_id(request), request.effort
        cache = None if "no_cache_control" in self.quirks else _CACHE
        level = {"none": None, "minimal": "low"}.get(effort, effort) if effort else None
        system = [present(type="text", text=request.system, cache_control=cache)]
        return {
            **({"anthropic_version": VERSION} if self.endpoint.on_vertex else {"model": model}),
            "max_tokens": request.max_output_tokens or DEFAULT_MAX_TOKENS,
            "stream": request.stream,
            "system": system if request.system.strip() else None,  # its mark outlasts a compaction
            "cache_control": cache,  # marks the end of the conversation, wherever that is
            "temperature": request.temperature if self._takes_temperature(model) else None,
            "thinking": _thinking(model, effort),
            "output_config": present(effort=level, format=_format(request.output_schema, self.subset)) or None,
            # A changed choice voids the cache, which is what makes a summary cheap.
            "tool_choice": {"type": "none"} if forbids_tools(request) and not request.is_summary else None,
        }

    def tools(self, tools: tuple[ToolSpec, ...]) -> list[Json]:
        return [{"name": t.name, "description": t.description, "input_schema": object_schema(t.schema)} for t in tools]

    def prompt(self, prompt: Prompt) -> list[Json]:
        return [{"role": "user", "content": _images(prompt.images) + _text(prompt.text) or _text(NO_TEXT)}]

    def reply(self, reply: Reply, native: tuple[Json, ...]) -> list[Json]:
        if not native and not reply.calls:
            return [{"role": "assistant", "content": reply.text}] if reply.text.strip() else []
        blocks = with_calls(native or tuple(_text(reply.text)), reply.calls, lambda b: b.get("type") == "tool_use")
        content = [_call(block, call) if call else block for block, call in blocks if call or _is_accepted(block)]
        while content and content[-1]["type"] in _THINKING:
            content.pop()  # A turn may not end in thinking.
        return [{"role": "assistant", "content": content}] if content else []

    def results(self, results: Results) -> list[Json]:
        return [{"role": "user", "content": [_result(*pair) for pair in results.pairs]}] if results.pairs else []

    def can_read(self, author: str, model: str) -> bool:
        """The provider itself drops the thinking that a model cannot read."""
        return author.partition("/")[0] == model.partition("/")[0]

    def merged(self, last: Json, item: Json) -> Json | None:
        if last["role"] == item["role"] and isinstance(last["content"], list):
            more = _text(item["content"]) if isinstance(item["content"], str) else item["content"]
            return {"role": item["role"], "content": last["content"] + more}
        return None

    def between(self, last: Json, item: Json) -> Json | None:
        """A turn with no native form was continued on request, and later signatures cover that request."""
        return self.prompt(GO_ON)[0] if last["role"] == item["role"] else None

    def _version_path(self) -> str:
        return "" if self.endpoint.base_url.partition("?")[0].rstrip("/").endswith("/v1") else "/v1"

    def _takes_temperature(self, model: str) -> bool:
        """The current version has no sampling parameters; older ones and compatible servers do."""
        versions = (value for name, value in self.endpoint.headers.items() if name.lower() == "anthropic-version")
        return "claude" not in model or next(versions, VERSION) < VERSION


def _thinking(model: str, effort: str | None) -> Json | None:
    if not effort or re.search(_BEFORE_ADAPTIVE_THINKING, model):
        return None
    return {"type": "disabled"} if effort == "none" else {"type": "adaptive", "display": "summarized"}


def _format(schema: Json | None, subset: Subset) -> Json | None:
    return {"type": "json_schema", "schema": bare(schema)} if schema is not None and subset.holds(schema) else None


def _is_accepted(block: Json) -> bool:
    """Blank text and unsigned thinking are rejected, although the provider may have sent them."""
    if block.get("type") == "text":
        return bool(str(block.get("text") or "").strip())
    return bool(block.get("signature") if block.get("type") == "thinking" else block.get("type"))


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _images(images: tuple[Image, ...]) -> list[Json]:
    return [
        {"type": "document", "title": file_name(image), "source": _source(image)}
        if is_pdf(image)
        else {"type": "image", "source": _source(image)}
        for image in images
    ]


def _source(image: Image) -> Json:
    return {"type": "base64", "media_type": image.media_type, "data": image.data}


def _id(call: ToolCall) -> str:
    return portable_id(call.id, r"[A-Za-z0-9_-]{1,128}")


def _call(block: Json, call: ToolCall) -> Json:
    return {"type": "tool_use", "input": call.input or {}, **block, "name": portable_name(call.name), "id": _id(call)}


def _result(call: ToolCall, result: ToolResult) -> Json:
    words = result.output if result.output.strip() else NO_TEXT
    content = _text(result.output) + _images(result.images) if result.images else words
    return present(type="tool_result", tool_use_id=_id(call), content=content, is_error=result.is_error or None)


def _is_compiled(node: Json) -> bool:
    parts = node.get("allOf", ())
    return (
        node.get("minItems", 0) in (0, 1)
        and not ("anyOf" in node and node.keys() & {"type", "properties"})
        and not any(isinstance(value, dict | list) for value in node.get("enum", ()))
        and not (len(parts) > 1 and any(isinstance(p, dict) and p.keys() & {"$ref", "anyOf", "allOf"} for p in parts))
    )


def _is_small(schema: Json) -> bool:
    optional = sum(
        name not in node.get("required", ()) for node in nodes(schema) for name in node.get("properties", ())
    )
    unions = sum("anyOf" in node or isinstance(node.get("type"), list) for node in nodes(schema))
    return optional <= 24 and unions <= 16 and is_finite(schema)


SUBSET = Subset(KEYWORDS | {"const", "allOf", "minItems"}, whole=_is_small, each=(is_closed, _is_compiled))

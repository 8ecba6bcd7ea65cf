"""Where a request goes, and how that server bends its dialect."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from attrs import frozen

QUIRKS = {
    "max_tokens": "Chat: send the output limit as `max_tokens`, not `max_completion_tokens`.",
    "short_ids": "Chat: call ids must be exactly nine letters or digits.",
    "no_stream_options": "Chat: leave out `stream_options`.",
    "echo_reasoning": "Chat: every assistant message carries `reasoning_content`, even if empty.",
    "no_reasoning_echo": "Chat: send no reasoning fields back, as unknown message fields are rejected.",
    "assistant_after_tool": "Chat: put an assistant message between a tool result and a user message.",
    "cache_key": "Chat: send `prompt_cache_key`.",
    "schema_with_tools": "Chat: an output schema can be sent together with tools.",
    "no_schema": "Chat: never send an output schema, as `json_schema` is rejected.",
    "no_cache_key": "Responses: leave out `prompt_cache_key`.",
    "no_item_ids": "Responses: send output items back without their `id`.",
    "no_cache_control": "Anthropic: leave out `cache_control`.",
}

_NOTHING: Mapping[str, Any] = MappingProxyType({})


@frozen
class Endpoint:
    dialect: str
    base_url: str
    key: str | None = None
    headers: Mapping[str, str] = _NOTHING  # override the dialect's, whatever their case; "" removes one
    query: Mapping[str, str] = _NOTHING
    extra_body: Mapping[str, Any] = _NOTHING  # merged into the body; None removes a field, and `tools` are added
    key_header: str | None = None  # such as "api-key": the bare key goes there instead, or to each of several
    quirks: frozenset[str] = frozenset()
    on_vertex: bool = False  # Google's cloud takes a bearer token, and the model's name in the path


@frozen
class HttpRequest:
    method: str
    url: str
    headers: dict[str, str]  # with lower-case names
    body: bytes

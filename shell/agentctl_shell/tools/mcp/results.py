"""What a server returned, as text and images."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from mcp import types

from agentctl_core.messages import Image, ToolResult
from agentctl_core.util.json import dumps, loads
from agentctl_shell import images

MAX_IMAGES = 20  # in one result
MIN_BINARY_CHARS = 64  # Shorter base64 could occur in a text by chance.


def as_result(answer: types.CallToolResult) -> ToolResult:
    texts, shown = _split(answer.content)
    if answer.structured_content is not None and not _repeats(answer.structured_content, answer.content, texts):
        texts.append(dumps(answer.structured_content).decode())
    output = "\n".join(texts)
    for encoded in _binary(answer.content):  # As text, an image would fill the context and tell the model nothing.
        output = output.replace(encoded, "[binary]")
    return ToolResult(output, "error" if answer.is_error else "ok", shown, answered=bool(answer.is_error))


def as_contents(answer: types.ReadResourceResult) -> ToolResult:
    texts, shown = _split(answer.contents)
    return ToolResult("\n".join(texts), "ok", shown)


def as_listing(page: types.ListResourcesResult, templates: Sequence[types.ResourceTemplate]) -> ToolResult:
    lines = [_link(each.name, each.uri, each.description) for each in page.resources]
    if templates:
        lines.append("Templates, whose {parts} you fill in:")
        lines += [_link(each.name, each.uri_template, each.description) for each in templates]
    if page.next_cursor:
        lines.append(f"There are more, at the cursor {dumps(page.next_cursor).decode()}.")
    return ToolResult("\n".join(lines) or "The server lists no resources.")


def _link(name: str, uri: str, description: str | None) -> str:
    return f"[{name}]({uri}) {description or ''}".rstrip()


def _split(blocks: Sequence[Any]) -> tuple[list[str], tuple[Image, ...]]:
    parts = [_part(block) for block in blocks]
    texts = [each for each in parts if isinstance(each, str)]
    shown = tuple(dict.fromkeys(each for each in parts if isinstance(each, Image)))
    if len(shown) > MAX_IMAGES:
        texts.append(f"[{len(shown) - MAX_IMAGES} more images are left out]")
    return texts, shown[:MAX_IMAGES]


def _binary(blocks: Sequence[Any]) -> list[str]:
    found = (getattr(block, "data", "") or getattr(getattr(block, "resource", None), "blob", "") for block in blocks)
    return [each for each in found if len(each) >= MIN_BINARY_CHARS][:MAX_IMAGES]


def _part(block: Any) -> str | Image:
    match block:
        case types.TextContent() | types.TextResourceContents():
            return block.text
        case types.ImageContent():
            return _image(block.data) or "[an image that is left out: too large, or not PNG, JPEG, GIF or WebP]"
        case types.EmbeddedResource():
            return _part(block.resource)
        case types.BlobResourceContents():
            return _image(block.blob) or f"[binary content that is left out: {block.uri}]"
        case types.ResourceLink():
            return _link(block.name, block.uri, block.description)
    return f"[{block.type} content that is left out]"


def _image(encoded: str) -> Image | None:
    """Known by its content: a provider would reject every later request over one that is not what it claims."""
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return None
    kind = images.media_type(data)
    return images.as_image(kind, data) if kind and len(data) <= images.MAX_IMAGE_BYTES else None


def _repeats(structured: Any, blocks: Sequence[Any], texts: list[str]) -> bool:
    """Servers are told to send it as content too, and SDKs wrap what is no object as {"result": …}."""
    values = [_parsed(text) for text in texts]
    whole = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in blocks]
    is_wrapped = isinstance(structured, dict) and len(structured) == 1
    return bool(blocks) and any(
        each in [*texts, *values, texts, values] or _without_nulls(each) in [*whole, whole]
        for each in (structured, *(structured.values() if is_wrapped else ()))
    )


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        return loads(text)
    return text

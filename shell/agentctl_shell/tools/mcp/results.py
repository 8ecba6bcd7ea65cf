"""What a server returned, as text and images."""

import base64
from contextlib import suppress
from typing import Any

from mcp import types

from agentctl_core.messages import Image, ToolResult
from agentctl_core.util.json import dumps, loads
from agentctl_shell import images

MAX_IMAGES = 20  # in one result


def as_result(answer: types.CallToolResult) -> ToolResult:
    parts = [_part(block) for block in answer.content]
    texts, shown = [each for each in parts if isinstance(each, str)], [e for e in parts if isinstance(e, Image)]
    if answer.structured_content is not None and not _repeats(answer.structured_content, texts):
        texts.append(dumps(answer.structured_content).decode())
    if len(shown) > MAX_IMAGES:
        texts.append(f"[{len(shown) - MAX_IMAGES} more images are left out]")
    return ToolResult("\n".join(texts), "error" if answer.is_error else "ok", tuple(shown[:MAX_IMAGES]))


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
            return f"[{block.name}]({block.uri})"
    return f"[{block.type} content that is left out]"


def _image(encoded: str) -> Image | None:
    """Known by its content: a provider would reject every later request over one that is not what it claims."""
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return None
    kind = images.media_type(data)
    return images.as_image(kind, data) if kind and len(data) <= images.MAX_IMAGE_BYTES else None


def _repeats(structured: Any, texts: list[str]) -> bool:
    """Servers are told to send it as text too, and SDKs wrap what is no object as {"result": …}."""
    values = [_parsed(text) for text in texts]
    forms = [*texts, *values, texts, values] if texts else []
    is_wrapped = isinstance(structured, dict) and len(structured) == 1
    return structured in forms or (is_wrapped and next(iter(structured.values())) in forms)


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        return loads(text)
    return text

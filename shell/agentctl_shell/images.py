"""Images as models take them."""

import base64
from pathlib import Path

from agentctl_core.messages import Image
from agentctl_shell.errors import UsageError

MAX_IMAGES = 100  # in one message
MAX_IMAGE_BYTES = 3_750_000  # 5 MB as base64, which every provider accepts
TOO_LARGE = f"is larger than {MAX_IMAGE_BYTES / 1e6:g} MB, the limit for an image. Scale it down first."


def media_type(head: bytes) -> str | None:
    if head.startswith(b"\x89PNG\r\n\x1a\n"):
        return "image/png"
    if head.startswith(b"\xff\xd8\xff"):
        return "image/jpeg"
    if head.startswith((b"GIF87a", b"GIF89a")) and b"\0" in head:
        return "image/gif"
    return "image/webp" if head.startswith(b"RIFF") and head[8:12] == b"WEBP" else None


def as_image(kind: str, data: bytes) -> Image:
    return Image(kind, base64.b64encode(data).decode())


def load_image(path: Path) -> Image:
    """The image that a user named, known by its content and not by its name."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_IMAGE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Can't read the image {path}: {error.strerror}. Check the path.") from None
    return checked_image(data, str(path))


def checked_image(data: bytes, name: str) -> Image:
    kind = media_type(data)
    if kind is None:
        raise UsageError(f"{name} is not a PNG, JPEG, GIF or WebP image. Convert it to one of those.")
    if len(data) > MAX_IMAGE_BYTES:
        raise UsageError(f"{name} {TOO_LARGE}")
    return as_image(kind, data)

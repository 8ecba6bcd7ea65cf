"""Images as models take them, and the other files that a user attaches."""

import base64
import json
import zlib
from contextlib import suppress
from pathlib import Path, PurePath

from agentctl_core.messages import Image
from agentctl_shell.errors import UsageError

MAX_IMAGES = 100  # in one message
MAX_IMAGE_BYTES = 3_750_000  # 5 MB as base64, which every provider accepts
MAX_TEXT_BYTES = 10_000_000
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
    if not _is_whole(kind, data):
        raise UsageError(f"{name} is a damaged or incomplete image. Save it again.")
    return as_image(kind, data)


def is_whole(image: Image) -> bool:
    return _is_whole(image.media_type, base64.b64decode(image.data))


def _is_whole(kind: str, data: bytes) -> bool:
    """Whether the file reaches the end that its format prescribes. No pixel is decoded."""
    match kind:
        case "image/png":
            at, names = 8, [b""]
            while names[-1] != b"IEND":
                end = at + 8 + int.from_bytes(data[at : at + 4])
                if data[end : end + 4] != zlib.crc32(data[at + 4 : end]).to_bytes(4):
                    return False
                names.append(data[at + 4 : at + 8])
                at = end + 4
            return names[1] == b"IHDR" and b"IDAT" in names
        case "image/jpeg":
            at = 2  # The segments before the scan are stepped over, as one of them may hold a whole thumbnail.
            while data[at : at + 1] == b"\xff" and (marker := data[at + 1 : at + 2]) != b"\xda":
                at += 1 if marker == b"\xff" else 2 + int.from_bytes(data[at + 2 : at + 4])
            return data.find(b"\xff\xd9", at) >= 0
        case "image/gif":
            return data.rstrip(b"\0\r\n").endswith(b"\0;")
        case "image/webp":
            return int.from_bytes(data[4:8], "little") + 8 <= len(data)
    return True


def load_file(path: Path) -> Image | str:
    """The file that a user attached, known by its content: an image, a PDF, or text."""
    from agentctl_shell import pdf

    try:
        with path.open("rb") as file:
            data = file.read(pdf.MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Can't read {path}: {error.strerror}. Check the path.") from None
    return checked_file(data, path)


def checked_file(data: bytes, path: PurePath) -> Image | str:
    from agentctl_shell import pdf

    if media_type(data):
        return checked_image(data, str(path))
    if data.startswith(pdf.SIGNATURE):
        return pdf.as_attachment(data, path.name, pdf.pages_of(data, str(path)))
    if len(data) > MAX_TEXT_BYTES:
        raise UsageError(f"{path} is larger than {MAX_TEXT_BYTES // 10**6} MB. Name it in the prompt instead.")
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := data.decode(json.detect_encoding(data))):
            return text
    raise UsageError(f"{path} is not an image, a PDF or Unicode text. If it is text, convert it to UTF-8 with iconv.")

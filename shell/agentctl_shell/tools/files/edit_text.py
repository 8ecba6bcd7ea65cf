"""The new content of a file, in the encoding and with the line ends of the old. No I/O.

It works on UTF-8 bytes and keeps nothing for each line, so that memory stays a small multiple of the content.
"""

import codecs
import json
import re
from collections.abc import Iterator, Sequence

from attrs import frozen

from agentctl_shell.redaction import MASK
from agentctl_shell.redaction.redactor import blocks_of
from agentctl_shell.tools.files.content import MAX_FILE_BYTES, is_binary
from agentctl_shell.tools.files.workspace import Refused

MAX_REPLACEMENTS = 100_000
MAX_ODD_LINES = 20_000  # In a file with mixed line ends, `write` remembers the end of this many different lines.

_UNDECODED = "\ufffd".encode()


@frozen
class Document:
    text: bytes  # This is UTF-8, or the bytes of a legacy encoding as they are.
    bom: bytes = b""
    encoding: str = "utf-8"

    def encoded(self, text: bytes) -> bytes:
        return self.bom + (text if self.encoding == "utf-8" else _transcoded(text, "utf-8", self.encoding))


def decoded(data: bytes) -> Document | None:
    """Text that encodes to the very same bytes, or None for a binary file."""
    if is_binary(data):
        return None
    encoding: str = json.detect_encoding(data)
    bom = data[: len("".encode(encoding))]
    if encoding.startswith("utf-8"):
        return Document(data[len(bom) :], bom)
    if bom:
        encoding += "-le" if bom.startswith(codecs.BOM_LE) else "-be"
    try:
        return Document(_transcoded(data[len(bom) :], encoding, "utf-8"), bom, encoding)
    except UnicodeDecodeError:
        return None


def _transcoded(data: bytes, source: str, target: str) -> bytes:
    texts = codecs.iterdecode(blocks_of(data), source, "surrogatepass")
    return b"".join(text.encode(target, "surrogatepass") for text in texts)


def _keep_encoding(text: bytes, new: bytes) -> None:
    """Which legacy encoding a file has can't be known, so only ASCII is sure to fit in."""
    try:
        if not new.isascii():
            all(codecs.iterdecode(blocks_of(text), "utf-8", "surrogatepass"))
    except UnicodeDecodeError:
        raise Refused(
            "The file is not UTF-8, so new text that isn't ASCII would garble it. Nothing was changed. "
            "Use `edit` with only ASCII in `old` and `new`, or convert the file to UTF-8 first."
        ) from None


def _has_only_returns(text: bytes) -> bool:
    """A lone CR ends a line only in a file that has no other line ends."""
    return b"\r" in text and b"\n" not in text


def _flat(text: bytes, only_returns: bool) -> bytes:
    text = text.replace(b"\r\n", b"\n")
    return text.replace(b"\r", b"\n") if only_returns else text


def _lines(text: bytes) -> Iterator[tuple[bytes, bool]]:
    """Each line that has an end, and whether that is CRLF."""
    start = 0
    while (end := text.find(b"\n", start)) >= 0:
        has_return = text.endswith(b"\r", start, end)
        yield text[start : end - has_return], has_return
        start = end + 1


def overwritten(document: Document, content: bytes) -> bytes:
    """A line that stays keeps its own end, and a new one gets the commonest."""
    text = document.text
    content = content.removeprefix(codecs.BOM_UTF8) if document.bom else content
    _keep_encoding(text, content)
    if _has_only_returns(text):
        return _flat(content, True).replace(b"\n", b"\r")
    if not (total := text.count(b"\n")):
        return content
    content, with_return = _flat(content, False), text.count(b"\r\n")
    if with_return in (0, total):
        return content.replace(b"\n", b"\r\n") if with_return else content
    usual = 2 * with_return > total
    odd: dict[bytes, bytearray] = {}
    for line, has_return in _lines(text):
        if has_return != usual and len(odd) < MAX_ODD_LINES:
            odd[line] = bytearray()
    for line, has_return in _lines(text):
        if line in odd:
            odd[line].append(has_return)
    ends, written = {line: iter(each) for line, each in odd.items()}, bytearray()
    for line, has_return in _lines(content):
        ends_with_return = next(ends[line], usual) if line in ends else usual
        written += line + b"\r" * (has_return + ends_with_return) + b"\n"
    written += content[content.rfind(b"\n") + 1 :]
    return bytes(written)


def edited(text: bytes, old: bytes, new: bytes, replace_all: bool) -> tuple[bytes, int]:
    """The text after the edit, and the number of replacements."""
    only_returns = _has_only_returns(text)
    old, new = _flat(old, only_returns), _flat(new, only_returns)
    starts = _matches(_flat(text, only_returns), old, replace_all)
    if old.isascii():  # Otherwise the match shows that this part of the file is UTF-8.
        _keep_encoding(text, new)
    if len(text) + len(starts) * (len(new) - len(old)) > MAX_FILE_BYTES:
        raise Refused(f"The file would grow beyond {MAX_FILE_BYTES // 10**6} MB, the limit for a change.")
    if only_returns:
        return text.replace(old.replace(b"\n", b"\r"), new.replace(b"\n", b"\r")), len(starts)
    if b"\r\n" not in text:
        return text.replace(old, new), len(starts)
    pieces: list[bytes | memoryview] = []
    done, flat_done, line_end, last_end = 0, 0, -1, text.rfind(b"\n")
    for flat_start in starts:
        start = _advanced(text, done, flat_start - flat_done)
        end = _advanced(text, start, len(old))
        if line_end < start:
            line_end = text.find(b"\n", min(start, last_end)) if line_end < last_end else last_end
        nearby = b"\r\n" if text.endswith(b"\r", 0, line_end) else b"\n"
        pieces += [memoryview(text)[done:start], _with_ends(new, text[start:end], nearby)]
        done, flat_done = end, flat_start + len(old)
    return b"".join([*pieces, memoryview(text)[done:]]), len(starts)


def _advanced(text: bytes, at: int, steps: int) -> int:
    """The position that many bytes on, if a CRLF counts as one."""
    while steps:
        at, steps = at + steps, text.count(b"\r\n", at, at + steps + 1)
    return at


def _matches(flat: bytes, old: bytes, replace_all: bool) -> list[int]:
    if not old:
        raise Refused("`old` is empty. Give the text to replace, or use `write` for a whole file.")
    start, count = flat.find(old), flat.count(old)
    if start < 0:
        if MASK.encode() in old or _UNDECODED in old:
            raise Refused(
                f"`old` was not found. {MASK} and U+FFFD only stand for what is in the file: edit around them."
            )
        raise NotFound(flat, old)
    if not replace_all and flat.find(old, start + 1) >= 0:
        raise Refused(f"`old` occurs {max(count, 2)} times. Add the lines around it, or set replace_all.")
    if count > MAX_REPLACEMENTS:
        raise Refused(f"`old` occurs more than {MAX_REPLACEMENTS:,} times, the limit for one edit.")
    starts = []
    while start >= 0:
        starts.append(start)
        start = flat.find(old, start + len(old))
    return starts


class NotFound(Exception):
    """The text to replace is not in the file. Both have only LF for line ends here."""

    def __init__(self, text: bytes, old: bytes) -> None:
        self.text, self.old = text, old


def _with_ends(new: bytes, replaced: bytes, nearby: bytes) -> bytes:
    """`new` with the line ends of the text that it replaces."""
    if replaced.count(nearby) == replaced.count(b"\n") and (nearby == b"\r\n" or b"\r\n" not in replaced):
        return new.replace(b"\n", nearby)
    *lines, last = new.split(b"\n")
    parts = re.split(rb"(\r\n|\n)", replaced)
    old_lines, old_ends = parts[:-1:2], parts[1::2]
    kept = common_start(lines[::-1], old_lines[::-1])  # These lines at the end stay.
    leading = [*old_ends, *[nearby] * len(lines)][: len(lines) - kept]
    ends = leading + old_ends[len(old_ends) - kept :]
    return b"".join(line + end for line, end in zip(lines, ends, strict=True)) + last


def common_start(old: Sequence[object], new: Sequence[object]) -> int:
    """How many items at the start are the same."""
    pairs = enumerate(zip(old, new, strict=False))
    return next((at for at, (ours, theirs) in pairs if ours != theirs), min(len(old), len(new)))

"""The new content of a file, in the encoding and with the line ends of the old. No I/O."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict, deque

from attrs import frozen

from agentctl_shell.redaction import MASK, Redactor
from agentctl_shell.tools.files.content import encoding_of, is_binary
from agentctl_shell.tools.files.workspace import Refused

MAX_FILE_BYTES = 32_000_000
MAX_REPLACEMENTS = 100_000


@frozen
class Document:
    text: str
    bom: bytes = b""
    encoding: str = "utf-8"

    def encoded(self, text: str) -> bytes:
        return self.bom + text.encode(self.encoding, _errors(self.encoding))


def _errors(encoding: str) -> str:
    return "surrogateescape" if encoding == "utf-8" else "surrogatepass"


def decoded(data: bytes) -> Document | None:
    """Text that encodes to the very same bytes, or None for a binary file."""
    bom, encoding = encoding_of(data)
    try:
        return (
            None if is_binary(data) else Document(data[len(bom) :].decode(encoding, _errors(encoding)), bom, encoding)
        )
    except UnicodeDecodeError:
        return None


def _line_end(text: str) -> re.Pattern[str]:
    """A lone CR ends a line only in a file that has no other line ends."""
    return re.compile(r"(\r\n|\n|\r)" if "\r" in text and "\n" not in text else r"(\r\n|\n)")


def overwritten(document: Document, content: str) -> str:
    """A line that stays keeps its own end, and a new one gets the commonest."""
    if document.bom:
        content = content.removeprefix("\ufeff")
    if content.count("\ufffd") > document.text.count("\ufffd") and re.search("[\udc80-\udcff]", document.text):
        raise Refused("The file has bytes that aren't UTF-8, which writing U+FFFD would destroy. Use `edit`.")
    if "\r" not in document.text:
        return content.replace("\r\n", "\n") if "\n" in document.text else content
    line_end = _line_end(document.text)
    before = line_end.split(document.text)
    usual = Counter(before[1::2]).most_common(1)[0][0]
    ends: defaultdict[str, deque[str]] = defaultdict(deque)
    unusual = {line for line, end in zip(before[::2], before[1::2], strict=False) if end != usual}
    for line, end in zip(before[::2], before[1::2], strict=False):
        if line in unusual:
            ends[line].append(end)
    *lines, last = line_end.split(content)[::2]
    return "".join(line + (ends[line].popleft() if ends.get(line) else usual) for line in lines) + last


def edited(text: str, old: str, new: str, replace_all: bool) -> tuple[str, int]:
    """The text after the edit, and the number of replacements."""
    line_end = _line_end(text)
    flat, old, new = (line_end.sub("\n", each) if "\r" in each else each for each in (text, old, new))
    starts = _matches(flat, old, replace_all)
    if len(text) + len(starts) * (len(new) - len(old)) > MAX_FILE_BYTES:
        raise Refused(f"The file would grow beyond {MAX_FILE_BYTES // 10**6} MB, the limit for a change.")
    if "\r" not in text:
        return text.replace(old, new), len(starts)
    # Where in `flat` a CR was dropped, to find the way back to positions in `text`.
    dropped = [found.start() - count for count, found in enumerate(re.finditer("\r\n", text))]
    pieces, done, nearby = [], 0, None
    for flat_start in starts:
        start, end = (at + bisect_left(dropped, at) for at in (flat_start, flat_start + len(old)))
        if nearby is None or nearby.start() < start:
            nearby = line_end.search(text, start) or re.compile(r"\Z").search(text, len(text))
        fallback = (nearby and nearby[0]) or _last_end(text, line_end)
        pieces += [text[done:start], _with_ends(new, line_end.split(text[start:end]), fallback)]
        done = end
    return "".join(pieces) + text[done:], len(starts)


def _last_end(text: str, line_end: re.Pattern[str]) -> str:
    if line_end.match("\r"):
        return "\r"
    return "\r\n" if text.endswith("\r", 0, text.rfind("\n")) else "\n"


def _matches(flat: str, old: str, replace_all: bool) -> list[int]:
    if not old:
        raise Refused("`old` is empty. Give the text to replace, or use `write` for a whole file.")
    start, count = flat.find(old), flat.count(old)
    if start < 0:
        if MASK in old or "\ufffd" in old:
            raise Refused(
                f"`old` was not found. {MASK} and U+FFFD only stand for what is in the file: edit around them."
            )
        raise Refused("`old` was not found. Read the file and copy the text exactly, with its spaces.")
    if not replace_all and flat.find(old, start + 1) >= 0:
        raise Refused(f"`old` occurs {max(count, 2)} times. Add the lines around it, or set replace_all.")
    if count > MAX_REPLACEMENTS:
        raise Refused(f"`old` occurs more than {MAX_REPLACEMENTS:,} times, the limit for one edit.")
    starts = []
    while start >= 0:
        starts.append(start)
        start = flat.find(old, start + len(old))
    return starts


def _with_ends(new: str, replaced: list[str], fallback: str) -> str:
    """`new` with the line ends of the text that it replaces, which is given as line, end, line, ..."""
    *lines, last = new.split("\n")
    old_lines, old_ends = replaced[:-1:2], replaced[1::2]
    kept = common_start(lines[::-1], old_lines[::-1])  # the lines at the end that stay
    leading = [*old_ends, *[fallback] * len(lines)][: len(lines) - kept]
    ends = leading + old_ends[len(old_ends) - kept :]
    return "".join(line + end for line, end in zip(lines, ends, strict=True)) + last


def common_start(old: list[str], new: list[str]) -> int:
    """How many lines at the start are the same."""
    pairs = enumerate(zip(old, new, strict=False))
    return next((at for at, (ours, theirs) in pairs if ours != theirs), min(len(old), len(new)))


def check_keys_survive(before: str, after: str, redactor: Redactor) -> None:
    if after.count(MASK) > before.count(MASK) and any(after.count(s) < before.count(s) for s in redactor.secrets):
        raise Refused(f"This would overwrite a real key with {MASK}. Use `edit` on the text around the key.")

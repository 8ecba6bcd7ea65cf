"""The diff that a reviewer sees."""

import re
from difflib import unified_diff
from itertools import islice

from agentctl_core.util.json import well_formed
from agentctl_shell.redaction import Redactor
from agentctl_shell.redaction.patterns import REACH
from agentctl_shell.tools.files.edit_text import common_start

MAX_LINES = 200
MAX_BYTES = 8000
MAX_WIDTH = 400
MAX_COMPARED = 1000  # lines of each side, from the first difference: difflib's time is quadratic or worse
MAX_COMPARED_BYTES = 500_000
_CONTEXT = 3
_MARGIN_BYTES = 8000
_STEP_BYTES = 4096


def diff(name: str, before: bytes | None, after: bytes, redactor: Redactor) -> str:
    texts = (before or b"", after)
    first = _common_bytes(*texts, min(map(len, texts)), from_end=False)
    tail = _common_bytes(*texts, min(map(len, texts)) - first, from_end=True)
    # Only the part around the change is decoded and split into lines, which for a large file would fill the memory.
    start = max(first - _MARGIN_BYTES, 0)
    start = after.rfind(b"\n", max(start - _MARGIN_BYTES, 0), start) + 1 or start
    ends = [min(len(text) - tail + _MARGIN_BYTES, len(text)) for text in texts]
    old, new = (
        _lines(excerpt(text, start, min(end, start + MAX_COMPARED_BYTES), redactor))
        for text, end in zip(texts, ends, strict=True)
    )
    skipped = max(common_start(old, new) - _CONTEXT, 0)
    old, new = old[skipped:], new[skipped:]
    if unchanged := max(common_start(old[_CONTEXT:][::-1], new[_CONTEXT:][::-1]) - _CONTEXT, 0):
        old, new = old[:-unchanged], new[:-unchanged]
    changes = unified_diff(old[:MAX_COMPARED], new[:MAX_COMPARED], "/dev/null" if before is None else name, name)
    shown: list[str] = []
    size = 0
    is_cut = max(len(old), len(new)) > MAX_COMPARED or max(ends) > start + MAX_COMPARED_BYTES
    skipped += after.count(b"\n", 0, start)
    for line in islice(changes, MAX_LINES + 1):
        line = _renumbered(line, skipped) if line.startswith("@@") else _shortened(line)
        size += len(line.encode())
        if size > MAX_BYTES or len(shown) == MAX_LINES:
            is_cut = True
            break
        shown.append(line)
    if is_cut:
        spans = [text.count(b"\n", first, len(text) - tail) + (first + tail < len(text)) for text in texts]
        shown.append("[The diff is cut here. The change spans {:,} old and {:,} new lines.]\n".format(*spans))
    return "".join(shown) or f"[{name}: {'a new, empty file' if before is None else 'no visible change'}]\n"


def excerpt(text: bytes, start: int, end: int, redactor: Redactor) -> str:
    """That part of the text, without the secrets that lie in it or reach into it."""
    parts = text[max(start - REACH, 0) : start], text[start:end], text[end : end + REACH]
    before, wanted, after = (part.decode(errors="replace") for part in parts)
    return redactor.result(before + wanted + after, len(before), len(before) + len(wanted))


def _common_bytes(old: bytes, new: bytes, limit: int, *, from_end: bool) -> int:
    for at in range(0, limit, _STEP_BYTES):
        to = min(at + _STEP_BYTES, limit)
        ours, theirs = (text[len(text) - to : len(text) - at][::-1] if from_end else text[at:to] for text in (old, new))
        if ours != theirs:
            return at + common_start(ours, theirs)
    return limit


def _lines(text: str) -> list[str]:
    return re.findall(r".*\n|.+", text.replace("\r\n", "\n").replace("\r", "\n"))


def _renumbered(header: str, skipped: int) -> str:
    return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + skipped), header)


def _shortened(line: str) -> str:
    text = line.removesuffix("\n")
    more = f" [{len(text) - MAX_WIDTH:,} more characters]" if len(text) > MAX_WIDTH else ""
    return well_formed(text[:MAX_WIDTH]) + more + ("\n" if text != line else "\n\\ No newline at end of file\n")

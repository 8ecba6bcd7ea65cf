"""The diff that a reviewer sees."""

import re
from difflib import unified_diff
from itertools import islice

from agentctl_core.util.json import well_formed
from agentctl_shell.redaction import Redactor
from agentctl_shell.tools.files.edit_text import common_start

MAX_LINES = 200
MAX_BYTES = 8000
MAX_WIDTH = 400
MAX_COMPARED = 1000  # lines of each side, from the first difference: difflib's time is quadratic or worse
_CONTEXT = 3


def diff(name: str, before: str | None, after: str, redactor: Redactor) -> str:
    old, new = (_lines(redactor.text(text)) for text in (before or "", after))
    skipped = max(common_start(old, new) - _CONTEXT, 0)
    old, new = old[skipped:], new[skipped:]
    if unchanged := max(common_start(old[_CONTEXT:][::-1], new[_CONTEXT:][::-1]) - _CONTEXT, 0):
        old, new = old[:-unchanged], new[:-unchanged]
    changes = unified_diff(old[:MAX_COMPARED], new[:MAX_COMPARED], "/dev/null" if before is None else name, name)
    shown: list[str] = []
    size = 0
    is_cut = max(len(old), len(new)) > MAX_COMPARED
    for line in islice(changes, MAX_LINES + 1):
        line = _renumbered(line, skipped) if line.startswith("@@") else _shortened(line)
        size += len(line.encode())
        if size > MAX_BYTES or len(shown) == MAX_LINES:
            is_cut = True
            break
        shown.append(line)
    if is_cut:
        shown.append(f"[The diff is cut here. The change spans {len(old):,} old and {len(new):,} new lines.]\n")
    return "".join(shown) or f"[{name}: {'a new, empty file' if before is None else 'no visible change'}]\n"


def _lines(text: str) -> list[str]:
    *lines, last = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return [line + "\n" for line in lines] + [last] * bool(last)


def _renumbered(header: str, skipped: int) -> str:
    return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + skipped), header)


def _shortened(line: str) -> str:
    text = line.removesuffix("\n")
    more = f" [{len(text) - MAX_WIDTH:,} more characters]" if len(text) > MAX_WIDTH else ""
    return well_formed(text[:MAX_WIDTH]) + more + ("\n" if text != line else "\n\\ No newline at end of file\n")

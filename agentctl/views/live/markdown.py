"""Markdown as it arrives. A line is final at its end, so the work is linear, and how deltas fall changes nothing."""

import copy
import re

from rich.text import Text

from agentctl.views.live import blocks
from agentctl.views.live.page import TAB_SIZE, Page, Rows
from agentctl.views.text.escape import printable

MAX_LINE_CHARS = 4000  # a longer line is shown as several
MAX_BLOCK_LINES = 100  # of code or a table, laid out together
MAX_BLOCK_CHARS = 20_000

_FENCE = re.compile(r"( *)(`{3,}|~{3,}) *([^`]*)")


class MarkdownStream:
    def __init__(self, page: Page) -> None:
        self._page = page
        self._partial = ""
        self._block: tuple[str, ...] = ()  # lines of code if there is a fence, otherwise of a table
        self._fence: re.Match[str] | None = None
        self._has_begun = self._wants_gap = False

    def feed(self, text: str) -> Rows:
        """The rows that have become final."""
        rows, text, start = [], self._partial + text, 0
        while (end := _end_of_line(text, start)) is not None:
            rows += self._line(text[start:end].removesuffix("\n"))
            start = end
        self._partial = text[start:]
        return rows

    def close(self) -> Rows:
        return (self._line(self._partial) if self._partial else []) + self._end_block()

    def tail(self) -> Rows:
        """The rest, as it would look if the text ended here."""
        return copy.copy(self).close()

    def _line(self, raw: str) -> Rows:
        line = printable(raw.removesuffix("\r")).expandtabs(TAB_SIZE)
        fence = _FENCE.fullmatch(line)
        if self._fence and not (fence and fence[2].startswith(self._fence[2]) and not fence[3]):
            return self._hold(line.removeprefix(self._fence[1]))
        if not self._fence and line.lstrip().startswith("|"):
            return self._hold(line)
        rows = self._end_block()
        if fence:
            self._fence = None if self._fence else fence
        if fence or not line.strip():
            self._wants_gap = self._has_begun
            return rows
        return rows + self._spaced(blocks.prose(self._page, line))

    def _hold(self, line: str) -> Rows:
        self._block += (line,)
        is_full = len(self._block) >= MAX_BLOCK_LINES or sum(map(len, self._block)) >= MAX_BLOCK_CHARS
        return self._end_block() if is_full else []

    def _end_block(self) -> Rows:
        lines, self._block = list(self._block), ()
        if not lines:
            return []
        if self._fence:
            return self._spaced(blocks.code(self._page, lines, self._fence[3].partition(" ")[0]))
        return self._spaced(blocks.table(self._page, lines))

    def _spaced(self, rows: Rows) -> Rows:
        gap, self._wants_gap, self._has_begun = [Text()] * self._wants_gap, False, True
        return gap + rows


def _end_of_line(text: str, start: int) -> int | None:
    limit = start + MAX_LINE_CHARS
    if end := text.find("\n", start, limit + 1) + 1:
        return end
    return (text.rfind(" ", start, limit) + 1 or limit) if len(text) > limit else None

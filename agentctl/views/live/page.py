"""Rows of styled text. Outside text enters as `Text`, never as markup, and only `paint` writes escape sequences."""

import io

from rich.cells import chop_cells
from rich.color import ColorSystem
from rich.console import Console
from rich.text import Text

MIN_WIDTH = 20
MAX_WIDTH = 120  # longer lines are hard to read
MARGIN = "  "
TAB_SIZE = 4

Rows = list[Text]


class Page:
    """Lays text out for a terminal of `columns`, which may change at any time."""

    def __init__(self, columns: int, *, colour: bool = True) -> None:
        self.columns, self.colour = columns, colour
        self.console = Console(file=io.StringIO(), width=MAX_WIDTH, markup=False, emoji=False, highlight=False)

    @property
    def width(self) -> int:
        return max(MIN_WIDTH, min(self.columns - 1, MAX_WIDTH))

    def wrap(self, text: Text, first: Text | str = MARGIN, rest: Text | str | None = None) -> Rows:
        """Broken between words, with `first` before the first row and `rest` before the others."""
        lead = Text.assemble(first)
        rest = " " * lead.cell_len if rest is None else rest
        rows = text.wrap(self.console, self._room(lead), overflow="fold", tab_size=TAB_SIZE)
        for row in rows:
            row.rstrip()
        return [Text.assemble(rest if index else lead, row) for index, row in enumerate(rows)]

    def fold(self, line: Text, first: Text | str, rest: Text | str) -> Rows:
        """Broken at the edge, keeping every space: for code."""
        line.expand_tabs(TAB_SIZE)
        cuts = [0]
        for part in chop_cells(line.plain, self._room(Text.assemble(first)))[:-1]:
            cuts.append(cuts[-1] + len(part))
        return [Text.assemble(rest if index else first, row) for index, row in enumerate(line.divide(cuts[1:]))]

    def fit(self, start: Text, end: Text | None = None) -> Text:
        """One row: `start` is cut so that `end` has room."""
        end = end or Text()
        start.expand_tabs(TAB_SIZE)
        start.truncate(max(self.width - end.cell_len, 1), overflow="ellipsis")
        return Text.assemble(start, end)

    def paint(self, row: Text) -> str:
        painted = []
        for text, style, _ in Text.assemble(row, end="").render(self.console):
            style = style if self.colour or not style else style.without_color
            painted.append(style.render(text, color_system=ColorSystem.STANDARD) if style else text)
        return "".join(painted)

    def _room(self, lead: Text) -> int:
        return max(self.width - lead.cell_len, MIN_WIDTH // 2)

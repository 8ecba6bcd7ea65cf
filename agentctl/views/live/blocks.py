"""The parts of Markdown, as rows."""

import re
from functools import cache

from markdown_it import MarkdownIt
from rich.text import Text

from agentctl.views.live.page import MARGIN, Page, Rows
from agentctl.views.text.escape import printable

MAX_INDENT = 16
MAX_HIGHLIGHTED_CHARS = 300  # in a line of code: some lexers take very long over long ones

_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}
_HEADING = re.compile(r" {0,3}(#{1,6}) +(.*?)(?: #+)?")
_RULE = re.compile(r" {0,3}([-*_])(?: *\1){2,} *")
_PREFIX = re.compile(r"( *)(?:(>) ?|([-*+]|\d{1,9}[.)]) +)?(.*)")
_TABLE_RULE = re.compile(r" *:?-+:? *")
_CELL = re.compile(r"\|((?:\\.|`[^`]*`|[^|])*)")
_NO_EMPHASIS = re.compile(r"[A-Za-z0-9].|/[/.]")  # what stands around the stars of x**2 and of src/**/*.py


class _Parser(MarkdownIt):
    def normalizeLink(self, url: str) -> str:
        """A target is only read, so it isn't percent-encoded."""
        return url


@cache
def _parser() -> MarkdownIt:
    return _Parser("commonmark", {"html": False}).enable("strikethrough")


def inline(source: str) -> Text:
    """A link's target is spelt out beside its text, and is never made a hyperlink."""
    text, opened = Text(), []
    for token in _parser().parseInline(source)[0].children or ():
        if token.nesting > 0:
            opened.append((len(text), token))
        elif token.nesting < 0:
            start, opening = opened.pop()
            if _is_literal(opening.markup, text.plain, start):
                text = Text.assemble(text[:start], opening.markup, text[start:], opening.markup)
                continue
            text.stylize(_STYLES[opening.type.removesuffix("_open")], start)
            target = printable(str(opening.attrGet("href") or ""))
            if target not in ("", text.plain[start:]) and opening.markup != "autolink":
                text.append(f" ({target})", "dim")
        elif token.type == "image":
            text.append(printable(f"{token.content} ({token.attrGet('src')})"), "dim")
        else:  # an entity may have become a control character
            text.append(printable(token.content), "cyan" if token.type == "code_inline" else None)
    return text


def _is_literal(markup: str, text: str, start: int) -> bool:
    """Marks that are far more often code than emphasis, such as those of __init__."""
    around = text[start - 1 : start + 1] if start else ""
    return markup == "__" or (markup in ("*", "**") and bool(_NO_EMPHASIS.fullmatch(around)))


def prose(page: Page, line: str) -> Rows:
    if heading := _HEADING.fullmatch(line.rstrip()):
        return page.wrap(Text.assemble(inline(heading[2]), style="bold magenta" if len(heading[1]) < 3 else "bold"))
    if _RULE.fullmatch(line):
        return [Text(MARGIN + "─" * (page.width - len(MARGIN)), "dim")]
    found = _PREFIX.match(line)
    assert found
    indent, quote, bullet, body = found.groups()
    margin = MARGIN + indent[:MAX_INDENT]
    if quote:
        bar = Text(f"{margin}▎ ", "dim")
        return page.wrap(Text.assemble(inline(body), style="italic"), bar, bar)
    if bullet:
        return page.wrap(inline(body), Text(f"{margin}{'•' if len(bullet) == 1 else bullet} ", "dim"))
    return page.wrap(inline(body), margin)


def code(page: Page, lines: list[str], language: str) -> Rows:
    text = Text("\n".join(lines))
    if language and page.colour and max(map(len, lines)) <= MAX_HIGHLIGHTED_CHARS:
        from rich.syntax import Syntax

        lit = Syntax("", language, theme="ansi_dark").highlight(text.plain)
        if lit.plain.startswith(text.plain):
            text.spans = lit[: len(text)].spans
    lead, more = MARGIN * 2, Text(f"{MARGIN}↪ ", "dim")
    return [row for line in text.split(allow_blank=True) for row in page.fold(line, lead, more)]


def table(page: Page, lines: list[str]) -> Rows:
    """Lines that are no table, or have more columns than can be read, stay as they were written."""
    cells = [_CELL.findall(line.strip().removesuffix("|")) or [""] for line in lines]
    is_table = len(cells) > 1 and all(map(_TABLE_RULE.fullmatch, cells[1]))
    if not is_table or max(map(len, cells)) * 8 > page.width:
        return [row for line in lines for row in page.wrap(inline(line))]
    from rich import box
    from rich.table import Table

    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim")
    for index in range(max(map(len, cells))):
        title, rule = ((row[index].strip() if index < len(row) else "") for row in cells[:2])
        grid.add_column(inline(title), justify="right" if rule.endswith("-:") else "left", overflow="fold")
    for row in cells[2:]:
        grid.add_row(*(inline(cell.strip()) for cell in row))
    drawn = page.console.render_lines(grid, page.console.options.update_width(page.width - len(MARGIN)), pad=False)
    return [Text.assemble(MARGIN, *((part.text, part.style or "") for part in row)) for row in drawn]

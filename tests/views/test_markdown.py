import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentctl.views.live.markdown import MAX_BLOCK_LINES, MAX_LINE_CHARS, MarkdownStream
from agentctl.views.live.page import Page
from support.picture import picture
from support.user import FIXTURES, ROOT

PARTS = (
    *("\n", "\n\n", "\r\n", "\r", " ", "\t", "word ", "宽" * 20, "**", "*", "_", "__", "~~", "`", "\n```\n"),
    *("\n```python\n", "\n# ", "\n- ", "\n      1. ", "\n> ", "\n|a|b|", "\n|-|-:|\n", "|", "[", "](u)", "![", "<a:b>"),
    *("\x1b", "[31m", "\x9b", "&#27;", "&#13;", "&#x202e;", "\\", "\u2028", "\ufeff", "[/]"),
)


def rows_of(*deltas, columns=60):
    stream, rows = MarkdownStream(Page(columns)), []
    for delta in deltas:
        rows += stream.feed(delta)
        stream.tail()
    return rows + stream.close()


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PARTS), max_size=25))
def test_any_text_fits_stays_text_and_looks_the_same_however_it_is_split(parts):
    rows = rows_of("".join(parts))
    assert [Page(60).paint(row) for row in rows] == [Page(60).paint(row) for row in rows_of(*"".join(parts))]
    assert not [row for row in rows if row.cell_len >= 60 or re.search("[\x00-\x1f\x7f-\x9f\u202e]", row.plain)]


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("See [docs](https://e.test/a).", "See docs (https://e.test/a)."),
        ("<div>List<T></div> in __init__.py", "<div>List<T></div> in __init__.py"),
        ("[ref]: https://e.test", "[ref]: https://e.test"),
        ("* a\n  - b\n10. c", "• a\n  • b\n10. c"),
        ("````md\n```\n# kept\n```\n````\nafter", "  ```\n  # kept\n  ```\n\nafter"),
        ("| a | n |\n|---|--:|\n| x | 10 |", "a    n\n──────\nx   10"),
        ("x**2 + y**2 and 2*3*4", "x**2 + y**2 and 2*3*4"),
        ("src/**/*.py or lib/**/*.js", "src/**/*.py or lib/**/*.js"),
        ("**read**/**write** (*so*) 是**重点**", "read/write (so) 是重点"),
        ("## C# ##", "C#"),
        ("[https://e.test](https://e.test) [a](/語)", "https://e.test a (/語)"),
        ("| a | n |\n|---|---|\n| `x|y` | \\| |", "a     n\n───────\nx|y   |"),
        ("| no table", "| no table"),
        ("\n\na\n\n\n\nb\n\n", "a\n\nb"),
    ],
)
def test_nothing_that_was_written_is_lost(source, shown):
    assert "\n".join(row.plain[2:].rstrip() for row in rows_of(source)) == shown


@pytest.mark.parametrize(("start", "unit"), [("", "word "), ("", "xxxxx"), ("```\n", "code\n"), ("", "|a|b\n")])
def test_what_is_redrawn_is_bounded(start, unit):
    stream = MarkdownStream(Page(80))
    stream.feed(start + unit * 2050)
    assert 0 < len(stream.tail()) <= max(MAX_BLOCK_LINES, MAX_LINE_CHARS // 70)


def test_the_picture_is_that_of_its_fixture():
    drawn = picture(FIXTURES / "demo.agent.jsonl")
    assert drawn == (ROOT / "docs" / "picture.svg").read_text(encoding="utf-8"), "run `make picture`"
    assert re.findall(r"\w+://[^\"]*", drawn) == ["http://www.w3.org/2000/svg"]

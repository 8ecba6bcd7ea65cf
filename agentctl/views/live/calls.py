"""A tool call: its line, its diff, and the end of its output."""

from difflib import SequenceMatcher

from rich.text import Text

from agentctl.views.live.page import TAB_SIZE, Page, Rows
from agentctl.views.text import phrases
from agentctl.views.text.escape import printable
from agentctl_core.util.json import Json

MAX_DIFF_LINES = 24
MAX_OUTPUT_LINES = 3
MAX_COMPARED_LINES = 300  # difflib's time is quadratic or worse
MAX_LINE_CHARS = 1000
CONTEXT_LINES = 2

_MARKS = {"ok": ("✓", "green"), "error": ("✗", "red"), "invalid": ("✗", "red"), "timeout": ("✗", "red")}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan", "[": "yellow"}


def call_line(page: Page, lead: Text, mark: Text, name: str, input: Json, note: Text) -> Text:
    start = Text.assemble(lead, mark, " ", (phrases.brief(name), "bold"), " ", phrases.subject(name, input))
    start.rstrip()
    return page.fit(start, Text.assemble("  ", note))


def ended(page: Page, lead: Text, completed: Json, input: Json) -> Text:
    outcome = completed["outcome"]
    mark, colour = _MARKS.get(outcome, ("!", "yellow"))
    words = [] if outcome == "ok" else [Text(outcome, colour)]
    if completed["cached"] or completed["duration_ms"] or outcome == "ok":
        words.append(Text("cached" if completed["cached"] else phrases.duration(completed["duration_ms"]), "dim"))
    return call_line(page, lead, Text(mark, colour), completed["name"], input, Text(" ").join(words))


def output(page: Page, lead: Text, text: str) -> Rows:
    """A command's verdict is at the end."""
    lines = [line for line in text.rstrip().split("\n") if line.strip()]
    shown = [printable(line[:MAX_LINE_CHARS].rstrip("\r")) for line in lines[-MAX_OUTPUT_LINES:]]
    if len(lines) == 1:  # most often an error, whose remedy is at its end
        bar = Text.assemble(lead, ("  │ ", "dim"))
        rows = page.wrap(Text(shown[0], "dim"), bar, bar)
        if len(rows) <= MAX_OUTPUT_LINES:
            return rows
    if hidden := len(lines) - len(shown):
        shown.insert(0, f"… {phrases.counted(hidden, 'line')}")
    return [page.fit(Text.assemble(lead, ("  │ " + line, "dim"))) for line in shown]


def change(page: Page, lead: Text, name: str, input: Json) -> Rows:
    """What an `edit` or a `write` did, as far as its input tells."""
    old, new = (str(input.get(key, "")) for key in ("old", "new" if name == "edit" else "content"))
    lines = _compare(_lines(old), _lines(new))
    shown = [diff_line(line[:MAX_LINE_CHARS]) for line in lines[:MAX_DIFF_LINES]]
    if hidden := len(lines) - len(shown):
        shown.append(Text(f"… {phrases.counted(hidden, 'more line')}", "dim"))
    return [page.fit(Text.assemble(lead, ("  │ ", "dim"), line)) for line in shown]


def diff_line(line: str) -> Text:
    return Text(printable(line[:1]) + printable(line[1:]).expandtabs(TAB_SIZE), _DIFF_STYLES.get(line[:1], "dim"))


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _compare(old: list[str], new: list[str]) -> list[str]:
    if max(len(old), len(new)) > MAX_COMPARED_LINES:
        return [f"-{line}" for line in old] + [f"+{line}" for line in new]
    lines: list[str] = []
    for group in SequenceMatcher(None, old, new).get_grouped_opcodes(CONTEXT_LINES):
        lines += [" …"] * bool(lines)
        for tag, old_start, old_end, new_start, new_end in group:
            lines += [(" " if tag == "equal" else "-") + line for line in old[old_start:old_end]]
            lines += [f"+{line}" for line in new[new_start:new_end] if tag != "equal"]
    return lines

"""Draws the terminal view of a fixture as SVG: `python tests/support/picture.py FIXTURE OUT.svg`."""

import shlex
import sys
from html import escape
from itertools import groupby
from pathlib import Path

import pyte

from agentctl.views.live.page import Page
from agentctl.views.live.transcript import Shows, Transcript
from agentctl_core.journal.restore import events_of
from agentctl_shell.runtime.fixtures import Recording

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.terminal import Emulator

COLUMNS = 88
CELL, LINE, PADDING, BAR = 8.4, 19, 20, 36
FONTS = "ui-monospace,SFMono-Regular,Menlo,Consolas,'DejaVu Sans Mono',monospace"
COLOURS = {
    "default": "#e2e6ee", "red": "#ff8185", "green": "#7edc9a", "brown": "#ecc876", "blue": "#82b1ff",
    "magenta": "#d6a4ff", "cyan": "#74d4e4", "brightblack": "#8a93a5",
}  # fmt: skip


def _command(begin):
    rules = shlex.join(word for rule in begin.settings.rules.allow for word in ("--allow", rule))
    return f"\x1b[1;32m$\x1b[0m agentctl run {shlex.quote(begin.prompt.text)}" + f" \\\r\n    {rules}" * bool(rules)


def screen_of(fixture, command):
    recording = Recording(str(fixture))
    events = [event for entry in recording.read_file() for event in events_of(recording.session, entry)]
    transcript = Transcript(Page(COLUMNS), Shows(prompt=False))
    for event in events:
        transcript.feed(event)
    lines = [command, "", *map(transcript.page.paint, transcript.take())]
    screen = Emulator(COLUMNS, 1)
    pyte.Stream(screen).feed("\r\n".join(lines))
    return screen


def _look(cell):
    look = f'fill="{COLOURS.get(cell.fg) or COLOURS.get(cell.fg.removeprefix("bright"), COLOURS["default"])}"'
    return (
        look + ' font-weight="700"' * cell.bold + ' font-style="italic"' * cell.italics + ' opacity=".6"' * cell.blink
    )


def _words(row, y):
    """Each word is placed and sized by the grid, so the columns line up in any font."""
    column = 0
    for look, group in groupby(row, lambda cell: None if cell.data == " " else _look(cell)):
        cells = list(group)
        if look:
            place = f'x="{PADDING + column * CELL:.1f}" y="{y}" textLength="{len(cells) * CELL:.1f}"'
            yield f"<text {place} {look}>{escape(''.join(cell.data for cell in cells))}</text>"
        column += len(cells)


def svg(screen, title):
    rows = screen.cells()[: screen.text().count("\n") + 1]
    width, height = round(screen.columns * CELL + 2 * PADDING), BAR + len(rows) * LINE + 2 * PADDING
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" '
        f'font-family="{FONTS}" font-size="14" role="img">',
        f"<title>{escape(title)}</title>",
        f'<rect width="{width}" height="{height}" rx="10" fill="#161a23"/>',
        f'<path d="M0 {BAR}H{width}" stroke="#2a303d"/>',
        *(f'<circle cx="{PADDING + 4 + 18 * at}" cy="{BAR // 2}" r="5.5" fill="#3b4354"/>' for at in range(3)),
        f'<text x="{width // 2}" y="22" text-anchor="middle" font-size="12" fill="#8a93a5">{escape(title)}</text>',
        *("".join(_words(row, BAR + PADDING + 14 + at * LINE)) for at, row in enumerate(rows)),
        "</svg>\n",
    ]
    return "\n".join(filter(None, parts))


def picture(fixture):
    begin = next(Recording(str(fixture)).read_file()).input
    return svg(screen_of(fixture, _command(begin)), f"A recorded run on {begin.settings.model}")


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(picture(sys.argv[1]), encoding="utf-8")

"""Draws a transcript. Final rows are printed once and scroll; the tail is redrawn on a timer.

Between frames the cursor rests at the top of the tail. So nothing has to be counted back after a resize has rewrapped
the rows, and as the cursor is never hidden, no way of dying leaves it so.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from agentctl.terminal.tty import is_in_background, size_of
from agentctl.views.live.page import Page, Rows
from agentctl.views.live.transcript import Shows, Transcript
from agentctl.views.report.steps import moment
from agentctl_core.util.json import Json

FRAME_S = 0.08
REST_FACTOR = 4  # after a slow frame, the run gets this many times as long to itself
ERASE_BELOW, ERASE_LINE = "\x1b[J", "\x1b[2K"
NO_WRAP, WRAP = "\x1b[?7l", "\x1b[?7h"  # a terminal may think a character wider than we do

Write = Callable[[str], "asyncio.Future[None] | None"]


class Screen:
    def __init__(self, descriptor: int, write: Write, shows: Shows, *, colour: bool, speed: float = 1) -> None:
        self.transcript = Transcript(Page(size_of(descriptor)[0], colour=colour), shows)
        self._descriptor, self._write, self._speed = descriptor, write, speed
        self.footer: Callable[[Page], Rows] = lambda _: []
        self._drawn: list[str] = []
        self._latest = 0, time.monotonic()  # the last event's own time, and when it came
        self._backlog: asyncio.Future[None] | None = None
        self._is_held = False
        self._timer = asyncio.get_running_loop().call_later(FRAME_S, self._tick)

    def __call__(self, events: list[Json]) -> "asyncio.Future[None] | None":
        for event in events:
            self.transcript.feed(event)
        if events:
            self._latest = moment(events[-1]), time.monotonic()
        return self._backlog if self._is_behind() else None

    def note(self, text: str) -> None:
        self.transcript.note(text)
        self._draw()

    @contextmanager
    def held(self, call_id: str) -> Iterator[None]:
        """Leave the terminal to a question. What happens meanwhile is shown afterwards."""
        self.transcript.make_way_for(call_id)
        self.flush()
        self._is_held = True
        try:
            yield
        finally:
            self._is_held = False

    def close(self) -> None:
        self._timer.cancel()
        self._is_held = False
        self.flush()

    def flush(self) -> None:
        self._draw(with_tail=False)

    def _is_behind(self) -> bool:
        return self._backlog is not None and not self._backlog.done()

    def _tick(self) -> None:
        began = time.thread_time()
        if not self._is_behind():
            self._draw()
        rest = max(FRAME_S, REST_FACTOR * (time.thread_time() - began))
        self._timer = asyncio.get_running_loop().call_later(rest, self._tick)

    def _draw(self, *, with_tail: bool = True) -> None:
        if self._is_held:
            return
        if is_in_background(self._descriptor):  # after Ctrl-Z and `bg`, the last line is the shell's
            with_tail, self._drawn = False, []
        page, (at, came) = self.transcript.page, self._latest
        page.columns, height = size_of(self._descriptor)
        now = at + int((time.monotonic() - came) * 1000 * self._speed)
        final = "".join([page.paint(row) + "\r\n" for row in self.transcript.take()])
        # What has scrolled out of sight could not be redrawn.
        rows = self.transcript.tail(now) + self.footer(page) if with_tail else []
        tail = [page.paint(row) for row in rows[-max(height - 2, 1) :]]
        if final or tail != self._drawn:
            erase = "\r" + ERASE_BELOW if self._drawn and (final or not tail) else ""
            self._backlog, self._drawn = self._write(erase + final + _in_place(tail)), tail


def _in_place(rows: list[str]) -> str:
    if not rows:
        return ""
    drawn = "\r\n".join([ERASE_LINE + row for row in rows])
    return f"\r{NO_WRAP}{drawn}{ERASE_BELOW}{WRAP}\r" + f"\x1b[{len(rows) - 1}A" * (len(rows) > 1)

"""Plays recorded events at their own pace, into the views of a live run."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import reduce

import typer

from agentctl.terminal.console import CLOSED_PIPE
from agentctl.terminal.display import Display, Style
from agentctl.terminal.stdout import Outlet
from agentctl.views.report.steps import moment
from agentctl.views.text.next_steps import cause
from agentctl_core.events import is_run_open
from agentctl_core.util.json import Json
from agentctl_shell.errors import UsageError

MIN_SPEED, MAX_SPEED = 0.01, 1_000_000

Play = Callable[[list[Json]], Awaitable[None]]


@asynccontextmanager
async def player(speed: float, *, json: bool) -> AsyncIterator[Play]:
    if not MIN_SPEED <= speed <= MAX_SPEED:
        raise UsageError(f"--speed takes a factor from {MIN_SPEED} to {MAX_SPEED:,}. 1 is the recorded pace.")
    loop, stdout = asyncio.get_running_loop(), Outlet(1, lambda: None)
    display = Display(stdout, Style(json), os.environ)
    offset = 0.0  # from the recording's clock to ours, so that delays don't add up
    is_running = False
    finished: Json | None = None

    async def play(events: list[Json]) -> None:
        nonlocal offset, is_running, finished
        if not events:
            return
        at, types = moment(events[0]) / 1000 / speed, {event["type"] for event in events}
        if not is_running or types & {"run_started", "session_forked"}:  # days may lie between two runs
            offset = loop.time() - at
        await asyncio.sleep(at + offset - loop.time())
        if backlog := display(events):
            await backlog
        if stdout.error:
            raise typer.Exit(CLOSED_PIPE)
        finished = events[-1] if events[-1]["type"] == "run_finished" else None
        is_running = reduce(is_run_open, events, is_running)
        if finished and not json and (why := cause(finished)):
            display.tell(why)

    try:
        display.open(speed=speed)
        yield play
    finally:
        display.close()
    if finished and finished["status"] == "completed":
        display.answer(finished["text"])
    await stdout.drain()
    await display.drain_stderr()

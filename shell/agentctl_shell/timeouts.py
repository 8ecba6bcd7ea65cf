"""A timeout that does not count the time for which the process was suspended."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import ceil

LONGEST_TICK_SECONDS = 1.0
FEWEST_TICKS = 10


def tick_seconds(seconds: float) -> float:
    """The length of the ticks in which a timeout is counted."""
    return seconds / _ticks(seconds)


def _ticks(seconds: float) -> int:
    return max(FEWEST_TICKS, ceil(seconds / LONGEST_TICK_SECONDS))


@asynccontextmanager
async def awake_timeout(seconds: float) -> AsyncIterator[asyncio.Timeout]:
    """Like `asyncio.timeout`, but it counts ticks, so a suspension of any length costs only one of them."""
    loop = asyncio.get_running_loop()
    ticks = _ticks(seconds)
    timer: asyncio.TimerHandle

    def tick(left: int) -> None:
        nonlocal timer
        if left:
            timer = loop.call_later(seconds / ticks, tick, left - 1)
        elif not timeout.expired():
            timeout.reschedule(0)

    async with asyncio.timeout(None) as timeout:
        timer = loop.call_later(seconds / ticks, tick, ticks - 1)
        try:
            yield timeout
        finally:
            timer.cancel()

"""Ticks, and a timeout that counts them, so that the time for which the process was suspended doesn't count."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from math import ceil

LONGEST_TICK_SECONDS = 1.0
FEWEST_TICKS = 10


def tick_seconds(seconds: float) -> float:
    """The length of the ticks in which a timeout is counted."""
    return seconds / _ticks(seconds)


def _ticks(seconds: float) -> int:
    return max(FEWEST_TICKS, ceil(seconds / LONGEST_TICK_SECONDS))


class Ticker:
    """Calls back at each interval until it is cancelled.

    A closure that scheduled itself would be a cycle, and keep all that it sees until the next full collection.
    """

    def __init__(self, seconds: float, callback: Callable[[], None]) -> None:
        self._seconds, self._callback = seconds, callback
        self._timer = asyncio.get_running_loop().call_later(seconds, self._tick)

    def cancel(self) -> None:
        self._timer.cancel()

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._seconds, self._tick)
        self._callback()


@asynccontextmanager
async def awake_timeout(seconds: float) -> AsyncIterator[asyncio.Timeout]:
    """Like `asyncio.timeout`, but it counts ticks, so a suspension of any length costs only one of them."""
    left = _ticks(seconds)

    def tick() -> None:
        nonlocal left
        left -= 1
        if not left and not timeout.expired():
            timeout.reschedule(0)

    async with asyncio.timeout(None) as timeout:
        ticker = Ticker(seconds / left, tick)
        try:
            yield timeout
        finally:
            ticker.cancel()

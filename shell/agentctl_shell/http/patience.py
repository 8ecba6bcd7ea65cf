"""A time limit that is fair to the other side when this process is suspended."""

import asyncio
from types import TracebackType

TICK_SECONDS = 1.0
LATE_SECONDS = 0.5


class Patience:
    """Like `asyncio.timeout`, but it can be entered again, and only the time spent inside it counts.

    The time is counted in ticks. One that comes late shows that this process was not running, as under a closed lid
    or in a paused container. It never ends the wait, so that what arrived meanwhile is read first.
    """

    def __init__(self, seconds: float) -> None:
        self.left = seconds

    async def __aenter__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._timeout = await asyncio.timeout(None).__aenter__()
        self._wind()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._timer.cancel()
        self._charge()
        await self._timeout.__aexit__(kind, error, trace)

    def _wind(self) -> None:
        self._since, self._step = self._loop.time(), min(self.left, TICK_SECONDS)
        self._timer = self._loop.call_later(self._step, self._tick)

    def _tick(self) -> None:
        self._charge()
        if self.left > 0:
            self._wind()
        else:
            self._timeout.reschedule(self._loop.time())

    def _charge(self) -> None:
        elapsed = self._loop.time() - self._since
        is_late = elapsed > self._step + LATE_SECONDS
        self.left = max(self.left - self._step, TICK_SECONDS) if is_late else self.left - elapsed

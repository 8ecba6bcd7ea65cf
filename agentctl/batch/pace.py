"""How hard a batch presses its provider. One run's 429 is news for all."""

import asyncio
import time


class Pace:
    """A rate limit holds back every request for its delay, and halves the runs at once. Successes win them back."""

    def __init__(self, jobs: int) -> None:
        self._most, self._allowed, self._held_until = jobs, float(jobs), 0.0

    @property
    def jobs(self) -> int:
        return int(self._allowed)

    def slow_down(self, delay_s: float) -> None:
        now = time.monotonic()
        if now >= self._held_until:  # The refusals of requests that were sent together count once.
            self._allowed = max(self._allowed / 2, 1)
        self._held_until = max(self._held_until, now + delay_s)

    def speed_up(self) -> None:
        """By one run for each round of successes."""
        self._allowed = min(self._allowed + 1 / self.jobs, self._most)

    async def wait(self) -> None:
        while (left := self._held_until - time.monotonic()) > 0:
            await asyncio.sleep(left)

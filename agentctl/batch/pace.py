"""How hard a batch presses its provider. One run's 429 is news for all."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from agentctl_core.decide.model.retries import FIRST_DELAY_MS, MAX_HINT_MS
from agentctl_core.pieces import Failure
from agentctl_shell.ports import Received


class Pace:
    """A rate limit holds back every request for its delay, and halves the runs at once. Successes win them back."""

    def __init__(self, jobs: int) -> None:
        self._most, self._allowed, self._held_until = jobs, float(jobs), 0.0
        self._in_flight, self._line, self._landed = 0, asyncio.Lock(), asyncio.Event()

    @property
    def jobs(self) -> int:
        return int(self._allowed)

    def slow_down(self, delay_s: float) -> None:
        now = time.monotonic()
        if now >= self._held_until:  # The refusals of requests that were sent together count once.
            self._allowed = max(self._allowed / 2, 1)
        self._held_until = max(self._held_until, now + delay_s)

    def speed_up(self) -> None:
        """By one run for each round of successes. Those that end during a delay began before it, and prove nothing."""
        if time.monotonic() >= self._held_until:
            self._allowed = min(self._allowed + 1 / self.jobs, self._most)

    async def wait(self) -> None:
        while (left := self._held_until - time.monotonic()) > 0:
            await asyncio.sleep(left)

    async def gate(self, attempt: AsyncGenerator[Received, None]) -> AsyncGenerator[Received, None]:
        """Runs that have begun are paced too, or they would all retry together until they had no retries left."""
        async with aclosing(attempt):
            await self._admit()
            try:
                async for received in attempt:
                    if received.pieces and isinstance(last := received.pieces[-1], Failure):
                        self._learn_from(last)
                    yield received
            finally:
                self._in_flight -= 1
                self._landed.set()

    async def _admit(self) -> None:
        """In order of arrival, so a run that was refused goes last. At full pace, sub-agents may exceed the jobs."""
        async with self._line:
            await self.wait()
            while self.jobs < self._most and self._in_flight >= self.jobs:
                self._landed.clear()
                await self._landed.wait()
                await self.wait()
            self._in_flight += 1

    def _learn_from(self, failure: Failure) -> None:
        """The run's own report comes too late to keep the next request out of the place that this one frees."""
        if failure.kind == "rate_limit" and (delay_ms := failure.retry_after_ms or FIRST_DELAY_MS) <= MAX_HINT_MS:
            self.slow_down(delay_ms / 1000)

"""Progress as a few plain lines, which suit a terminal and a CI log alike."""

import time
from collections.abc import Callable

MIN_GAP_SECONDS = 2
MAX_GAP_SECONDS = 30


def megabytes(size: int) -> str:
    return f"{max(1, round(size / 1e6)):,} MB"


class Progress:
    """Tells of each further tenth, unless the work is quick, and in between if it is slow."""

    def __init__(self, notify: Callable[[str], None], clock: Callable[[], float] = time.monotonic) -> None:
        self._notify = notify
        self._clock = clock
        self._told_at = clock()
        self._tenth = 0

    def __call__(self, done: int, total: int) -> None:
        percent = 100 * done // total if total else 0
        gap = MIN_GAP_SECONDS if percent // 10 > self._tenth else MAX_GAP_SECONDS
        if self._clock() - self._told_at >= gap:
            self._told_at, self._tenth = self._clock(), percent // 10
            self._notify(f"  {percent}% of {megabytes(total)}" if total else f"  {megabytes(done)}")

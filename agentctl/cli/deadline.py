"""The deadline before a run has begun. The core keeps it from then on."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from agentctl.terminal.console import tell
from agentctl_core.decide.runs import EXIT_CODES


@contextmanager
def backstop(seconds: float | None, stuck_at: Callable[[], str]) -> Iterator[None]:
    """Ends the process after that time if it is stuck, which is as safe as any kill.

    It is a thread because what hangs, such as a user's module that is being imported, may hold the event loop.
    """
    if seconds is None:
        yield
        return

    def leave() -> None:
        if where := stuck_at():
            tell(f"agentctl: The deadline passed {where}.")
            os._exit(EXIT_CODES["limit"])

    timer = threading.Timer(seconds, leave)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()

"""Progress on stderr, for work that is usually over too soon to mention."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from agentctl.terminal.console import tell

if TYPE_CHECKING:
    from rich.progress import Progress

MIN_STEPS = 100


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """Gives a function that takes what is being done, how many are done, and of how many. A log gets one line."""
    bars: dict[str, Progress | None] = {}

    def advance(doing: str, done: int, total: int) -> None:
        if total < MIN_STEPS:
            return
        if doing not in bars:
            stack.close()
            bars[doing] = stack.enter_context(_bar(doing, total)) if os.isatty(2) else None
            if not bars[doing]:
                tell(f"{doing}: {total:,}")
        if bar := bars[doing]:
            bar.update(bar.task_ids[0], completed=done, total=total)

    with ExitStack() as stack:
        yield advance


def _bar(doing: str, total: int) -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True)
    bar.add_task(doing, total=total)
    return bar

"""Facts about a terminal, cheap enough to learn on every run."""

import os
from contextlib import suppress


def size_of(descriptor: int) -> tuple[int, int]:
    """Columns and lines."""
    columns = lines = 0
    with suppress(OSError):
        columns, lines = os.get_terminal_size(descriptor)
    return columns or 80, lines or 24


def foreground_of(descriptor: int) -> int | None:
    """The process group that has the terminal. None unless it is our controlling one, where job control applies."""
    try:
        return os.tcgetpgrp(descriptor)
    except OSError:
        return None


def is_in_background(descriptor: int) -> bool:
    return foreground_of(descriptor) not in (None, os.getpgrp())


def are_one_place(first: int, second: int) -> bool:
    """One file, or our terminal under two names."""
    return os.path.sameopenfile(first, second) or None not in (foreground_of(first), foreground_of(second))

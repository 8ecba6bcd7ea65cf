"""The terminal's keyboard: whether it is ours, and lines from it."""

import asyncio
import os
import signal
import stat
import termios
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Literal

from agentctl.terminal.tty import foreground_of, is_in_background

_INPUT_MODES, _LOCAL_MODES = 0, 3  # in termios' list of attributes
_Mode = Literal["lines", "silent", "keys"]
MAX_ANSWER_BYTES = 4096  # as much as a terminal keeps of one line


def open_keyboard() -> int | None:
    """A descriptor to read answers from, if somebody is there. Stdin from /dev/null says that nobody is."""
    try:
        if os.isatty(0):
            return None if is_in_background(0) else _reopened(0)
        is_piped = not stat.S_ISCHR(os.fstat(0).st_mode)
        return _reopened(2) if is_piped and foreground_of(2) == os.getpgrp() else None
    except OSError:
        return None


def _reopened(descriptor: int) -> int:
    """One of our own may be non-blocking. By its real name, as macOS can't poll /dev/tty."""
    try:
        return os.open(os.ttyname(descriptor), os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
    except OSError:  # after `su`, the device belongs to another user
        return os.dup(descriptor)


def echoing(descriptor: int, is_on: bool) -> AbstractContextManager[None]:
    """With the echo on, whole lines are read, whatever mode a pager has left the terminal in."""
    return _in_mode(descriptor, "lines" if is_on else "silent")


def by_key(descriptor: int) -> AbstractContextManager[None]:
    """Each key is read as it comes, and not echoed. Ctrl-C is still a signal."""
    return _in_mode(descriptor, "keys")


@contextmanager
def _in_mode(descriptor: int, mode: _Mode) -> Iterator[None]:
    before = _set_mode(descriptor, mode)

    def set_again(*_: object) -> None:  # after Ctrl-Z, the shell has put its own modes back
        if not is_in_background(descriptor):
            _set_mode(descriptor, mode)

    handler = signal.signal(signal.SIGCONT, set_again)
    try:
        yield
    finally:
        signal.signal(signal.SIGCONT, handler)
        with suppress(termios.error):
            if before and not is_in_background(descriptor):
                termios.tcsetattr(descriptor, termios.TCSANOW, before)


def _set_mode(descriptor: int, mode: _Mode) -> list[Any] | None:
    """Returns the modes as they were."""
    with suppress(termios.error):
        before = termios.tcgetattr(descriptor)
        modes = list(before)
        if mode == "lines":
            modes[_INPUT_MODES] |= termios.ICRNL
            modes[_LOCAL_MODES] |= termios.ECHO | termios.ICANON
        else:
            modes[_LOCAL_MODES] &= ~(termios.ECHO | termios.ICANON if mode == "keys" else termios.ECHO)
        termios.tcsetattr(descriptor, termios.TCSANOW, modes)
        return before
    return None


def discard_typed(descriptor: int) -> None:
    with suppress(termios.error):
        termios.tcflush(descriptor, termios.TCIFLUSH)


async def read_line(descriptor: int) -> str | None:
    """None if the input ends before the line does."""
    loop, is_ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, is_ready.set)
    try:
        while True:
            await is_ready.wait()
            is_ready.clear()
            with suppress(BlockingIOError):
                line = os.read(descriptor, MAX_ANSWER_BYTES)
                return line.decode(errors="replace") if line.endswith(b"\n") else None
    except OSError:
        return None
    finally:
        loop.remove_reader(descriptor)

"""Stdout for a run: a slow reader slows the stream, but blocks neither timers nor cancellation."""

import asyncio
import os
import select
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager

HIGH_WATER_BYTES = 64 * 1024


class Outlet:
    """It writes only what fits at once, because the descriptor is shared and so must stay in blocking mode."""

    def __init__(self, descriptor: int, on_closed: Callable[[], None]) -> None:
        self.error: OSError | None = None
        self._descriptor, self._on_closed = descriptor, on_closed
        self._loop, self._buffer = asyncio.get_running_loop(), bytearray()
        self._emptied: asyncio.Future[None] | None = None
        mode = os.fstat(descriptor).st_mode
        self.is_terminal = os.isatty(descriptor)
        self._may_block = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or self.is_terminal
        if stat.S_ISFIFO(mode):  # the writing end of a pipe turns readable when its reader leaves
            self._loop.add_reader(descriptor, self._reader_left)

    def write(self, data: bytes) -> "asyncio.Future[None] | None":
        """Returns a future to wait for if the reader is far behind."""
        if not self.error:
            self._buffer += data
            self._pump()
        return self._emptied if len(self._buffer) > HIGH_WATER_BYTES else None

    async def drain(self) -> None:
        if self._emptied:
            await asyncio.shield(self._emptied)

    @contextmanager
    def exclusive(self, others_to: int) -> Iterator[None]:
        """Whatever else writes to the descriptor meanwhile, such as a child process, writes to another."""
        shared = self._descriptor
        self._move(os.dup(shared))
        os.dup2(others_to, shared)
        try:
            yield
        finally:
            os.dup2(private := self._descriptor, shared)
            self._move(shared)
            os.close(private)

    def _move(self, descriptor: int) -> None:
        if self._loop.remove_reader(self._descriptor):
            self._loop.add_reader(descriptor, self._reader_left)
        if self._loop.remove_writer(self._descriptor):
            self._loop.add_writer(descriptor, self._pump)
        self._descriptor = descriptor

    def _pump(self) -> None:
        try:
            while self._buffer and (not self._may_block or select.select([], [self._descriptor], [], 0)[1]):
                part = self._buffer[: select.PIPE_BUF] if self._may_block else self._buffer
                del self._buffer[: os.write(self._descriptor, part)]
        except BlockingIOError:
            pass
        except OSError as error:
            self.error = error
            self._buffer.clear()
            self._on_closed()
        if self._buffer and not self._emptied:
            self._emptied = self._loop.create_future()
            self._loop.add_writer(self._descriptor, self._pump)
        elif not self._buffer and self._emptied:
            self._loop.remove_writer(self._descriptor)
            self._emptied.set_result(None)
            self._emptied = None

    def _reader_left(self) -> None:
        self._loop.remove_reader(self._descriptor)
        poll = select.poll()
        poll.register(self._descriptor, select.POLLERR)
        if poll.poll(0):  # not so for a named pipe that was opened for reading too
            self._on_closed()

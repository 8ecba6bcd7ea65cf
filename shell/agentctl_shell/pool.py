"""Keeps what is slow to start, such as a server, for the runs that come at the same time or later."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import AsyncExitStack
from typing import Any, Self, TypeVar

Part = TypeVar("Part")

MAX_IDLE = 16  # A worker meets any number of workspaces, so beyond this the longest unused part is closed.


class _Entry:
    """It lives in a task of its own, so that it outlasts the run that asked first, even if that is cancelled."""

    def __init__(self, start: Callable[[AsyncExitStack], Awaitable[Any]]) -> None:
        self.users = 0
        self.started: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.task = asyncio.create_task(self._live(start))

    async def _live(self, start: Callable[[AsyncExitStack], Awaitable[Any]]) -> None:
        async with AsyncExitStack() as stack:
            try:
                self.started.set_result(await start(stack))
            except Exception as error:
                self.started.set_exception(error)
                self.started.exception()  # It is no fault if nobody waits for it any more.
            await asyncio.Future()

    @property
    def works(self) -> bool:
        return self.started.done() and not self.started.exception()


class Pool:
    """For one event loop. Every part is closed when the pool's block ends."""

    def __init__(self) -> None:
        self._offered: dict[Hashable, _Entry] = {}  # The one that was given back longest ago comes first.
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._offered.clear()
        await _close(list(self._tasks))

    async def borrow(
        self,
        key: Hashable,
        start: Callable[[AsyncExitStack], Awaitable[Part]],
        until: AsyncExitStack,
        is_fit: Callable[[Part], bool] = lambda _: True,
    ) -> Part:
        """The part with that key, until the stack closes. One that failed or is no longer fit is started afresh."""
        entry = self._offered.get(key)
        unfit = (
            entry if entry and entry.started.done() and not (entry.works and is_fit(entry.started.result())) else None
        )
        if not entry or unfit:
            entry = self._offered[key] = _Entry(start)
            self._tasks.add(entry.task)
            entry.task.add_done_callback(self._tasks.discard)
        entry.users += 1
        until.push_async_callback(self._give_back, key, entry)
        if unfit and not unfit.users:
            await _close([unfit.task])
        part: Part = await asyncio.shield(entry.started)
        return part

    async def _give_back(self, key: Hashable, entry: _Entry) -> None:
        entry.users -= 1
        if entry.users:
            return
        is_offered = self._offered.get(key) is entry
        if is_offered:
            del self._offered[key]
        if not (is_offered and entry.works):
            return await _close([entry.task])
        self._offered[key] = entry
        idle = [each for each, kept in self._offered.items() if not kept.users]
        await _close([self._offered.pop(each).task for each in idle[:-MAX_IDLE]])


async def _close(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        if not task.cancelling():  # A second cancellation would cut its cleaning up short.
            task.cancel()
    if tasks:
        await asyncio.wait(tasks)

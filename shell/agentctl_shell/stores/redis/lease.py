"""The right to write one session, for as long as it is renewed. Redis checks its token with every change."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentctl_core.util.json import Json, dumps
from agentctl_shell.errors import RemovedSession, StoreError, UnknownSession
from agentctl_shell.stores import scratch
from agentctl_shell.stores.base import store_errors
from agentctl_shell.stores.redis.link import REFUSALS, LeaseLost, Link
from agentctl_shell.stores.redis.persistence import check_remembers
from agentctl_shell.writer import settled

RENEWALS = 5  # in the length of one lease
RELEASE_S = 3.0  # after which the lease is left to run out
_NEVER_EXPIRE = ("queued", "running", "paused")


class RedisLease:
    def __init__(
        self, link: Link, session: str, token: bytes, length: int, calls: Path, clear: Callable[[], Awaitable[None]]
    ) -> None:
        self._link, self._session, self._token, self._clear = link, session, token, clear
        self._length = length  # of the stream, in appends
        self._seconds = link.address.lease_s
        self._failure: StoreError | None = None
        with store_errors("write in", calls):
            self.scratch, self._lock = scratch.claim_locked(calls)
        self.place = self.scratch.name
        self._renewer = asyncio.create_task(self._keep_alive())

    async def _keep_alive(self) -> None:
        while not self._failure:
            await asyncio.sleep(self._seconds / RENEWALS)
            with suppress(StoreError):  # if it matters, the next change reports it
                await self._do("renew", int(self._seconds * 1000), self._length)

    async def _do(self, operation: str, *arguments: Any, durably: bool = False) -> list[Any]:
        if self._failure:
            raise self._failure
        try:
            return await (self._link.do_durably if durably else self._link.do)(
                operation, self._session, self._token, *arguments
            )
        except LeaseLost as error:
            self._failure = error
            raise

    async def append(self, lines: bytes) -> None:
        await self._do("append", self._length, lines)
        self._length += 1

    async def sync(self, *, before_change: bool = False) -> None:
        """An effect follows, so an answer that was so long on its way that the lease may be over doesn't count."""
        if before_change:
            await check_remembers(self._link)
        for _ in range(2):
            asked = time.monotonic()
            await self._do("renew", int(self._seconds * 1000), self._length, durably=True)
            if time.monotonic() - asked < self._seconds:
                return
        raise REFUSALS[b"lost"](self._session)

    async def install(self, lines: bytes) -> None:
        await self.append(lines)
        await self.sync()

    async def set_aside(self, tail: bytes) -> None:
        raise AssertionError("Redis stores an append whole or not at all")

    async def describe(self, summary: Json) -> None:
        is_awaited = summary.get("status") in _NEVER_EXPIRE or summary.get("pending")
        await self._do("describe", dumps(summary), 0 if is_awaited else int(self._link.address.expire_s * 1000))

    async def keep_order(self, order: bytes) -> None:
        await self._do("keep_order", order, durably=True)

    async def remove(self, *, letters: int = 0) -> bool:
        [is_removed] = await self._do("remove", letters, durably=True)
        if is_removed:
            await self._clear()
        return bool(is_removed)

    async def release(self) -> None:
        self._renewer.cancel()
        try:
            if self._failure:
                await settled()
        finally:
            os.close(self._lock)
        with suppress(StoreError, RemovedSession, TimeoutError):
            async with asyncio.timeout(RELEASE_S):
                try:
                    await self._link.do("release", self._session, self._token)
                except UnknownSession:
                    await self._clear()

"""The runs of one server. Each is a task of its own, so no client's coming or going touches it."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import nullcontext

from agentctl.server.feed import Feed
from agentctl.views.formats.a2a import TEXT_SO_FAR
from agentctl.views.formats.deltas import Coalescer
from agentctl_core.events import DELTA_TYPES
from agentctl_core.journal.restore import events_of
from agentctl_core.util.json import Json
from agentctl_shell.environment import Environment
from agentctl_shell.errors import AgentctlError, SessionBusy, Unavailable
from agentctl_shell.runtime.journal import JournalReader
from agentctl_shell.runtime.runner import Left
from agentctl_shell.sessions.events import POLL_S, stored_events
from agentctl_shell.sessions.local import NeverBegan, Outcome, Run, is_quiet
from agentctl_shell.sessions.request import Order
from agentctl_shell.tools.files.write import settled

COALESCE_MS = 16
GRACE_S = 5.0  # how long a stopping server waits for the calls that are changing something
_STOPPING = "The server is stopping. Try again later."


class _Live:
    def __init__(self, environment: Environment, order: Order, seen: int | None) -> None:
        self.feed = Feed()
        self._coalescer = Coalescer(self.feed, COALESCE_MS)
        self._environment, self._session, self._seen = environment, order.session, seen
        self.begun: asyncio.Future[int | AgentctlError] = asyncio.get_running_loop().create_future()
        self.run = Run(environment, order, self._listen)
        self.task = asyncio.create_task(self._go())

    def _listen(self, events: list[Json]) -> None:
        if not self.begun.done():
            self.begun.set_result(events[-1]["seq"])
        self._coalescer(events)

    async def _drive(self) -> Outcome:
        if self._seen is None:
            return await self.run.go()
        store = self._environment.store
        lease = await store.acquire(self._session)
        try:
            # Or this run could undo a cancellation, or approve a call that the client never saw.
            if await anext(stored_events(store, self._session, after=self._seen), None):
                raise SessionBusy(f"Task {self._session} has just changed. Get it again.")
            return await self.run.go(lease)
        finally:
            await lease.release()

    async def _go(self) -> None:
        failure: AgentctlError = Unavailable(_STOPPING)
        try:
            self._environment.notify(f"{self._session}: {(await self._drive()).finished['status']}")
        except (Left, NeverBegan):
            pass
        except AgentctlError as error:
            failure = error
            if self.begun.done():  # or else the client is told
                self._environment.notify(f"{self._session}: {failure}")
        except Exception as error:
            failure = AgentctlError(f"A bug stopped the run: {type(error).__name__}.")
            self._environment.notify(f"{self._session}: {failure}")
        finally:
            self._coalescer.flush()
            if not self.begun.done():
                self.begun.set_result(failure)


class Runs:
    def __init__(self, environment: Environment, limit: int) -> None:
        self._environment, self._limit = environment, limit
        self._live: dict[str, _Live] = {}
        self.is_closed = False

    def check_room(self) -> None:
        if self.is_closed:
            raise Unavailable(_STOPPING)
        if sum(not each.feed.has_finished for each in self._live.values()) >= self._limit:
            raise Unavailable(f"The server is at its limit of {self._limit} running tasks. Try again later.")

    def is_here(self, session: str) -> bool:
        return session in self._live

    async def is_running(self, session: str) -> bool:
        """Here or in another process."""
        return session in self._live or await self._environment.store.is_held(session)

    async def await_release(self, session: str) -> None:
        """A run's end can be read in the journal before it is synced, and the session let go."""
        if live := self._live.get(session):
            await asyncio.wait([live.task], timeout=GRACE_S)

    async def start(self, order: Order, seen: int | None = None) -> int:
        """Only if the session is still at the seq `seen`. Returns the seq of the run's first step, once stored."""
        session = order.session
        if (last := self._live.get(session)) and last.feed.has_finished:
            await asyncio.wait([last.task])  # it is letting go of the session
        if session in self._live:
            raise SessionBusy(f"Task {session} is working. Wait for it, or cancel it.")
        self.check_room()
        live = self._live[session] = _Live(self._environment, order, seen)
        live.task.add_done_callback(lambda _: self._live.pop(session).feed.close())
        begun = await asyncio.shield(live.begun)
        if isinstance(begun, AgentctlError):
            raise begun
        return begun

    async def follow(self, session: str, after: int) -> AsyncGenerator[Json, None]:
        """Every durable event after that one, once, with the deltas that come live, until nobody runs the session."""
        reader = await JournalReader.open(self._environment.store, session)
        while True:
            # Asked first, so that the last read sees the end.
            is_running = not self.is_closed and await self.is_running(session)
            live = self._live.get(session)
            with live.feed.tap() if live else nullcontext() as tap:  # tapped before the read: an overlap, and no gap
                async for entry in reader:
                    for event in events_of(session, entry) if entry.seq > after else ():
                        if event["seq"] > after:
                            after = event["seq"]
                            yield event
                if tap:
                    async for event in tap:
                        if event["type"] in DELTA_TYPES or event["type"] == TEXT_SO_FAR:
                            yield event
                        elif event["seq"] > after:
                            after = event["seq"]
                            yield event
                elif is_running:
                    await asyncio.sleep(POLL_S)
                else:
                    return

    async def close(self) -> None:
        """Leave every run unfinished, for the next server to take up."""
        self.is_closed = True
        for live in self._live.values():
            live.run.leave(is_quiet)
        if tasks := [live.task for live in self._live.values()]:
            for late in (await asyncio.wait(tasks, timeout=GRACE_S))[1]:
                late.cancel()
            await asyncio.wait(tasks)
            await settled()

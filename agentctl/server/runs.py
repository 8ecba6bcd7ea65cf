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
from agentctl_shell.errors import AgentctlError, SessionBusy, Unavailable
from agentctl_shell.sessions.handle import HandedOver, NeverBegan
from agentctl_shell.sessions.request import RunRequest
from agentctl_shell.sessions.service import Sessions
from agentctl_shell.telemetry.variables import called_from

POLL_S = 0.05  # for the events of a session that another process runs
COALESCE_MS = 16
GRACE_S = 5.0  # how long a stopping server waits for the calls that are changing something
_STOPPING = "The server is stopping. Try again later."


class _ServedRun:
    def __init__(self, sessions: Sessions, request: RunRequest, trace: str) -> None:
        self.feed = Feed()
        self._coalescer = Coalescer(self.feed, COALESCE_MS)
        self._environment, self._session = sessions.environment, request.session
        self.begun: asyncio.Future[int | AgentctlError] = asyncio.get_running_loop().create_future()
        self.run = sessions.start(request, self._listen, environment=called_from(trace, sessions.environment))
        self.task = asyncio.create_task(self._see_through())

    def _listen(self, events: list[Json]) -> None:
        if not self.begun.done():
            self.begun.set_result(events[-1]["seq"])
        self._coalescer(events)

    async def _see_through(self) -> None:
        failure: AgentctlError = Unavailable(_STOPPING)
        try:
            self._environment.notify(f"{self._session}: {(await self.run.outcome()).finished['status']}")
        except (HandedOver, NeverBegan):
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
    def __init__(self, sessions: Sessions, limit: int) -> None:
        self._sessions, self._limit = sessions, limit
        self._live: dict[str, _ServedRun] = {}
        self.is_closed = False

    def check_room(self) -> None:
        if self.is_closed:
            raise Unavailable(_STOPPING)
        if sum(not each.feed.has_finished for each in self._live.values()) >= self._limit:
            raise Unavailable(f"The server is at its limit of {self._limit} running tasks. Try again later.")

    def is_here(self, session: str) -> bool:
        return session in self._live

    async def is_running(self, session: str) -> bool:
        """Here or in another process, or soon on a worker."""
        return session in self._live or await self._sessions.is_live(session)

    async def await_release(self, session: str) -> None:
        """A run's end can be read in the journal before it is synced, and the session let go."""
        if live := self._live.get(session):
            await asyncio.wait([live.task], timeout=GRACE_S)

    async def start(self, request: RunRequest, trace: str = "") -> int:
        """Returns the seq of the run's first step, once stored. `trace` is the client's traceparent."""
        session = request.session
        if (last := self._live.get(session)) and last.feed.has_finished:
            await asyncio.wait([last.task])  # it is letting go of the session
        if session in self._live:
            raise SessionBusy(f"Task {session} is working. Wait for it, or cancel it.")
        self.check_room()
        live = self._live[session] = _ServedRun(self._sessions, request, trace)
        live.task.add_done_callback(lambda _: self._live.pop(session).feed.close())
        begun = await asyncio.shield(live.begun)
        if isinstance(begun, AgentctlError):
            raise begun
        return begun

    async def follow(self, session: str, after: int) -> AsyncGenerator[Json, None]:
        """Every durable event after that one, once, with the deltas that come live, until nobody runs the session."""
        reader = await self._sessions.journal(session)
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
            live.run.hand_over()
        if tasks := [live.task for live in self._live.values()]:
            for late in (await asyncio.wait(tasks, timeout=GRACE_S))[1]:
                late.cancel()
            await asyncio.wait(tasks)

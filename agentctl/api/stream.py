"""A run in a task of its own, and the stream through which a program reads it."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import Self

from attrs import evolve

from agentctl.api.events import Event, as_event
from agentctl.api.review import review
from agentctl_core.effects import Ask
from agentctl_core.events import DELTA_TYPES
from agentctl_core.inputs import CancelCause
from agentctl_core.util.json import Json
from agentctl_shell.errors import AgentctlError
from agentctl_shell.ports import Decision
from agentctl_shell.sessions.handle import NeverBegan, Outcome, Run
from agentctl_shell.sessions.request import RunRequest
from agentctl_shell.sessions.service import Sessions

MAX_UNREAD_DELTAS = 256


class _CancelledEarly(AgentctlError):
    exit_code = 130


class RunTask:
    """The run waits for its reader after each durable event, so one who leaves at an event stops it there."""

    def __init__(
        self,
        request: RunRequest,
        open: Callable[[], AbstractAsyncContextManager[Sessions]],
        on_review: Callable[[Event], object] | None,
        running: set["RunTask"],
        interrupt: CancelCause,
    ) -> None:
        """`interrupt` is what it means when the reader's task is cancelled."""
        self.request, self._open, self._on_review, self._running = request, open, on_review, running
        self._interrupt = interrupt
        self.outcome: Outcome | None = None
        self.cause: CancelCause | None = None
        self._task: asyncio.Task[None] | None = None
        self._run: Run[Outcome] | None = None
        self._error: BaseException | None = None
        self._unread: deque[Json] = deque()
        self._news = asyncio.Event()
        self._caught_up: asyncio.Future[None] | None = None

    async def next(self) -> Event:
        if not self._task and not self.cause:
            self._start()
        try:
            await self._wait_for_news()
        except asyncio.CancelledError:
            await self.stop(self._interrupt)
            raise
        if self._error and (not self._unread or self._unread[0]["type"] == "run_finished"):
            error, self._error = self._error, None
            raise error
        if not self._unread:
            raise StopAsyncIteration
        return as_event(self._unread.popleft())

    def cancel(self, cause: CancelCause) -> None:
        """From any thread, or a finalizer."""
        self.cause = self.cause or cause
        if self._task and not self._task.done():
            with suppress(RuntimeError):  # the loop has closed
                self._task.get_loop().call_soon_threadsafe(self._cancel_run)

    async def stop(self, cause: CancelCause) -> bool:
        """Waits until the session is free, if the run is in this loop. Returns whether it was."""
        self.cancel(cause)
        if not self._task or self._task.get_loop() is not asyncio.get_running_loop():
            return False
        await asyncio.wait([self._task])
        return True

    def _cancel_run(self) -> None:
        if self._run and self.cause:
            self._run.cancel(self.cause)

    def _start(self) -> None:
        leaving = [each for each in list(self._running) if each.cause and each.request.session == self.request.session]
        self._task = asyncio.create_task(self._carry_out(leaving))
        self._running.add(self)
        self._task.add_done_callback(self._ended)

    def _ended(self, _: object) -> None:
        self._running.discard(self)
        self._news.set()

    async def _wait_for_news(self) -> None:
        """`run_finished` is kept back until the session is free, so that its reader can go straight on with it."""
        while self._task and not self._task.done():
            if self._unread and self._unread[0]["type"] != "run_finished":
                return
            if self._caught_up:
                self._caught_up.set_result(None)
                self._caught_up = None
            self._news.clear()
            await self._news.wait()

    def _listen(self, events: list[Json]) -> "asyncio.Future[None] | None":
        self._unread += events
        self._news.set()
        if len(self._unread) > MAX_UNREAD_DELTAS or any(each["type"] not in DELTA_TYPES for each in events):
            self._caught_up = self._caught_up or asyncio.get_running_loop().create_future()
        return self._caught_up

    async def _carry_out(self, leaving: list["RunTask"]) -> None:
        try:
            for earlier in leaving:
                await earlier.stop("sigpipe")
            async with self._open() as sessions:
                self.outcome = await self._outcome(sessions)
        except NeverBegan:
            self._error = _CancelledEarly(f"Session {self.request.session!r} was cancelled before its run began.")
        except Exception as error:
            self._error = error

    async def _outcome(self, sessions: Sessions) -> Outcome:
        reviewer = None if self._on_review is None else partial(self._review, sessions)
        environment = evolve(sessions.environment, reviewer=reviewer)
        self._run = run = sessions.start(self.request, self._listen, environment=environment)
        self._cancel_run()
        try:
            return await run.outcome()
        except asyncio.CancelledError:
            # The loop is shutting down and has cancelled all of the run's tasks at once. That is a crash to the
            # session, so end it in good order: its commands stop, and its journal says why.
            if run.has_begun_here:
                with suppress(AgentctlError):
                    await sessions.cancel(self.request.session, self.cause or self._interrupt)
            raise

    async def _review(self, sessions: Sessions, ask: Ask) -> Decision:
        assert self._on_review is not None
        decision = await review(self._on_review, sessions, self.request.session, ask)
        if isinstance(decision, BaseException):
            self._error = decision
            self.cancel("shutdown")
            return await asyncio.Future[Decision]()  # no decision was made; the cancellation ends this task
        return decision


class Stream:
    """The events of a run, which starts with the first read. Leaving an `async for` over it cancels the run."""

    def __init__(self, task: RunTask, source: "Stream | None" = None) -> None:
        self._task, self._source = task, source
        self.session = task.request.session

    def __aiter__(self) -> Self:
        # Python tells an iterator nothing of a `break`, but it drops it at once. So each loop gets one of its own.
        return type(self)(self._task, self)

    async def __anext__(self) -> Event:
        return await self._task.next()

    async def aclose(self) -> None:
        """Cancel the run if it is going on, and wait until its session is free."""
        await self._task.stop("sigpipe")

    def __del__(self) -> None:
        self._task.cancel("sigpipe")

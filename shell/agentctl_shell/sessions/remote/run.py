"""A run on the workers, seen from the process that ordered it. It has the face of `sessions.driving.Run`."""

import asyncio
import time
from contextlib import closing

from attrs import astuple, evolve
from temporalio.client import Client

from agentctl_core.inputs import CancelCause
from agentctl_core.journal.restore import events_of
from agentctl_core.util.json import Json
from agentctl_shell.environment import Environment
from agentctl_shell.errors import AgentctlError, Unavailable, UsageError
from agentctl_shell.runtime.journal import JournalReader, load
from agentctl_shell.runtime.runner import Listener
from agentctl_shell.sessions import control, submissions
from agentctl_shell.sessions.local import NeverBegan, Outcome
from agentctl_shell.sessions.remote import client as temporal
from agentctl_shell.sessions.remote.orders import place
from agentctl_shell.sessions.request import Order
from agentctl_shell.sessions.submissions import Route, Submission

POLL_S = 0.05
QUEUED_POLL_S = 0.25  # each of those reads the whole order
CHECK_S = 5.0  # between two questions to Temporal
DEFAULT_HEARTBEAT_S = 15.0  # with a store that has no leases


async def submit(
    environment: Environment, order: Order, route: Route, provider_wait_s: float, client: Client
) -> Submission | None:
    """None if there is nothing left to do."""
    route = evolve(route, namespace=client.namespace)
    if submission := await place(environment, order, route, provider_wait_s):
        if submission.route != route:
            address, queue, namespace = astuple(submission.route)
            raise UsageError(
                f"Session {order.session!r} is with other workers: {address}, namespace {namespace}, queue {queue}. "
                "Cancel it first."
            )
        await temporal.start(client, submission, getattr(environment.store, "lease_s", DEFAULT_HEARTBEAT_S))
    return submission


class _Watch:
    """Asks Temporal in the background, so that a server that is away holds up neither the events nor a Ctrl-C."""

    def __init__(self, client: Client) -> None:
        self._client, self._order = client, ""
        self._ending: asyncio.Task[None] | None = None

    def has_ended(self, submission: Submission) -> bool:
        if not self._ending or submission.id != self._order:
            self.close()
            self._order, self._ending = submission.id, asyncio.create_task(self._until_ended(submission))
        if has_ended := self._ending.done():
            self._ending.result()
        return has_ended

    async def _until_ended(self, submission: Submission) -> None:
        while True:
            await asyncio.sleep(CHECK_S)
            if await temporal.has_ended(self._client, submission):
                return

    def close(self) -> None:
        if self._ending:
            self._ending.cancel()


class RemoteRun:
    def __init__(
        self, route: Route, provider_wait_s: float, environment: Environment, order: Order, listener: Listener
    ) -> None:
        self._route, self._provider_wait_s = route, provider_wait_s
        self._environment, self._order, self._listener = environment, order, listener
        self._cancelled: asyncio.Future[CancelCause] = asyncio.get_running_loop().create_future()
        self._finished: Json | None = None  # the last event, if that is a run_finished
        self._withheld: Json | None = None  # an `unavailable` one, which is the end only if no worker tries again
        self._is_wait_explained = False

    def cancel(self, cause: CancelCause = "cancel") -> None:
        if not self._cancelled.done():
            self._cancelled.set_result(cause)

    async def go(self) -> Outcome:
        environment, order = self._environment, self._order
        if order.record:
            raise UsageError("Workers can't --record. Use `agentctl export` afterwards.")
        client = await self._connect()
        if submission := await submit(environment, order, self._route, self._provider_wait_s, client):
            try:
                with closing(_Watch(client)) as watch:
                    await self._follow(watch, submission)
            finally:
                if self._withheld:
                    self._listener([self._withheld])
        stored = await load(environment.store, order.session)
        if not submission and stored.finished:
            await self._show([stored.finished])
        if not self._finished:
            raise NeverBegan(self._cancelled.result() if self._cancelled.done() else "cancel")
        return Outcome(self._finished, stored.state)

    async def _connect(self) -> Client:
        connecting = asyncio.create_task(temporal.connect(self._route, self._environment.env))
        await asyncio.wait((connecting, self._cancelled), return_when=asyncio.FIRST_COMPLETED)
        if self._cancelled.done():
            connecting.cancel()
            raise NeverBegan(self._cancelled.result())
        return connecting.result()

    async def _follow(self, watch: _Watch, submission: Submission) -> None:
        """Until the order is closed and the session is free, so that the caller's next command finds it so."""
        store, session, after = self._environment.store, submission.session, submission.after
        reader = await JournalReader.open(store, session)
        has_cancelled, explain_at = False, time.monotonic() + CHECK_S
        while True:
            if self._cancelled.done() and not has_cancelled:
                has_cancelled = bool(await control.cancel(self._environment, session, self._cancelled.result()))
            # Asked first, so that the last read sees the end.
            has_ended, is_held = watch.has_ended(submission), await store.is_held(session)
            present = submission if is_held else await submissions.read(store, session)
            async for entry in reader:
                await self._show([event for event in events_of(session, entry) if event["seq"] > after])
                if self._finished and self._finished["status"] != "unavailable":
                    return await self._until_free(submission)
            if not present or present.is_closed:
                return _raise_failure(present)
            if has_ended and present.id == submission.id:
                raise Unavailable(
                    f"The workflow of session {session!r} ended before its work did. Check that the workers use "
                    f"this store. To queue it again: agentctl resume {session}"
                )
            submission = present  # a later order carries on the work of an earlier one
            if is_held:
                explain_at = time.monotonic() + CHECK_S
            elif self._withheld or time.monotonic() > explain_at:
                self._explain_wait()
            await asyncio.sleep(POLL_S if is_held else QUEUED_POLL_S)

    def _explain_wait(self) -> None:
        if not self._is_wait_explained:
            self._is_wait_explained = True
            self._environment.notify(
                "The provider is unavailable. A worker will try again."
                if self._withheld
                else f"Waiting for a free worker on the queue {self._route.task_queue}."
            )

    async def _until_free(self, submission: Submission) -> None:
        store, give_up = self._environment.store, time.monotonic() + control.PATIENCE_S
        while (present := await submissions.read(store, submission.session)) and present.id == submission.id:
            if not await store.is_held(submission.session) or time.monotonic() > give_up:
                return _raise_failure(await submissions.read(store, submission.session))
            await asyncio.sleep(POLL_S / 5)

    async def _show(self, events: list[Json]) -> None:
        if not events:
            return
        self._finished = events[-1] if events[-1]["type"] == "run_finished" else None
        self._withheld = events.pop() if self._finished and self._finished["status"] == "unavailable" else None
        self._is_wait_explained = False
        if events and (backlog := self._listener(events)):
            await asyncio.wait((backlog, self._cancelled), return_when=asyncio.FIRST_COMPLETED)


def _raise_failure(submission: Submission | None) -> None:
    if submission and submission.failure:
        error = AgentctlError(f"On the worker: {submission.failure}")
        error.exit_code = submission.exit_code
        raise error

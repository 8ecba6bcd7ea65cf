"""A run on the workers, seen from the process that asked for it."""

import asyncio
import time
from contextlib import closing
from functools import partial

from temporalio.client import Client

from agentctl_core.journal.restore import events_of
from agentctl_core.util.json import Json
from agentctl_shell.errors import AgentctlError, Hint, Unavailable, UsageError
from agentctl_shell.ports import Environment
from agentctl_shell.runtime.journal import JournalReader, load
from agentctl_shell.sessions import control, submissions
from agentctl_shell.sessions.admission import Receipts
from agentctl_shell.sessions.handle import Caller, HandedOver, NeverBegan, Outcome
from agentctl_shell.sessions.remote import client as temporal
from agentctl_shell.sessions.remote.submit import submit
from agentctl_shell.sessions.request import RunRequest
from agentctl_shell.sessions.submissions import Route, Submission

POLL_S = 0.05
QUEUED_POLL_S = 0.25  # each of those reads the whole submission
CHECK_S = 5.0  # between two questions to Temporal


class _Watch:
    """Asks Temporal in the background, so that a server that is away holds up neither the events nor a Ctrl-C."""

    def __init__(self, client: Client) -> None:
        self._client, self._watched = client, ""
        self._ending: asyncio.Task[None] | None = None

    def has_ended(self, submission: Submission) -> bool:
        if not self._ending or submission.id != self._watched:
            self.close()
            self._watched, self._ending = submission.id, asyncio.create_task(self._until_ended(submission))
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
        self, environment: Environment, request: RunRequest, caller: Caller, route: Route, provider_wait_s: float
    ) -> None:
        self._environment, self._request, self._caller = environment, request, caller
        self._route, self._provider_wait_s = route, provider_wait_s
        self._finished: Json | None = None  # the last event, if that is a run_finished
        self._withheld: Json | None = None  # an `unavailable` one, which is the end only if no worker tries again
        self._is_wait_explained = False

    async def outcome(self) -> Outcome:
        environment, request, caller = self._environment, self._request, self._caller
        if request.record:
            raise UsageError("Workers can't --record.", Hint("To get a fixture afterwards", "export", request.session))
        client = await caller.unless_stopped(partial(temporal.connect, self._route, environment.env))
        submitted = await submit(environment, request, self._route, self._provider_wait_s, client)
        stored, receipts = submitted.stored, Receipts(request.session, submitted.decisions)
        caller.on_load(stored.state)
        if submitted.submission:
            try:
                with closing(_Watch(client)) as watch:
                    await self._follow(watch, submitted.submission, receipts)
            finally:
                if self._withheld:
                    caller.on_events([self._withheld])
            stored = await load(environment.store, request.session)
        elif stored.finished:
            await self._show([stored.finished])
        if not self._finished:
            raise NeverBegan(caller.cause or "cancel")
        return Outcome(self._finished, stored.state)

    async def _follow(self, watch: _Watch, submission: Submission, receipts: Receipts) -> None:
        """Until the submission is closed and the session is free, so that the caller's next command finds it so."""
        store, session, after = self._environment.store, submission.session, submission.after
        reader = await JournalReader.open(store, session)
        has_cancelled, explain_at = False, time.monotonic() + CHECK_S
        while True:
            if (cause := self._caller.cause) and not has_cancelled:
                has_cancelled = bool(await control.cancel(self._environment, session, cause, Caller()))
            elif self._caller.wants_hand_over:
                raise HandedOver
            # Asked first, so that the last read sees the end.
            has_ended, is_held = watch.has_ended(submission), await store.is_held(session)
            present = submission if is_held else await submissions.read(store, session)
            async for entry in reader:
                receipts.add(events := events_of(session, entry))
                receipts.check()
                await self._show([event for event in events if event["seq"] > after])
                if self._finished and self._finished["status"] != "unavailable":
                    return await self._until_free(submission)
            if not present or present.is_closed:
                return _raise_failure(present)
            if has_ended and present.id == submission.id:
                raise Unavailable(
                    f"The workflow of session {session!r} ended before its work did. Check that the workers use "
                    "this store.",
                    Hint("To queue it again", "resume", session),
                )
            submission = present  # a later submission carries on the work of an earlier one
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
        if events and (backlog := self._caller.on_events(events)):
            stopping = asyncio.create_task(self._caller.wants_stop.wait())
            try:
                await asyncio.wait((backlog, stopping), return_when=asyncio.FIRST_COMPLETED)
            finally:
                stopping.cancel()


def _raise_failure(submission: Submission | None) -> None:
    if submission and submission.failure:
        error = AgentctlError(f"On the worker: {submission.failure}")
        error.exit_code = submission.exit_code
        raise error

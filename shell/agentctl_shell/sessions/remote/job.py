"""A worker's attempt at one job: run the submitted session until it pauses or ends, and say what is to follow."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from attrs import evolve

from agentctl_core import lifecycle
from agentctl_core.util.json import Json
from agentctl_shell.errors import AgentctlError, StoreError, Unavailable
from agentctl_shell.ports import Environment, Lease
from agentctl_shell.runtime.journal import DamagedJournal, Stored
from agentctl_shell.sessions import control, local, submissions
from agentctl_shell.sessions.handle import Caller, HandedOver, NeverBegan
from agentctl_shell.sessions.remote.workflow import Job
from agentctl_shell.sessions.request import ResumeRequest, RunRequest
from agentctl_shell.sessions.submissions import Submission
from agentctl_shell.telemetry.variables import called_from

PATIENCE_MS = 10_000  # a longer wait for a provider is a timer in the workflow, and holds no worker


class Attempt:
    def __init__(self, environment: Environment, job: Job, options: Mapping[str, Any], caller: Caller) -> None:
        self._environment, self._job, self._options, self._caller = environment, job, options, caller

    async def outcome(self) -> float:
        """The seconds until the provider is to be tried again, or 0. What it raises may pass with another attempt."""
        environment, session = self._environment, self._job.session
        if not await self._submission():  # It is asked before the lease too, so that a stale timer disturbs nobody.
            if not await environment.store.order(session):
                environment.notify("not in this worker's store: it was removed, or submitted with another --store")
            return 0
        if cause := self._caller.cause:  # The job was cancelled before this attempt, so another may be under way.
            environment.notify(await control.cancel(environment, session, cause, Caller(self._caller.on_events)))
            return 0
        async with local.leased(environment, session) as lease:
            return await self._carry_out(lease, submission) if (submission := await self._submission()) else 0

    async def _submission(self) -> Submission | None:
        submission = await submissions.pending(self._environment.store, self._job.session)
        return submission if submission and submission.id == self._job.order else None

    async def _carry_out(self, lease: Lease, submission: Submission) -> float:
        job = self._job
        try:
            finished, stored = await self._run(lease, submission)
        except (HandedOver, NeverBegan):
            await submissions.describe(lease, submission, await self._stored(lease), "queued")
            raise
        except Exception as error:
            if isinstance(error, StoreError | Unavailable) and not isinstance(error, DamagedJournal):
                raise
            return await self._fail(lease, submission, error)
        if seconds := lifecycle.provider_wait_s(finished, job.waits, submission.provider_wait_s - job.waited_s):
            await submissions.describe(lease, submission, stored, "queued")
        else:
            await submissions.close(lease, submission, stored)
        self._environment.notify(f"waits {seconds:g} s for the provider" if seconds else finished["status"])
        return seconds

    async def _run(self, lease: Lease, submission: Submission) -> tuple[Json, Stored]:
        held = await local.read(self._environment, submission.session, lease)
        request: RunRequest = submission.request(self._options)
        if submission.has_begun(held.stored):
            if (finished := held.stored.finished) and finished["status"] != "unavailable":
                return finished, held.stored  # A worker died between the run's end and its report.
            options = {**self._options, "one_turn": request.options.get("one_turn")}
            request = ResumeRequest(request.session, options=options)
        # A worker has no folder of its own: it stands wherever the session works.
        environment = evolve(self._environment, cwd=self._environment.cwd / held.stored.state.settings.workspace)
        environment = called_from(submission.trace, environment)
        outcome = await local.LocalRun(environment, request, self._caller, held, PATIENCE_MS).outcome()
        if not outcome.state.finished:  # The store's failure is the one ending that is not in the journal.
            raise StoreError(outcome.finished["error"]["message"])
        return outcome.finished, evolve(held.stored, state=outcome.state)

    async def _stored(self, lease: Lease) -> Stored:
        return (await local.read(self._environment, self._job.session, lease)).stored

    async def _fail(self, lease: Lease, submission: Submission, error: Exception) -> float:
        """Another attempt would fail in the same way."""
        if not isinstance(error, AgentctlError):  # Its message is not redacted, so it stays out of the store.
            self._environment.notify(f"internal error: {type(error).__name__}: {error}")
            error = AgentctlError(f"A bug in agentctl stopped the run: {type(error).__name__}.")
        self._environment.notify(f"failed: {error}")
        stored = None
        with suppress(DamagedJournal):
            stored = await self._stored(lease)
        await submissions.close(lease, submission, stored, error)
        return 0

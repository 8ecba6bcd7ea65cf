"""The activity: take a session and drive it until it pauses or ends.

Temporal keeps what an activity returns or raises, so only numbers and fixed words leave this module.
"""

import asyncio
from collections.abc import Mapping
from typing import Any

from attrs import evolve
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from agentctl_core.util.json import Json
from agentctl_shell.environment import Environment
from agentctl_shell.errors import AgentctlError, SessionBusy, StoreError, Unavailable, UsageError
from agentctl_shell.runtime.journal import DamagedJournal
from agentctl_shell.runtime.runner import Left
from agentctl_shell.sessions import submissions
from agentctl_shell.sessions.local import NeverBegan, Run, is_quiet
from agentctl_shell.sessions.remote.workflow import ACTIVITY, MAX_WAITS, Job
from agentctl_shell.sessions.request import Order
from agentctl_shell.sessions.submissions import Submission
from agentctl_shell.stores.base import Lease
from agentctl_shell.tools.files.write import settled

PATIENCE_MS = 10_000  # a longer wait for a provider is a timer in the workflow, and holds no worker
FIRST_WAIT_S, LONGEST_WAIT_S = 15, 600  # when the provider names no time
SHORTEST_WAIT_S = 1
HEARTBEATS = 5  # in the time after which a worker is given up


def wait_s(finished: Json, job: Job, allowed_s: float) -> float:
    """How long until the provider is tried again, or 0 if the run's ending stands."""
    if finished["status"] != "unavailable" or job.waits >= MAX_WAITS:
        return 0
    left_s = allowed_s - job.waited_s
    if (hint_ms := (finished["error"] or {}).get("retry_after_ms")) is None:
        return float(min(FIRST_WAIT_S << min(job.waits, 16), LONGEST_WAIT_S, max(left_s, 0)))
    wanted_s = max(hint_ms / 1000, SHORTEST_WAIT_S)
    return float(wanted_s) if wanted_s <= left_s else 0


class Advance:
    """One attempt at one job."""

    def __init__(self, environment: Environment, given: Mapping[str, Any], job: Job) -> None:
        self._environment = evolve(environment, notify=lambda line: environment.notify(f"{job.session}: {line}"))
        self._given, self._job = given, job
        self._run: Run | None = None
        self._is_leaving = False

    def leave(self) -> None:
        self._is_leaving = True
        if self._run:
            self._run.leave(is_quiet)

    async def go(self) -> float:
        store, job = self._environment.store, self._job
        if not await self._submission():  # asked before the lease too, so that a stale timer disturbs nobody
            if not await store.order(job.session):
                self._environment.notify(
                    "not in this worker's store: it was removed, or submitted with another --store"
                )
            return 0
        lease = await store.acquire(job.session)
        try:
            return await self._carry_out(lease, submission) if (submission := await self._submission()) else 0
        except asyncio.CancelledError:
            await settled()
            raise
        finally:
            await lease.release()

    async def _submission(self) -> Submission | None:
        submission = await submissions.pending(self._environment.store, self._job.session)
        return submission if submission and submission.id == self._job.order else None

    async def _carry_out(self, lease: Lease, submission: Submission) -> float:
        store = self._environment.store
        try:
            finished = await self._drive(lease, submission)
        except (Left, NeverBegan):
            await submissions.describe(store, lease, submission, "queued")
            raise
        except Exception as error:
            if await self._may_pass(error, submission):
                raise
            return await self._fail(lease, submission, error)
        if seconds := wait_s(finished, self._job, submission.provider_wait_s):
            await submissions.describe(store, lease, submission, "queued")
        else:
            await submissions.close(store, lease, submission)
        self._environment.notify(f"waits {seconds:g} s for the provider" if seconds else finished["status"])
        return seconds

    async def _drive(self, lease: Lease, submission: Submission) -> Json:
        progress = await submissions.progress(self._environment.store, submission)
        # A completed run is only repeated from its journal, which saves artifacts that a dying worker may not have.
        if progress.finished and progress.finished["status"] not in ("unavailable", "completed"):
            return progress.finished
        order = submission.order(self._given)
        if progress.has_begun:
            order = Order(order.session, {**self._given, "one_turn": order.given.get("one_turn")})
        self._run = Run(self._environment, evolve(order, patience_ms=PATIENCE_MS), lambda _: None)
        if self._is_leaving:
            raise Left
        finished = (await self._run.go(lease)).finished
        if (error := finished["error"]) and error["kind"] == "store":  # the one ending that is not in the journal
            raise StoreError(error["message"])
        return finished

    async def _may_pass(self, error: Exception, submission: Submission) -> bool:
        """Not if the run itself is over, and what fails is the saving of its artifacts."""
        if isinstance(error, DamagedJournal) or not isinstance(error, StoreError | Unavailable):
            return False
        finished = (await submissions.progress(self._environment.store, submission)).finished
        return not finished or finished["status"] == "unavailable"

    async def _fail(self, lease: Lease, submission: Submission, error: Exception) -> float:
        """Another attempt would fail in the same way."""
        if not isinstance(error, AgentctlError):
            self._environment.notify(
                f"internal error: {type(error).__name__}: {error}"
            )  # unredacted, so not for the store
            error = AgentctlError(f"A bug in agentctl stopped the run: {type(error).__name__}.")
        self._environment.notify(f"failed: {error}")
        await submissions.close(self._environment.store, lease, submission, error)
        return 0


class Activities:
    def __init__(self, environment: Environment, given: Mapping[str, Any], grace_s: float) -> None:
        self._environment, self._given, self._grace_s = environment, given, grace_s

    @activity.defn(name=ACTIVITY)
    async def advance(self, job: Job) -> float:
        heart = asyncio.create_task(_beat(job.heartbeat_s / HEARTBEATS))
        try:
            return await self._see_through(Advance(self._environment, self._given, job))
        except (Left, NeverBegan, TimeoutError, asyncio.CancelledError):
            reason = "handed on"
            self._environment.notify(f"{job.session}: handed on")
        except SessionBusy:
            reason = "held by another process"
        except UsageError:  # it was removed just now
            return 0
        except Exception as error:
            reason = type(error).__name__
            self._environment.notify(f"{job.session}: to be tried again: {error}")
        finally:
            heart.cancel()
        # Raised out here, where no other exception is chained to it.
        raise ApplicationError(reason, category=ApplicationErrorCategory.BENIGN)

    async def _see_through(self, advance: Advance) -> float:
        task = asyncio.create_task(advance.go())
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:  # this worker is stopping, or Temporal has given it up
            advance.leave()
        return await asyncio.wait_for(task, self._grace_s) if not task.done() else task.result()


async def _beat(seconds: float) -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(seconds)

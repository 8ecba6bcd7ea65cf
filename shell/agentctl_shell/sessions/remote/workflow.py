"""The workflow. Its history holds two ids and some numbers, and a bounded number of timers."""

import asyncio
from dataclasses import dataclass, replace
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, is_cancelled_exception

WORKFLOW, ACTIVITY, CANCEL_ACTIVITY = "agentctl.order", "agentctl.advance", "agentctl.cancel"
MAX_ATTEMPTS = 1000  # at one activity: workers that died, and sessions that were held or out of reach
LONGEST_RUN = timedelta(days=365)


@dataclass(frozen=True)
class Job:
    session: str
    order: str
    heartbeat_s: float  # a worker that is silent for this long is given up
    waits: int = 0
    waited_s: float = 0


@workflow.defn(name=WORKFLOW, sandboxed=False)
class OrderWorkflow:
    @workflow.run
    async def run(self, job: Job) -> None:
        try:
            while wait_s := await _carry_out(ACTIVITY, job):
                await workflow.sleep(wait_s)
                job = replace(job, waits=job.waits + 1, waited_s=job.waited_s + wait_s)
        except (asyncio.CancelledError, ActivityError) as error:
            if is_cancelled_exception(error):  # The session would otherwise stay queued for ever.
                await _carry_out(CANCEL_ACTIVITY, job)
            raise


async def _carry_out(activity: str, job: Job) -> float:
    """The seconds to wait before the next activity, or 0 if there is to be none."""
    wait_s: float = await workflow.execute_activity(
        activity,
        job,
        start_to_close_timeout=LONGEST_RUN,
        heartbeat_timeout=timedelta(seconds=job.heartbeat_s),
        retry_policy=RetryPolicy(timedelta(seconds=0.5), 1.5, timedelta(seconds=10), MAX_ATTEMPTS),
    )
    return wait_s

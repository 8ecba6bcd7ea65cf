"""The activities: they have `Sessions` take a job up, and add the heartbeat and the grace of a worker that is stopping.

Temporal keeps what an activity returns or raises, so only numbers and fixed words leave this module.
"""

import asyncio
from collections.abc import Mapping
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from agentctl_shell.errors import SessionBusy, UsageError
from agentctl_shell.sessions.handle import HandedOver, NeverBegan, Run
from agentctl_shell.sessions.remote.workflow import ACTIVITY, CANCEL_ACTIVITY, Job
from agentctl_shell.sessions.service import Sessions

HEARTBEATS = 5  # in the time after which a worker is given up


class Activities:
    def __init__(self, sessions: Sessions, options: Mapping[str, Any], grace_s: float) -> None:
        self._sessions, self._options, self._grace_s = sessions, options, grace_s

    @activity.defn(name=ACTIVITY)
    async def carry_out(self, job: Job) -> float:
        return await self._attempt(job, self._sessions.take_up(job, self._options))

    @activity.defn(name=CANCEL_ACTIVITY)
    async def cancel(self, job: Job) -> float:
        run = self._sessions.take_up(job, self._options)
        run.cancel()
        return await self._attempt(job, run)

    async def _attempt(self, job: Job, run: Run[float]) -> float:
        heart = asyncio.create_task(_beat(job.heartbeat_s / HEARTBEATS))
        try:
            return await self._see_through(run)
        except (HandedOver, TimeoutError, asyncio.CancelledError):
            reason = "handed over"
            self._sessions.environment.notify(f"{job.session}: handed over")
        except SessionBusy:
            reason = "held by another process"
        except (UsageError, NeverBegan):  # It was removed or cancelled just now.
            return 0
        except Exception as error:
            reason = type(error).__name__
            self._sessions.environment.notify(f"{job.session}: to be tried again: {error}")
        finally:
            heart.cancel()
        # Raised out here, where no other exception is chained to it.
        raise ApplicationError(reason, category=ApplicationErrorCategory.BENIGN)

    async def _see_through(self, run: Run[float]) -> float:
        task = asyncio.create_task(run.outcome())
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            if (why := activity.cancellation_details()) and why.cancel_requested:
                run.cancel()
            else:  # This worker is stopping, or Temporal has given it up.
                run.hand_over()
        return await asyncio.wait_for(task, self._grace_s) if not task.done() else task.result()


async def _beat(seconds: float) -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(seconds)

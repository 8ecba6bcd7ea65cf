"""A worker: it takes jobs from one task queue until it is told to stop."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta

from attrs import evolve
from temporalio.worker import Worker

from agentctl.worker.activity import Activities
from agentctl_shell.config.options import OPTIONS
from agentctl_shell.errors import AgentctlError, Unavailable
from agentctl_shell.ports import Environment
from agentctl_shell.sessions.remote.client import connect
from agentctl_shell.sessions.remote.workflow import OrderWorkflow
from agentctl_shell.sessions.service import Sessions
from agentctl_shell.sessions.submissions import Route

SWEEP_S = 3600
_ONLY_RESTRICT = ("deny", "ask")


def _without_options(environment: Environment) -> Environment:
    """A variable would beat what a submitter chose, and AGENTCTL_TRUST would trust every project."""
    dropped = {option.variable for name, option in OPTIONS.items() if name not in _ONLY_RESTRICT}
    if ignored := sorted(dropped.intersection(environment.env) - {"AGENTCTL_STORE", "AGENTCTL_CONFIG"}):
        environment.notify(f"Each run brings its own options, so these are ignored: {', '.join(ignored)}.")
    return evolve(environment, env={name: value for name, value in environment.env.items() if name not in dropped})


async def work(
    sessions: Sessions,
    given: Mapping[str, str | None],
    route: Route,
    *,
    max_sessions: int,
    grace_s: float,
    stop: asyncio.Event,
) -> None:
    """`given` names the store, so that its password is known to the redactor."""
    environment = sessions.environment
    await sessions.is_live("probe")  # a store that is out of reach is an error now, not in every job
    client = await connect(route, environment.env, warns=True)
    activities = Activities(Sessions(_without_options(environment)), given, grace_s)
    worker = Worker(
        client,
        task_queue=route.task_queue,
        workflows=[OrderWorkflow],
        activities=[activities.carry_out, activities.cancel],
        max_concurrent_activities=max_sessions,
        max_cached_workflows=0,  # histories are short, and a cached one would wait for a worker that has died
        max_heartbeat_throttle_interval=timedelta(seconds=1),
    )
    environment.notify(
        f"Working on the queue {route.task_queue} of {route.address}, up to {max_sessions} sessions at once."
    )
    running, stopped = asyncio.create_task(worker.run()), asyncio.create_task(stop.wait())
    sweeping = asyncio.create_task(_sweep(environment))
    try:
        await asyncio.wait((running, stopped), return_when=asyncio.FIRST_COMPLETED)
        if not running.done():
            await worker.shutdown()
        await running
    except RuntimeError as error:
        raise Unavailable(f"Temporal at {route.address} won't serve this worker: {error}") from None
    finally:
        stopped.cancel()
        sweeping.cancel()


async def _sweep(environment: Environment) -> None:
    while True:
        with suppress(AgentctlError):  # the next sweep, or `gc`, tries again
            await environment.store.sweep()
        await asyncio.sleep(SWEEP_S)

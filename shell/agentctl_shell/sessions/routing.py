"""Where a session goes on: here, or on the workers that it was submitted to."""

from functools import partial

from agentctl_shell.environment import Environment
from agentctl_shell.errors import import_extra
from agentctl_shell.sessions.local import Driver, Run
from agentctl_shell.sessions.request import Order


async def driver_for(environment: Environment, order: Order) -> Driver:
    if not await environment.store.order(order.session):
        return Run
    from agentctl_shell.sessions import submissions

    submission = await submissions.read(environment.store, order.session)
    if not submission:
        return Run
    import_extra("temporalio", "temporal")
    from agentctl_shell.sessions.remote.run import RemoteRun

    return partial(RemoteRun, submission.route, submission.provider_wait_s)

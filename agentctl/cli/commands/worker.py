"""`worker`, and the options that say where the workers are."""

import re
from typing import Annotated

import typer

from agentctl.cli.context import Given, stop_on_signal, with_sessions, with_store_options
from agentctl_shell.config import locate_store
from agentctl_shell.errors import UsageError, import_extra
from agentctl_shell.sessions.service import Sessions
from agentctl_shell.sessions.submissions import Route

Temporal = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", envvar="AGENTCTL_TEMPORAL", help="The Temporal server.")
]
TaskQueue = Annotated[str, typer.Option(metavar="NAME", envvar="AGENTCTL_TASK_QUEUE", help="Which pool of workers.")]
DEFAULT_QUEUE = "agentctl"


def route_to(address: str | None, task_queue: str) -> Route:
    found = re.fullmatch(r"(?:\[[0-9A-Fa-f:.]+\]|[\w.-]+):([0-9]{1,5})", address or "")
    if not found or not 0 < int(found[1]) <= 65_535:
        raise UsageError("Name the Temporal server as --temporal HOST:PORT, such as 127.0.0.1:7233.")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}", task_queue):
        raise UsageError("--task-queue takes up to 128 letters, digits, '.', '_' and '-'.")
    import_extra("temporalio", "temporal")
    return Route(found[0], task_queue)


@with_store_options
def worker(
    *,
    temporal: Temporal = None,
    task_queue: TaskQueue = DEFAULT_QUEUE,
    max_sessions: Annotated[int, typer.Option(metavar="N", min=1, max=200, help="The most that run at once.")] = 16,
    grace: Annotated[
        int, typer.Option(metavar="SECONDS", min=0, max=86_400, help="After SIGTERM, how long running calls get.")
    ] = 25,
    given: Given,
) -> None:
    """Carry out submitted runs. SIGTERM or Ctrl-C hands them over to other workers."""
    route = route_to(temporal, task_queue)
    from agentctl.worker.process import work

    async def serve(sessions: Sessions) -> None:
        store = {"store": locate_store(given, env=sessions.environment.env, cwd=sessions.environment.cwd)}
        await work(sessions, store, route, max_sessions=max_sessions, grace_s=grace, stop=stop_on_signal())

    with_sessions(given, serve)

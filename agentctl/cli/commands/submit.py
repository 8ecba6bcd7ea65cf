"""`agentctl submit`."""

from typing import Annotated

import typer

from agentctl.cli.commands.worker import DEFAULT_QUEUE, TaskQueue, Temporal, route_to
from agentctl.cli.context import Given, with_sessions
from agentctl.cli.foreground import Foreground, JsonFlag, QuietFlag, Style
from agentctl.cli.message import Files, Images, NewId, PromptArgument, StdinFlag, first_message
from agentctl.cli.options import with_run_options
from agentctl.terminal.console import put
from agentctl_shell.errors import UsageError
from agentctl_shell.sessions.request import StartRequest, session_id
from agentctl_shell.sessions.service import Sessions

MAX_PROVIDER_WAIT_S = 86_400


@with_run_options(without=("reset_rules", "ephemeral"))
def submit(
    prompt: PromptArgument = None,
    *,
    temporal: Temporal = None,
    task_queue: TaskQueue = DEFAULT_QUEUE,
    wait: Annotated[bool, typer.Option("--wait", help="Wait, and report as `run` does.")] = False,
    provider_wait: Annotated[
        int,
        typer.Option(
            metavar="SECONDS", min=0, max=MAX_PROVIDER_WAIT_S, help="How long to wait for an unavailable provider."
        ),
    ] = 3600,
    json: JsonFlag = False,
    quiet: QuietFlag = False,
    session: NewId = None,
    image: Images = None,
    file: Files = None,
    stdin: StdinFlag = None,
    given: Given,
) -> None:
    """Hand a run to the workers, and print its id."""
    if json and not wait:
        raise UsageError("--json needs --wait. Or submit without it, and read `agentctl events ID` later.")
    route = route_to(temporal, task_queue)
    request = StartRequest(session_id(session), first_message(prompt, stdin, image, file), options=given)

    async def send(sessions: Sessions) -> int:
        if wait:
            return await Foreground(sessions, request, Style(json, 0, quiet), workers=(route, provider_wait)).show()
        await sessions.submit(request, route, provider_wait)
        put(f"{request.session}\n")
        return 0

    raise typer.Exit(with_sessions(given, send))

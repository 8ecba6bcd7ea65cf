"""`submit`."""

from functools import partial
from typing import Annotated

import typer

from agentctl.cli.commands.run import Images, NewId, PromptArgument, StdinFlag, load_images
from agentctl.cli.commands.worker import DEFAULT_QUEUE, TaskQueue, Temporal, route_to
from agentctl.cli.context import Given, with_environment
from agentctl.cli.foreground import JsonFlag, QuietFlag, Style, present
from agentctl.cli.options import with_run_options
from agentctl.terminal.console import put
from agentctl.terminal.stdin import prompt_and_context
from agentctl_shell.environment import Environment, new_session_id
from agentctl_shell.errors import UsageError
from agentctl_shell.sessions.request import Order
from agentctl_shell.stores.base import check_id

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
    stdin: StdinFlag = None,
    given: Given,
) -> None:
    """Hand a run to the workers, and print its id."""
    if json and not wait:
        raise UsageError("--json needs --wait. Or submit without it, and read `agentctl events ID` later.")
    route = route_to(temporal, task_queue)
    session, images = new_session_id() if session is None else check_id(session), load_images(image)
    order = Order(session, given, True, *prompt_and_context(prompt, stdin), images)
    from agentctl_shell.sessions.remote import client, run

    async def hand_over(environment: Environment) -> int:
        if wait:
            return await present(
                environment, order, Style(json, 0, quiet), partial(run.RemoteRun, route, provider_wait)
            )
        await run.submit(environment, order, route, provider_wait, await client.connect(route, environment.env))
        put(f"{order.session}\n")
        return 0

    raise typer.Exit(with_environment(given, hand_over))

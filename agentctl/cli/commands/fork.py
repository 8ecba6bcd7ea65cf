"""`fork`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from agentctl.cli.context import Given, SessionId, with_environment
from agentctl.cli.foreground import CoalesceMs, JsonFlag, QuietFlag, RecordFile, Style, present
from agentctl.cli.options import with_run_options
from agentctl.terminal.console import put, tell
from agentctl_shell.environment import Environment, new_session_id
from agentctl_shell.errors import UsageError
from agentctl_shell.sessions.fork import fork as fork_session
from agentctl_shell.sessions.fork import rehearse
from agentctl_shell.sessions.request import Order, check_message


@with_run_options(without=("ephemeral",))
def fork(
    parent: SessionId,
    message: Annotated[str | None, typer.Argument(metavar="[MESSAGE]", help="What to say at that point.")] = None,
    *,
    at: Annotated[int, typer.Option(metavar="SEQ", min=1, help="The last event to keep.", show_default=False)],
    session: Annotated[str | None, typer.Option("--id", metavar="ID", help="Name the new session.")] = None,
    resume: Annotated[bool, typer.Option("--resume/--no-resume", help="Go on, or only print the new id.")] = True,
    json: JsonFlag = False,
    coalesce: CoalesceMs = 0,
    quiet: QuietFlag = False,
    record: RecordFile = None,
    given: Given,
) -> None:
    """Start a new session from an earlier point of another."""
    if not resume and (message is not None or record or given.keys() - {"store", "config"}):
        raise UsageError("--no-resume takes no message and no options of a run. Give them to `agentctl resume`.")
    named = new_session_id() if session is None else session
    text = None if message is None else check_message(message)
    order = Order(named, given, message=text, record=Path(record) if record else None)

    async def fork_and_go_on(environment: Environment) -> int:
        await fork_session(
            environment.store, parent, at, named, partial(rehearse, environment, order) if resume else None
        )
        if not resume:
            put(f"{named}\n")
            return 0
        if not quiet:
            tell(f"Forked {parent} as {named}.")
        return await present(environment, order, Style(json, coalesce, quiet))

    raise typer.Exit(with_environment(given, fork_and_go_on))

"""`chat`."""

import os
from typing import Annotated

import typer

from agentctl.cli.context import Given, with_environment
from agentctl.cli.foreground import QuietFlag
from agentctl.cli.options import with_run_options
from agentctl_shell.errors import UsageError


@with_run_options(without=("one_turn",))
def chat(
    session: Annotated[str | None, typer.Argument(metavar="[ID]", help="A session to continue.")] = None,
    *,
    quiet: QuietFlag = False,
    given: Given,
) -> None:
    """Talk with an agent. Ctrl-C interrupts a turn, and Ctrl-D leaves."""
    if not all(map(os.isatty, (0, 1, 2))):
        raise UsageError("`chat` needs a terminal. A script can use `agentctl run`, then `agentctl resume ID MESSAGE`.")
    if session and given.get("ephemeral"):
        raise UsageError("A stored session can't become ephemeral. Leave out either the id or --ephemeral.")
    from agentctl.cli.conversation import Conversation

    raise typer.Exit(
        with_environment(given, lambda host: Conversation(host, session, given, quiet).go(), to_start=not session)
    )

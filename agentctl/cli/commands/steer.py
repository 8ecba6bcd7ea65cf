"""`steer` and `cancel`."""

from typing import Annotated

import typer

from agentctl.cli.context import Given, SessionId, with_environment, with_store_options
from agentctl.terminal.console import tell
from agentctl_shell.sessions import control


@with_store_options
def steer(
    session: SessionId, message: Annotated[str, typer.Argument(metavar="MESSAGE", show_default=False)], *, given: Given
) -> None:
    """Give a session a message, which the model sees at its next turn."""
    if not with_environment(given, lambda host: control.steer(host, session, message)):
        tell(f"Nothing is running {session}, so the message waits. To go on: agentctl resume {session}")


@with_store_options
def cancel(session: SessionId, *, given: Given) -> None:
    """Stop a session and its commands. It can be resumed."""
    if (status := with_environment(given, lambda host: control.cancel(host, session))) != "cancelled":
        tell(f"Session {session} had ended already: {status}.")

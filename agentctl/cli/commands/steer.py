"""`agentctl steer`."""

from typing import Annotated

import typer

from agentctl.cli.context import Given, SessionId, with_sessions, with_store_options
from agentctl.cli.message import text_of
from agentctl_shell.errors import Hint, Notice
from agentctl_shell.sessions.service import Sessions


@with_store_options
def steer(
    session: SessionId,
    message: Annotated[str, typer.Argument(metavar="MESSAGE", help="- is stdin.", show_default=False)],
    *,
    given: Given,
) -> None:
    """Give a session a message, which the model sees at its next turn."""
    text = text_of(message)

    async def leave_message(sessions: Sessions) -> None:
        await sessions.steer(session, text)
        if not await sessions.is_live(session):
            hint = Hint("To go on", "resume", session)
            sessions.environment.notify(Notice(f"Nothing is running {session}, so the message waits.", hint))

    with_sessions(given, leave_message)

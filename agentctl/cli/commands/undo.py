"""`agentctl undo`."""

import shlex
from typing import Annotated

import typer

from agentctl.cli.context import Given, SessionId, with_sessions, with_store_options
from agentctl.terminal.console import tell
from agentctl.views.text.phrases import counted
from agentctl_shell.sessions.service import Sessions

UNCOVERED = "Ignored files, commits, nested repositories and all that lies outside the workspace stay as they are."


@with_store_options
def undo(
    session: SessionId,
    *,
    force: Annotated[bool, typer.Option("--force", help="Also over later work, which is kept as a patch.")] = False,
    given: Given,
) -> None:
    """Take back what a session changed in its workspace."""
    with_sessions(given, lambda sessions: take_back(sessions, session, force))


async def take_back(sessions: Sessions, session: str, force: bool) -> None:
    done = await sessions.undo(session, force=force)
    if not done.way_back:
        return tell(f"Nothing is left to undo. {UNCOVERED}")
    tell(f"Put {counted(done.count, 'file')} back. {UNCOVERED}")
    tell(f"To reverse this: {shlex.join(['git', '-C', str(done.root), 'apply', str(done.way_back)])}")

"""`agentctl diff`."""

import os
from typing import Annotated

import typer

from agentctl.cli.context import Given, SessionId, with_sessions, with_store_options
from agentctl.terminal.console import put, tell
from agentctl.views.text.escape import printable
from agentctl_shell.errors import AgentctlError
from agentctl_shell.sessions.service import Sessions


@with_store_options
def diff(
    session: SessionId,
    *,
    stat: Annotated[bool, typer.Option("--stat", help="Only the files, and how much each changed.")] = False,
    given: Given,
) -> None:
    """Print what a session changed in its workspace, as a patch for `git apply`."""
    with_sessions(given, lambda sessions: print_diff(sessions, session, stat))


async def print_diff(sessions: Sessions, session: str, stat: bool) -> None:
    found = await sessions.diff(session, "stat" if stat else "patch")
    put(printable(found.patch.decode(errors="replace")) if os.isatty(1) else found.patch)
    if found.doubt:
        tell(found.doubt)
    if found.gaps:
        raise AgentctlError(f"This may not be all that {session} changed. {' '.join(found.gaps)}")
    if not found.patch:
        tell(f"{session} changed no file that the snapshots cover.")

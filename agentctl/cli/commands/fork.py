"""`agentctl fork`."""

from pathlib import Path
from typing import Annotated

import typer

from agentctl.cli.context import Given, SessionId, has_run_options, with_sessions
from agentctl.cli.foreground import CoalesceMs, Foreground, JsonFlag, QuietFlag, RecordFile, Style
from agentctl.cli.message import later_message
from agentctl.cli.options import with_run_options
from agentctl.terminal.console import put, tell
from agentctl_shell.errors import UsageError
from agentctl_shell.sessions.request import ResumeRequest, session_id
from agentctl_shell.sessions.service import Sessions


@with_run_options(without=("ephemeral",))
def fork(
    parent: SessionId,
    message: Annotated[
        str | None, typer.Argument(metavar="[MESSAGE]", help="What to say at that point; - is stdin.")
    ] = None,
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
    if not resume and (message is not None or record or has_run_options(given)):
        raise UsageError("--no-resume takes no message and no options of a run. Give them to `agentctl resume`.")
    named = session_id(session)
    request = ResumeRequest(named, later_message(message), options=given, record=Path(record) if record else None)

    async def fork_and_go_on(sessions: Sessions) -> int:
        await sessions.fork(parent, at, named, then=request if resume else None)
        if not resume:
            put(f"{named}\n")
            return 0
        if not quiet:
            tell(f"Forked {parent} as {named}.")
        return await Foreground(sessions, request, Style(json, coalesce, quiet)).show()

    raise typer.Exit(with_sessions(given, fork_and_go_on))

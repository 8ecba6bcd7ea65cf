"""`agentctl resume`."""

from pathlib import Path
from typing import Annotated

import typer

from agentctl.cli.context import Given, rendered, with_sessions
from agentctl.cli.foreground import CoalesceMs, Foreground, JsonFlag, QuietFlag, RecordFile, Style
from agentctl.cli.message import Files, Images, later_message
from agentctl.cli.options import with_run_options
from agentctl_shell.errors import Hint, Notice, UsageError
from agentctl_shell.sessions.request import ResumeRequest
from agentctl_shell.sessions.service import Sessions


@with_run_options(without=("ephemeral",))
def resume(
    session: Annotated[str | None, typer.Argument(metavar="ID", help="The session; leave it out with --last.")] = None,
    message: Annotated[
        str | None, typer.Argument(metavar="[MESSAGE]", help="Starts the next exchange; - is stdin.")
    ] = None,
    *,
    last: Annotated[bool, typer.Option("--last", help="The newest session of this workspace.")] = False,
    here: Annotated[bool, typer.Option("--here", help="Run a submitted session in this process.")] = False,
    json: JsonFlag = False,
    coalesce: CoalesceMs = 0,
    quiet: QuietFlag = False,
    record: RecordFile = None,
    image: Images = None,
    file: Files = None,
    given: Given,
) -> None:
    """Continue a session."""
    if last and message is None:
        session, message = None, session
    if last == (session is not None):
        raise UsageError(
            rendered(Notice("Give either a session's id or --last.", Hint("To list them", "sessions")), given)
        )
    said = later_message(message, image, file)

    async def go_on(sessions: Sessions) -> int:
        named = session if session is not None else await sessions.newest(given.get("workspace"))
        request = ResumeRequest(named, said, options=given, record=Path(record) if record else None)
        return await Foreground(sessions, request, Style(json, coalesce, quiet), here=here).show()

    raise typer.Exit(with_sessions(given, go_on))

"""`agentctl resume`."""

from pathlib import Path
from typing import Annotated

import typer

from agentctl.cli.context import Given, SessionId, with_sessions
from agentctl.cli.foreground import CoalesceMs, Foreground, JsonFlag, QuietFlag, RecordFile, Style
from agentctl.cli.message import Files, Images, later_message
from agentctl.cli.options import with_run_options
from agentctl_shell.sessions.request import ResumeRequest


@with_run_options(without=("ephemeral",))
def resume(
    session: SessionId,
    message: Annotated[
        str | None, typer.Argument(metavar="[MESSAGE]", help="Starts the next exchange; - is stdin.")
    ] = None,
    *,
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
    path = Path(record) if record else None
    request = ResumeRequest(session, later_message(message, image, file), options=given, record=path)
    style = Style(json, coalesce, quiet)
    raise typer.Exit(with_sessions(given, lambda sessions: Foreground(sessions, request, style, here=here).show()))

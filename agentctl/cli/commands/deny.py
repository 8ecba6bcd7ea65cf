"""`agentctl deny`."""

from pathlib import Path
from typing import Annotated

import typer

from agentctl.cli.context import Given, SessionId
from agentctl.cli.decision import ByName, CallIds, GoOnFlag, carry_out
from agentctl.cli.foreground import CoalesceMs, JsonFlag, QuietFlag, RecordFile, Style
from agentctl.cli.options import with_run_options
from agentctl_shell.sessions.request import DecideRequest


@with_run_options(without=("ephemeral",))
def deny(
    session: SessionId,
    calls: CallIds = None,
    *,
    every: Annotated[bool, typer.Option("--all", help="Every waiting call.")] = False,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why; the model is told.")] = "",
    by: ByName = None,
    resume: GoOnFlag = True,
    json: JsonFlag = False,
    coalesce: CoalesceMs = 0,
    quiet: QuietFlag = False,
    record: RecordFile = None,
    given: Given,
) -> None:
    """Refuse waiting calls, and continue the session."""
    path = Path(record) if record else None
    request = DecideRequest(session, False, calls or (), every, reason, options=given, record=path)
    carry_out(request, by, Style(json, coalesce, quiet) if resume else None)

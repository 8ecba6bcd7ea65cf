"""`agentctl approve`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from agentctl.cli.context import Given, SessionId, has_run_options, with_sessions
from agentctl.cli.foreground import CoalesceMs, Foreground, JsonFlag, QuietFlag, RecordFile, Style
from agentctl.cli.options import with_run_options
from agentctl.terminal.console import tell
from agentctl_shell.errors import Hint, Notice, SessionBusy, UsageError
from agentctl_shell.sessions.request import DecideRequest, ResumeRequest
from agentctl_shell.sessions.service import Sessions


def decision_command(approved: bool, summary: str) -> Callable[..., None]:
    def decide(
        session: SessionId,
        calls: Annotated[
            list[str] | None, typer.Argument(metavar="[CALL_ID]...", help="Needless if only one call waits.")
        ] = None,
        *,
        every: Annotated[
            bool, typer.Option("--all", help="Every waiting call. It never approves one whose outcome is unknown.")
        ] = False,
        reason: Annotated[
            str, typer.Option(metavar="TEXT", help="For the record; with a denial, the model is told.")
        ] = "",
        resume: Annotated[
            bool, typer.Option("--resume/--no-resume", help="Go on, or only record the decision.")
        ] = True,
        json: JsonFlag = False,
        coalesce: CoalesceMs = 0,
        quiet: QuietFlag = False,
        record: RecordFile = None,
        given: Given,
    ) -> None:
        if not resume and (record or has_run_options(given)):
            raise UsageError("--no-resume takes no options of a run. Give them to `agentctl resume`.")
        path = Path(record) if record else None
        request = DecideRequest(session, approved, calls or (), every, reason, options=given, record=path)
        style = Style(json, coalesce, quiet) if resume else None
        raise typer.Exit(with_sessions(given, lambda sessions: _decide(sessions, request, style)))

    decide.__doc__ = summary
    return with_run_options(without=("ephemeral",))(decide)


async def _decide(sessions: Sessions, request: DecideRequest, style: Style | None) -> int:
    """Without a style, only record."""
    session = request.session
    if style:
        try:
            return await Foreground(sessions, request, style).show()
        except SessionBusy:
            if request.record or has_run_options(request.options):
                raise  # The holder would go on without them, and one may be a rule.
    if await sessions.decide(request):
        tell(f"The decision went to the process that is running {session}.")
    elif style:
        return await Foreground(sessions, ResumeRequest(session, options=request.options), style).show()
    else:
        sessions.environment.notify(Notice("Recorded.", Hint("To go on", "resume", session)))
    return 0


approve = decision_command(True, "Let waiting calls run, and continue the session.")

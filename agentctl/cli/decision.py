"""What `approve`, `deny` and `answer` share: the decision goes to whoever runs the session, or else it is run here."""

from typing import Annotated, NoReturn

import typer
from attrs import evolve

from agentctl.cli.context import has_run_options, with_sessions
from agentctl.cli.foreground import Foreground, Style
from agentctl.terminal.console import tell
from agentctl_shell.errors import Hint, Notice, SessionBusy, UsageError
from agentctl_shell.sessions.request import DecideRequest, ResumeRequest, os_user
from agentctl_shell.sessions.service import Sessions

MAX_NAME_CHARS = 200

CallIds = Annotated[list[str] | None, typer.Argument(metavar="[CALL_ID]...", help="Needless if only one call waits.")]
ByName = Annotated[str | None, typer.Option(metavar="NAME", help="Who decides, for the record. Default: the OS user.")]
GoOnFlag = Annotated[bool, typer.Option("--resume/--no-resume", help="Go on, or only record the decision.")]


def carry_out(request: DecideRequest, by: str | None, style: Style | None) -> NoReturn:
    """Without a style, the decision is only recorded."""
    if not style and (request.record or has_run_options(request.options)):
        raise UsageError("--no-resume takes no options of a run. Give them to `agentctl resume`.")
    if by is not None and not (by.isprintable() and 0 < len(by.strip()) <= MAX_NAME_CHARS):
        raise UsageError(f"--by takes a name of 1 to {MAX_NAME_CHARS} printable characters. Without it, it is you.")
    signed = evolve(request, by=by.strip() if by else os_user())
    raise typer.Exit(with_sessions(request.options, lambda sessions: _decide(sessions, signed, style)))


async def _decide(sessions: Sessions, request: DecideRequest, style: Style | None) -> int:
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

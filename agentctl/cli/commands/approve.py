"""`agentctl approve`."""

from pathlib import Path
from typing import Annotated

import typer

from agentctl.cli.context import Given, SessionId
from agentctl.cli.decision import ByName, CallIds, GoOnFlag, carry_out
from agentctl.cli.foreground import CoalesceMs, JsonFlag, QuietFlag, RecordFile, Style
from agentctl.cli.message import text_of
from agentctl.cli.options import with_run_options
from agentctl_core.util.json import Json, loads
from agentctl_shell.errors import UsageError
from agentctl_shell.sessions.request import DecideRequest

_REMEDY = """Give all of the call's arguments as one object, such as '{"command": "make test"}'."""


@with_run_options(without=("ephemeral",))
def approve(
    session: SessionId,
    calls: CallIds = None,
    *,
    every: Annotated[
        bool, typer.Option("--all", help="Every waiting call, but no question and none whose outcome is unknown.")
    ] = False,
    input: Annotated[
        str | None, typer.Option(metavar="JSON", help="Run the call with these arguments instead; - is stdin.")
    ] = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="For the record.")] = "",
    by: ByName = None,
    resume: GoOnFlag = True,
    json: JsonFlag = False,
    coalesce: CoalesceMs = 0,
    quiet: QuietFlag = False,
    record: RecordFile = None,
    given: Given,
) -> None:
    """Let waiting calls run, and continue the session."""
    path, corrected = Path(record) if record else None, None if input is None else _arguments(input)
    request = DecideRequest(session, True, calls or (), every, reason, input=corrected, options=given, record=path)
    carry_out(request, by, Style(json, coalesce, quiet) if resume else None)


def _arguments(text: str) -> Json:
    try:
        arguments = loads(text_of(text) if text == "-" else text)
    except ValueError as error:
        raise UsageError(f"--input is not JSON ({error}). {_REMEDY}") from None
    if not isinstance(arguments, dict):
        raise UsageError(f"--input is not a JSON object. {_REMEDY}")
    return arguments

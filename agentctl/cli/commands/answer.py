"""`agentctl answer`."""

from pathlib import Path
from typing import Annotated

import typer

from agentctl.cli.context import Given, SessionId
from agentctl.cli.decision import ByName, GoOnFlag, carry_out
from agentctl.cli.foreground import CoalesceMs, JsonFlag, QuietFlag, RecordFile, Style
from agentctl.cli.message import text_of
from agentctl.cli.options import with_run_options
from agentctl_shell.sessions.request import DecideRequest


@with_run_options(without=("ephemeral",))
def answer(
    session: SessionId,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The answer; - is stdin.", show_default=False)],
    *,
    call: Annotated[
        str | None, typer.Option(metavar="CALL_ID", help="The question. Needless if only one waits.")
    ] = None,
    by: ByName = None,
    resume: GoOnFlag = True,
    json: JsonFlag = False,
    coalesce: CoalesceMs = 0,
    quiet: QuietFlag = False,
    record: RecordFile = None,
    given: Given,
) -> None:
    """Answer the model's question, and continue the session."""
    said, calls = text_of(text) if text == "-" else text, () if call is None else (call,)
    request = DecideRequest(session, True, calls, answer=said, options=given, record=Path(record) if record else None)
    carry_out(request, by, Style(json, coalesce, quiet) if resume else None)

"""`agentctl run`."""

from pathlib import Path

import typer

from agentctl.cli.context import Given, with_sessions
from agentctl.cli.foreground import CoalesceMs, Foreground, JsonFlag, QuietFlag, RecordFile, Style
from agentctl.cli.message import Files, Images, NewId, PromptArgument, StdinFlag, first_message
from agentctl.cli.options import with_run_options
from agentctl_shell.sessions.request import StartRequest, session_id


@with_run_options(without=("reset_rules",))
def run(
    prompt: PromptArgument = None,
    *,
    json: JsonFlag = False,
    coalesce: CoalesceMs = 0,
    quiet: QuietFlag = False,
    session: NewId = None,
    record: RecordFile = None,
    image: Images = None,
    file: Files = None,
    stdin: StdinFlag = None,
    given: Given,
) -> None:
    """Run an agent until it ends or pauses."""
    request = StartRequest(
        session_id(session),
        first_message(prompt, stdin, image, file),
        options=given,
        record=Path(record) if record else None,
    )
    style = Style(json, coalesce, quiet)
    raise typer.Exit(with_sessions(given, lambda sessions: Foreground(sessions, request, style).show(), to_start=True))

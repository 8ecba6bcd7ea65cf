"""`agentctl run`."""

from pathlib import Path

import typer

from agentctl.cli.context import Given, with_sessions
from agentctl.cli.deadline import backstop
from agentctl.cli.foreground import CoalesceMs, Foreground, JsonFlag, QuietFlag, RecordFile, Style
from agentctl.cli.message import Files, Images, NewId, PromptArgument, StdinFlag, first_message
from agentctl.cli.options import with_run_options
from agentctl_shell.clock import now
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
    named, asked_at = session_id(session), now()
    with backstop(given.get("deadline"), lambda: "while the run was waiting for its input. Nothing has run"):
        message = first_message(prompt, stdin, image, file)
    request = StartRequest(named, message, options=given, record=Path(record) if record else None)
    style = Style(json, coalesce, quiet)
    raise typer.Exit(
        with_sessions(
            given, lambda sessions: Foreground(sessions, request, style, asked_at=asked_at).show(), to_start=True
        )
    )

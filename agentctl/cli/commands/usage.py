"""`agentctl usage`."""

from typing import Annotated

import typer

from agentctl.cli.commands.sessions import moment
from agentctl.cli.context import Given, with_sessions
from agentctl.cli.options import with_run_options
from agentctl.terminal.console import put, tell
from agentctl.terminal.progress_bar import progress_bar
from agentctl.views.formats import jsonl
from agentctl.views.report.usage import table


@with_run_options(only=("label", "store", "config"))
def usage(
    *,
    by: Annotated[str, typer.Option(metavar="GROUP", help="What to add up by: model, day or label:KEY.")] = "model",
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Only the replies since: an age such as 7d, or a date.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
    given: Given,
) -> None:
    """Add up the tokens and cost of the stored sessions."""
    earliest = moment(since) if since else 0
    with progress_bar() as progress:
        rows, total = with_sessions(given, lambda sessions: sessions.usage(given, by, earliest, progress))
    if json:
        put(jsonl.encode(rows))
    elif rows:
        put(table(by.rpartition(":")[2], rows, total))
    else:
        tell("No usage found.")

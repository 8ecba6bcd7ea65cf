"""`agentctl sessions`."""

import os
from typing import Annotated

import typer

from agentctl.cli.commands.gc import STATUSES, age_in_ms, named_statuses
from agentctl.cli.context import Given, with_sessions, working_folder
from agentctl.cli.options import with_run_options
from agentctl.terminal.console import put, tell
from agentctl.terminal.tty import size_of
from agentctl.views.formats import jsonl
from agentctl.views.report.sessions import as_json, table
from agentctl_core.util.json import Json
from agentctl_shell.clock import now
from agentctl_shell.errors import UsageError
from agentctl_shell.sessions.catalog import has_labels
from agentctl_shell.sessions.service import Sessions

ROWS_ON_A_TERMINAL = 30


@with_run_options(only=("label", "store", "config"))
def sessions(
    *,
    status: Annotated[
        list[str] | None, typer.Option("--status", metavar="A,B", help=f"Only these: {', '.join(STATUSES)}.")
    ] = None,
    model: Annotated[str, typer.Option("--model", "-m", metavar="TEXT", help="Only models whose name has this.")] = "",
    here: Annotated[bool, typer.Option("--here", help="Only those whose workspace is this folder.")] = False,
    workspace: Annotated[
        str | None, typer.Option("--workspace", "-C", metavar="DIR", help="Only those of that workspace.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Only those changed since: an age such as 12h, or a date.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=0, help=f"The newest N; 0 is all. Default: all, {ROWS_ON_A_TERMINAL} on a terminal."
        ),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
    given: Given,
) -> None:
    """List sessions, newest first."""
    statuses, earliest = named_statuses(status or []), moment(since) if since else 0
    folder = os.path.realpath(working_folder() / os.path.expanduser(workspace or ".")) if here or workspace else None

    def is_wanted(summary: Json) -> bool:
        is_kind = summary["status"] in (statuses or STATUSES) and model.lower() in summary["model"].lower()
        is_placed = summary["updated"] >= earliest and folder in (None, summary["workspace"])
        return is_kind and is_placed and has_labels(summary, given.get("label", ()))

    found = list(filter(is_wanted, with_sessions(given, Sessions.summaries)))
    if json:
        put(jsonl.encode([as_json(summary) for summary in found[: limit or None]]))
    elif not found:
        tell("No sessions found.")
    elif os.isatty(1):
        _show_on_terminal(found, ROWS_ON_A_TERMINAL if limit is None else limit)
    else:
        put(table(found[: limit or None], now()))


def _show_on_terminal(found: list[Json], limit: int) -> None:
    colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    put(table(found[: limit or None], now(), columns=size_of(1)[0], colour=colour))
    if 0 < limit < len(found):
        tell(f"{len(found) - limit:,} more. --limit 0 lists all.")


def moment(since: str) -> int:
    from datetime import datetime

    try:
        return int(datetime.fromisoformat(since).timestamp() * 1000)
    except (ValueError, OverflowError):
        pass
    try:
        return now() - age_in_ms(since)
    except UsageError:
        raise UsageError(f"--since takes an age such as 12h or a date such as 2026-03-31, not {since!r}.") from None

"""`agentctl gc`."""

import re
import sys
from typing import Annotated

import typer

from agentctl.cli.context import Given, with_sessions
from agentctl.cli.options import with_run_options
from agentctl.terminal.console import put, tell
from agentctl.views.text.phrases import counted
from agentctl_core.decide.runs import EXIT_CODES
from agentctl_shell.clock import now
from agentctl_shell.errors import UsageError
from agentctl_shell.sessions.service import Sessions

STATUSES = (*EXIT_CODES, "queued", "running", "interrupted", "damaged")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def age_in_ms(age: str) -> int:
    if age == "0":
        return 0
    if not (found := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", age.strip())):
        raise UsageError(f"{age!r} is not an age. Give a number and a unit (s, m, h, d or w), such as 30d.")
    return int(float(found[1]) * _UNIT_SECONDS[found[2]] * 1000)


def named_statuses(given: list[str]) -> set[str]:
    named = {name.strip() for each in given for name in each.split(",")}
    if unknown := sorted(named.difference(STATUSES)):
        raise UsageError(f"{unknown[0]!r} is not a status. These are: {', '.join(STATUSES)}.")
    return named


@with_run_options(only=("label", "store", "config"))
def gc(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Only these, however new.")] = None,
    *,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Since a session last changed, such as 12h. Default: 30d.")
    ] = None,
    status: Annotated[
        list[str] | None, typer.Option("--status", metavar="A,B", help="Only those with these statuses.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be removed.")] = False,
    include_paused: Annotated[bool, typer.Option("--include-paused", help="Also those that await a decision.")] = False,
    given: Given,
) -> None:
    """Remove old sessions, and print their ids. A session that is running is never removed."""
    is_any_age = ids and older_than is None
    before = sys.maxsize if is_any_age else now() - age_in_ms("30d" if older_than is None else older_than)
    which = {"sessions": ids or (), "statuses": named_statuses(status or []), "paused": include_paused}

    async def remove(sessions: Sessions) -> None:
        count = 0
        async for summary in sessions.gc(before, dry_run=dry_run, labels=given.get("label", ()), **which):
            put(f"{summary['session']}\n")
            count += 1
        tell(f"{'Would remove' if dry_run else 'Removed'} {counted(count, 'session')}.")

    with_sessions(given, remove)

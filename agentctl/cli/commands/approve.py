"""`approve` and `deny`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from attrs import evolve

from agentctl.cli.context import Given, SessionId, with_environment
from agentctl.cli.foreground import CoalesceMs, JsonFlag, QuietFlag, RecordFile, Style, present
from agentctl.cli.options import with_run_options
from agentctl.terminal.console import tell
from agentctl_shell.environment import Environment
from agentctl_shell.errors import SessionBusy, UsageError
from agentctl_shell.sessions.control import record_ruling
from agentctl_shell.sessions.request import Order, Ruling


def _run_options(given: Given) -> set[str]:
    """Those beyond what it takes to find the session."""
    return given.keys() - {"store", "config"}


def _command(approved: bool, summary: str) -> Callable[..., None]:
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
        if not resume and (record or _run_options(given)):
            raise UsageError("--no-resume takes no options of a run. Give them to `agentctl resume`.")
        ruling = Ruling(approved, calls or (), every, reason)
        order = Order(session, given, ruling=ruling, record=Path(record) if record else None)
        style = Style(json, coalesce, quiet) if resume else None
        raise typer.Exit(with_environment(given, lambda environment: _decide(environment, order, ruling, style)))

    decide.__doc__ = summary
    return with_run_options(without=("ephemeral",))(decide)


async def _decide(environment: Environment, order: Order, ruling: Ruling, style: Style | None) -> int:
    """Without a style, only record."""
    if style:
        try:
            return await present(environment, order, style)
        except SessionBusy:
            if order.record or _run_options(order.given):
                raise  # the holder would go on without them, and one may be a rule
    if await record_ruling(environment, order.session, ruling) == "delivered":
        tell(f"The decision went to the process that is running {order.session}.")
    elif style:
        return await present(environment, evolve(order, ruling=None), style)
    else:
        tell(f"Recorded. To go on: agentctl resume {order.session}")
    return 0


approve = _command(True, "Let waiting calls run, and continue the session.")
deny = _command(False, "Refuse waiting calls, and continue the session.")

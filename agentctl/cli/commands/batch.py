"""`agentctl batch`."""

import asyncio
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager, nullcontext, suppress
from typing import Annotated

import typer
from attrs import asdict

from agentctl.batch import progress
from agentctl.batch.items import Items, checked_items, labelled
from agentctl.batch.pool import DEFAULT_JOBS, MAX_JOBS, Plan, Pool, Tally, Watcher
from agentctl.cli.commands.worker import DEFAULT_QUEUE, TaskQueue, Temporal, route_to
from agentctl.cli.context import Given, rendered, with_sessions
from agentctl.cli.foreground import LAST_WORDS_S, QuietFlag, on_signals
from agentctl.cli.message import NewId
from agentctl.cli.options import with_run_options
from agentctl.terminal.console import CLOSED_PIPE, divert_prints, tell
from agentctl.terminal.display import can_redraw
from agentctl.terminal.stdout import Outlet
from agentctl.terminal.tty import size_of
from agentctl.views.text import phrases
from agentctl.views.text.escape import loggable
from agentctl_core.decide.runs import EXIT_CODES, SIGNAL_EXIT_CODES
from agentctl_core.inputs import CancelCause
from agentctl_core.util.json import dumps
from agentctl_shell.config.options import OPTIONS
from agentctl_shell.errors import AgentctlError, UsageError
from agentctl_shell.sessions.request import session_id
from agentctl_shell.sessions.service import Sessions
from agentctl_shell.sessions.submissions import Route

REDRAW_S = 0.2
PROVIDER_WAIT_S = 3600

Jobs = Annotated[int, typer.Option("--jobs", "-j", metavar="N", min=1, max=MAX_JOBS, help="The most items at once.")]


@with_run_options(without=("reset_rules", "one_turn"))
def batch(
    file: Annotated[str, typer.Argument(metavar="FILE", help="JSONL, CSV, or .txt with an item a line; - is stdin.")],
    template: Annotated[str, typer.Argument(metavar="TEMPLATE", help="The prompt, with {{FIELD}} for a value.")],
    *,
    session: NewId = None,
    key: Annotated[
        str | None, typer.Option(metavar="FIELD", help="Name each item's session by this field, not by its number.")
    ] = None,
    jobs: Jobs = DEFAULT_JOBS,
    total_cost: Annotated[
        str | None, typer.Option(metavar="USD", help="Start no item once all together have cost this much.")
    ] = None,
    temporal: Temporal = None,
    task_queue: TaskQueue = DEFAULT_QUEUE,
    quiet: QuietFlag = False,
    given: Given,
) -> None:
    """Run a prompt for each item of a file, and print a JSON line for each. Repeat it to finish what is left."""
    id, total = (
        session_id(session),
        None if total_cost is None else OPTIONS["max_cost"].parse(total_cost, "--total-cost"),
    )
    plan = Plan(labelled(given, {"batch": id}), jobs, total, not key, workers_at(temporal, task_queue, given))
    with checked_items(file, template, id, key) as items:
        if session is None and not quiet:
            tell(f"This is the batch {id}. To finish it later, repeat the command with --id {id}")
        code = with_sessions(given, lambda sessions: _run(sessions, items, plan, given, quiet), to_start=True)
    raise typer.Exit(code)


def workers_at(temporal: str | None, task_queue: str, given: Given) -> tuple[Route, float] | None:
    if temporal and given.get("ephemeral"):
        raise UsageError("Workers can't reach an ephemeral store. Leave out --ephemeral or --temporal.")
    return (route_to(temporal, task_queue), PROVIDER_WAIT_S) if temporal else None


class Interrupt:
    """The first signal, or the loss of stdout's reader, cancels the work. A second Ctrl-C leaves at once."""

    def __init__(self, cancel: Callable[[CancelCause], None]) -> None:
        self.exit_code, self._cancel, self._signalled = 0, cancel, asyncio.Event()
        self.stdout = Outlet(1, lambda: self._stop("sigpipe"))
        on_signals(self._stop)

    def _stop(self, cause: CancelCause) -> None:
        if cause == "sigint":
            signal.signal(signal.SIGINT, lambda *_: os._exit(EXIT_CODES["cancelled"]))
        self.exit_code = self.exit_code or SIGNAL_EXIT_CODES.get(cause, EXIT_CODES["cancelled"])
        self._signalled.set()
        self._cancel(cause)

    @contextmanager
    def own_stdout(self) -> Iterator[None]:
        """What a Python tool or its child process prints must not mix with the results."""
        divert_prints()
        with nullcontext() if self.stdout.is_terminal else self.stdout.exclusive(2):
            yield

    async def drain(self) -> None:
        """Wait for the reader for as long as it takes, but not long after a signal. Raises if the output was lost."""
        draining, signalled = asyncio.create_task(self.stdout.drain()), asyncio.create_task(self._signalled.wait())
        await asyncio.wait((draining, signalled), return_when=asyncio.FIRST_COMPLETED)
        signalled.cancel()
        with suppress(TimeoutError):
            await asyncio.wait_for(draining, LAST_WORDS_S)
        if (error := self.stdout.error) and not isinstance(error, ConnectionError):
            raise AgentctlError(f"Can't write to stdout: {error.strerror}. The results are stored.")


class Bar:
    """The progress bar on stderr, if that is a terminal. Whatever else is printed there takes it down first."""

    def __init__(self, total: int, given: Given, quiet: bool) -> None:
        self.tally, self._total, self._given, self._started = Tally(), total, given, time.monotonic()
        self._is_drawn = False
        self._timer = (
            None if quiet or not can_redraw(2, os.environ) else asyncio.get_running_loop().call_soon(self._draw)
        )

    def _draw(self) -> None:
        line = progress.bar(self.tally, self._total, time.monotonic() - self._started, size_of(2)[0])
        self._write(f"\r{line}\x1b[K")
        self._is_drawn, self._timer = True, asyncio.get_running_loop().call_later(REDRAW_S, self._draw)

    def _write(self, text: str) -> None:
        with suppress(OSError):
            os.write(2, text.encode())

    def clear(self) -> None:
        if self._is_drawn:
            self._is_drawn = False
            self._write("\r\x1b[K")

    def tell(self, line: str) -> None:
        self.clear()
        tell(loggable(rendered(line, self._given)))

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self.clear()


async def _run(sessions: Sessions, items: Items, plan: Plan, given: Given, quiet: bool) -> int:
    bar, summary = Bar(len(items), given, quiet), progress.Summary()
    pool = Pool(sessions, plan, Watcher(bar.tell, tally=bar.tally))
    interrupt = Interrupt(pool.cancel)
    with interrupt.own_stdout():
        try:
            async with aclosing(pool.results(items)) as results:
                async for ended in results:
                    summary.add(ended)
                    if interrupt.stdout.is_terminal:
                        bar.clear()
                    if interrupt.stdout.write(dumps(asdict(ended, recurse=False)) + b"\n"):
                        await interrupt.drain()
        finally:
            bar.close()
            await interrupt.drain()
    is_whole = bar.tally.statuses["completed"] == len(items)
    if interrupt.exit_code != CLOSED_PIPE:
        for line in _closing(bar.tally, len(items)) * (not quiet or not is_whole) + summary.lines(pool.stop):
            bar.tell(line)
        if not is_whole and sessions.environment.store.durable:
            for line in summary.ways_on(pool.stop):
                bar.tell(line)
    return (
        0
        if is_whole and not interrupt.stdout.error and not interrupt.exit_code
        else interrupt.exit_code or summary.exit_code
    )


def _closing(tally: Tally, total: int) -> list[str]:
    stored = f" {tally.stored:,} had a stored result, and did not run again." if tally.stored else ""
    return [f"{phrases.counted(total, 'item')}{': ' * bool(tally.statuses)}{progress.counts(tally)}.{stored}"]

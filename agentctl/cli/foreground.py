"""Runs an order in the foreground: signals cancel it, events or the answer go to stdout, the rest to stderr."""

import asyncio
import errno
import os
import shlex
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Annotated, Any

import typer
from attrs import evolve

from agentctl.terminal.console import CLOSED_PIPE, divert_prints
from agentctl.terminal.display import STALLED_STDERR_S, Display
from agentctl.terminal.display import Style as Style
from agentctl.terminal.stdout import Outlet
from agentctl.views.text.next_steps import explain, resume_command
from agentctl_core.decide.runs import EXIT_CODES, SIGNAL_EXIT_CODES
from agentctl_core.inputs import CancelCause
from agentctl_core.state import State
from agentctl_core.util.json import Json
from agentctl_shell.config import Options, load_options
from agentctl_shell.environment import Environment
from agentctl_shell.errors import AgentctlError
from agentctl_shell.runtime.journal import load
from agentctl_shell.sessions.local import Driver, NeverBegan, Outcome, Run
from agentctl_shell.sessions.request import Order
from agentctl_shell.sessions.routing import driver_for
from agentctl_shell.stores.base import UnknownSession

SIGNALS: dict[signal.Signals, CancelCause] = {
    signal.SIGINT: "sigint",
    signal.SIGTERM: "sigterm",
    signal.SIGHUP: "sighup",
}
LAST_WORDS_S = 0.5  # how long a cancelled run waits for a stalled reader

JsonFlag = Annotated[bool, typer.Option("--json", help="Print events as JSON lines instead of the answer.")]
CoalesceMs = Annotated[
    int, typer.Option(metavar="MS", min=0, max=60_000, help="With --json, merge the deltas inside this window.")
]
QuietFlag = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress on stderr.")]
RecordFile = Annotated[
    str | None, typer.Option(metavar="FILE", help="Also write a fixture, with the provider's raw bytes.")
]


class Foreground:
    def __init__(self, environment: Environment, order: Order, style: Style, driver: Driver = Run) -> None:
        self._environment, self._order, self._style = environment, order, style
        self._signalled = asyncio.Event()
        self._diversion, environment = ExitStack(), evolve(environment, divert_stdout=self._divert_stdout)
        self._outlet = Outlet(1, lambda: self._run.cancel("sigpipe"))
        self._display = display = Display(self._outlet, style, environment.env)
        self._run = driver(
            evolve(environment, notify=display.tell, reviewer=environment.reviewer or display.reviewer()),
            order,
            display,
        )
        self.outcome: Outcome | None = None

    async def go(self) -> int:
        """Returns the exit code."""
        on_signals(self._on_signal)
        try:
            await self._open_display()
            outcome = self.outcome = await self._run.go()
            self._report(outcome)
        except NeverBegan as cancelled:
            return SIGNAL_EXIT_CODES.get(cancelled.cause, EXIT_CODES["cancelled"])
        finally:
            self._display.close()
            self._diversion.close()
            is_drained = await self._drain()
            await self._display.drain_stderr(LAST_WORDS_S if self._signalled.is_set() else STALLED_STDERR_S)
        return self._exit_code(outcome.finished, is_drained)

    async def _open_display(self) -> None:
        environment, order = self._environment, self._order
        state, is_structured = State(), "output_schema" in order.given
        is_drawn = not self._style.json and (os.isatty(1) or (os.isatty(2) and not self._style.quiet))
        if is_drawn:  # only a terminal's view needs the session's past
            with suppress(AgentctlError):  # the run will report it
                state = await _stored_state(environment, order.session)
                is_structured = _options(environment, order, state).output_schema is not None
        self._display.open(structured=is_structured, with_prompt=order.message is None)
        self._display.recall({call.id: call.input for agent in state.agents.values() for call in agent.calls})

    def _divert_stdout(self) -> None:
        """What a Python tool or its child process prints must not mix with the events or the answer."""
        divert_prints()
        if sys.stderr and not self._outlet.is_terminal:
            self._diversion.enter_context(self._outlet.exclusive(2))

    def _on_signal(self, cause: CancelCause) -> None:
        if cause == "sigint":  # the second one leaves at once, even if the loop is stuck
            signal.signal(signal.SIGINT, self._leave_at_once)
        self._signalled.set()
        self._run.cancel(cause)

    def _leave_at_once(self, *_: object) -> None:
        self._display.restore_terminal()
        os._exit(EXIT_CODES["cancelled"])

    def _report(self, outcome: Outcome) -> None:
        finished, text = outcome.finished, outcome.finished["text"]
        is_completed, options = finished["status"] == "completed", store_option(self._order.given)
        resumable = self._environment.store.durable and not self._style.chat
        if is_completed and resumable:
            self._display.hint(f"To go on: {resume_command(finished['session'], options)} MESSAGE")
        if is_completed or (finished["status"] == "limit" and text and outcome.state.settings.output_schema is None):
            self._display.answer(text)
        is_announced = not (self._style.json or self._style.quiet)
        if lines := explain(finished, outcome.state, options=options, resumable=resumable, announced=is_announced):
            self._display.tell("\n".join(lines))

    async def _drain(self) -> bool:
        draining, signalled = asyncio.create_task(self._outlet.drain()), asyncio.create_task(self._signalled.wait())
        await asyncio.wait((draining, signalled), return_when=asyncio.FIRST_COMPLETED)
        signalled.cancel()
        with suppress(TimeoutError):
            await asyncio.wait_for(draining, LAST_WORDS_S)
            return True
        return False

    def _exit_code(self, finished: Json, is_drained: bool) -> int:
        """Never 0 if the output was lost."""
        error, code = self._outlet.error, int(finished["exit_code"])
        if error and error.errno not in (errno.EPIPE, errno.ECONNRESET, errno.EIO):  # EIO: the terminal has hung up
            raise AgentctlError(f"Can't write to stdout: {error.strerror}. The session is {finished['session']}.")
        if code == 0 and (error or not is_drained):
            return CLOSED_PIPE if error else EXIT_CODES["cancelled"]
        return code


def on_signals(handler: Callable[[CancelCause], None]) -> None:
    for number, cause in SIGNALS.items():
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup means it
            asyncio.get_running_loop().add_signal_handler(number, handler, cause)


async def options_of(environment: Environment, order: Order) -> Options:
    """Those that the order will run with. The run itself gives the notices."""
    return _options(environment, order, await _stored_state(environment, order.session))


async def _stored_state(environment: Environment, session: str) -> State:
    with suppress(UnknownSession):
        return (await load(environment.store, session)).state
    return State()


def _options(environment: Environment, order: Order, state: State) -> Options:
    remembered = state.settings.options
    return load_options(
        order.given, env=environment.env, cwd=environment.cwd, notify=lambda _: None, remembered=remembered
    )


def store_option(given: Mapping[str, Any]) -> str:
    """What the next command needs to find the session."""
    return f"--store {shlex.quote(without_credentials(given['store']))}" if given.get("store") else ""


def without_credentials(url: str) -> str:
    scheme, separator, rest = url.partition("://")
    return scheme + separator + rest.rpartition("@")[2] if separator else url


async def present(environment: Environment, order: Order, style: Style, driver: Driver | None = None) -> int:
    return await Foreground(environment, order, style, driver or await driver_for(environment, order)).go()

"""Shows a run in the foreground: signals cancel it, events or the answer go to stdout, the rest to stderr."""

import asyncio
import errno
import os
import shlex
import signal
import sys
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer
from attrs import evolve

from agentctl.cli.context import rendered, store_options
from agentctl.cli.deadline import backstop
from agentctl.terminal.console import CLOSED_PIPE, divert_prints
from agentctl.terminal.display import Display
from agentctl.terminal.display import Style as Style
from agentctl.terminal.stdout import Outlet
from agentctl.views.text.next_steps import explain
from agentctl_core.decide.runs import EXIT_CODES, SIGNAL_EXIT_CODES
from agentctl_core.inputs import CancelCause
from agentctl_core.state import State
from agentctl_core.util.json import Json
from agentctl_shell.clock import now
from agentctl_shell.errors import AgentctlError, Hint, Notice
from agentctl_shell.sessions.handle import NeverBegan, Outcome, Run
from agentctl_shell.sessions.request import RunRequest
from agentctl_shell.sessions.service import Sessions

if TYPE_CHECKING:
    from agentctl.terminal.steers import Steering

SIGNALS: dict[signal.Signals, CancelCause] = {
    signal.SIGINT: "sigint",
    signal.SIGTERM: "sigterm",
    signal.SIGHUP: "sighup",
}
LAST_WORDS_S = 0.5  # how long a cancelled run waits for a stalled reader
SET_UP_GRACE_S = 2  # after the deadline, for a set-up to give up by itself

JsonFlag = Annotated[bool, typer.Option("--json", help="Print events as JSON lines instead of the answer.")]
CoalesceMs = Annotated[
    int, typer.Option(metavar="MS", min=0, max=60_000, help="With --json, merge the deltas inside this window.")
]
QuietFlag = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress on stderr.")]
RecordFile = Annotated[
    str | None, typer.Option(metavar="FILE", help="Also write a fixture, with the provider's raw bytes.")
]


class Foreground:
    def __init__(
        self,
        sessions: Sessions,
        request: RunRequest,
        style: Style,
        *,
        asked_at: int | None = None,
        steering: "Steering | None" = None,
        **where: Any,
    ) -> None:
        """A deadline counts from `asked_at`. `where` is passed on to `Sessions.start`."""
        self._asked_at, self._backstop = asked_at or now(), ExitStack()
        self._deadline_at: int | None = None
        self._sessions, self._request, self._style = sessions, request, style
        self._signalled, self._diversion = asyncio.Event(), ExitStack()
        self._outlet = Outlet(1, lambda: self._run.cancel("sigpipe"))
        self._display = display = Display(self._outlet, style, sessions.environment.env, steering)
        environment = evolve(
            sessions.environment,
            notify=lambda line: display.tell(rendered(line, request.options)),
            reviewer=display.reviewer(on_no_answer=lambda: self._run.cancel("shutdown")),
            divert_stdout=self._divert_stdout,
        )
        self._run: Run[Outcome] = sessions.start(
            request, display, on_load=self._open, environment=environment, asked_at=self._asked_at, **where
        )
        self.outcome: Outcome | None = None

    async def show(self) -> int:
        """Returns the exit code."""
        on_signals(self._on_signal)
        self._bound_set_up(self._request.options.get("deadline"))
        try:
            with self._backstop:
                outcome = self.outcome = await self._run.outcome()
            self._report(outcome)
        except NeverBegan as cancelled:
            return SIGNAL_EXIT_CODES.get(cancelled.cause, EXIT_CODES["cancelled"])
        finally:
            self._display.close()
            self._diversion.close()
            is_drained = await self._unless_signalled(self._outlet.drain())
            await self._unless_signalled(self._display.drain_stderr())
        return self._exit_code(outcome.finished, is_drained)

    def tell(self, line: str) -> None:
        self._display.tell(line)

    def _open(self, state: State) -> None:
        request, is_structured = self._request, "output_schema" in self._request.options
        with suppress(AgentctlError):  # The run will report it.
            options = self._sessions.options(request, state)
            is_structured = options.output_schema is not None
            self._bound_set_up(options.deadline)
        self._display.open(structured=is_structured, with_prompt=request.message is None)
        self._display.recall({call.id: call.input for agent in state.agents.values() for call in agent.calls})

    def _bound_set_up(self, deadline: float | None) -> None:
        def stuck_at() -> str:
            if self._run.has_begun_here:
                return ""
            self._display.restore_terminal()
            return "while the run was being set up, or was with workers. The same command goes on"

        self._backstop.close()
        self._deadline_at = None if deadline is None else self._asked_at + round(deadline * 1000)
        left = self._seconds_left()
        self._backstop.enter_context(backstop(None if left is None else left + SET_UP_GRACE_S, stuck_at))

    def _seconds_left(self) -> float | None:
        return None if self._deadline_at is None else max(self._deadline_at - now(), 0) / 1000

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
        is_completed, options = finished["status"] == "completed", self._request.options
        resumable = self._sessions.environment.store.durable and not self._style.chat
        if is_completed and resumable:
            self._display.hint(
                rendered(Notice("", Hint("To go on", "resume", finished["session"], "MESSAGE")), options)
            )
        if is_completed or (finished["status"] == "limit" and text and outcome.state.settings.output_schema is None):
            self._display.answer(text)
        is_announced = not (self._style.json or self._style.quiet)
        if is_completed:
            return
        finding = shlex.join(store_options(options))
        if lines := explain(finished, outcome.state, options=finding, resumable=resumable, announced=is_announced):
            self._display.tell("\n".join(lines))

    async def _unless_signalled(self, drain: Coroutine[Any, Any, None]) -> bool:
        """Wait for a reader, but not long after a signal or the deadline. Returns whether it took all."""
        draining, signalled = asyncio.create_task(drain), asyncio.create_task(self._signalled.wait())
        await asyncio.wait((draining, signalled), timeout=self._seconds_left(), return_when=asyncio.FIRST_COMPLETED)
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
            return CLOSED_PIPE if error else EXIT_CODES["cancelled" if self._signalled.is_set() else "limit"]
        return code


def on_signals(handler: Callable[[CancelCause], None]) -> None:
    for number, cause in SIGNALS.items():
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup means it
            asyncio.get_running_loop().add_signal_handler(number, handler, cause)

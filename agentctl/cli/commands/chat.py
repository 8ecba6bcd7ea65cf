"""`agentctl chat`: each message is one run of the same session."""

import asyncio
import os
from collections import deque
from typing import TYPE_CHECKING, Annotated

import typer
from attrs import evolve

from agentctl.cli.context import Given, rendered, with_sessions
from agentctl.cli.foreground import Foreground, QuietFlag, on_signals
from agentctl.cli.options import with_run_options
from agentctl.terminal.console import tell
from agentctl.terminal.display import Display, Style
from agentctl.terminal.stdout import Outlet
from agentctl_core.decide.runs import SIGNAL_EXIT_CODES
from agentctl_core.inputs import CancelCause
from agentctl_core.util.json import Json
from agentctl_shell.errors import AgentctlError, Hint, Notice, UsageError
from agentctl_shell.paths import state_dir
from agentctl_shell.sessions.request import ResumeRequest, StartRequest, UserMessage, session_id
from agentctl_shell.sessions.service import Sessions
from agentctl_shell.sessions.setup import redactor_for

if TYPE_CHECKING:
    from agentctl.terminal.editor import Editor

RECENT_MESSAGES = 3  # of the user's, with what followed them, shown when a session is continued
RECENT_EVENTS = 500


@with_run_options(without=("one_turn",))
def chat(
    session: Annotated[str | None, typer.Argument(metavar="[ID]", help="A session to continue.")] = None,
    *,
    quiet: QuietFlag = False,
    given: Given,
) -> None:
    """Talk with an agent. Ctrl-C interrupts a turn, and Ctrl-D leaves."""
    if not all(map(os.isatty, (0, 1, 2))):
        raise UsageError("`chat` needs a terminal. A script can use `agentctl run`, then `agentctl resume ID MESSAGE`.")
    if session and given.get("ephemeral"):
        raise UsageError("A stored session can't become ephemeral. Leave out either the id or --ephemeral.")
    raise typer.Exit(
        with_sessions(
            given, lambda sessions: Conversation(sessions, session, given, quiet).hold(), to_start=not session
        )
    )


class Conversation:
    def __init__(self, sessions: Sessions, session: str | None, given: Given, quiet: bool) -> None:
        self._sessions, self._style = sessions, Style(quiet=quiet, chat=True)
        self._session, self._given, self._is_new = session_id(session), given, session is None
        self._is_unfinished = False  # so that a run without a message would get further
        self._exit_code: int | None = None
        self._reading: asyncio.Task[str | None] | None = None

    async def hold(self) -> int:
        """Returns the exit code."""
        from agentctl.terminal.editor import Editor, SavedHistory

        sessions, environment = self._sessions, self._sessions.environment
        options = sessions.options(
            ResumeRequest(self._session, options=self._given), await sessions.state(self._session)
        )
        file = state_dir(environment.env) / "history.jsonl" if environment.store.durable else None
        redactor = redactor_for(environment, options)
        editor = Editor(SavedHistory(file, redactor), environment.env)
        if self._is_new:  # nobody should write a long message only to learn that a key is missing
            await sessions.check_model(options)
        elif await self._recall() in ("paused", None):
            await self._run(None)
        while self._exit_code is None and (message := await self._read(editor)) is not None:
            if message.strip() or self._is_unfinished:
                await self._run(message if message.strip() else None)
        if environment.store.durable and not self._is_new:
            environment.notify(Notice("", Hint("To go on", "chat", self._session)))
        return self._exit_code or 0

    async def _read(self, editor: "Editor") -> str | None:
        on_signals(self._on_signal)
        hint = "Enter goes on" if self._is_unfinished else "Alt-Enter adds a line"
        self._reading = asyncio.create_task(editor.read(f"{hint} · Ctrl-D leaves"))
        await asyncio.wait([self._reading])
        return None if self._reading.cancelled() else self._reading.result()

    def _on_signal(self, cause: CancelCause) -> None:
        if cause != "sigint" and self._reading:
            self._exit_code = SIGNAL_EXIT_CODES[cause]
            self._reading.cancel()

    async def _run(self, message: str | None) -> None:
        said = None if message is None else UserMessage(message)
        request = StartRequest(self._session, said) if said and self._is_new else ResumeRequest(self._session, said)
        foreground = Foreground(self._sessions, evolve(request, options=self._given), self._style)
        try:
            code = await foreground.show()
        except AgentctlError as error:
            if self._is_new:  # the options are at fault, and no message would mend that
                raise
            tell(f"agentctl: {rendered(error.notice, self._given)}")
            return
        if code in SIGNAL_EXIT_CODES.values():
            self._exit_code = code
        if foreground.outcome:
            finished = foreground.outcome.finished  # a budget that ran out stays so until the next message
            self._is_unfinished = finished["status"] != "completed" and finished["limit"] in (None, "output")
            self._given = {name: value for name, value in self._given.items() if name != "reset_rules"}
            self._is_new = False

    async def _recall(self) -> str | None:
        """Shows the last exchanges. Returns the status of the last run, or None if it died."""
        events: deque[Json] = deque(maxlen=RECENT_EVENTS)
        async for event in self._sessions.events(self._session):
            events.append(event)
        status: str | None = events[-1]["status"] if events and events[-1]["type"] == "run_finished" else None
        self._is_unfinished = status != "completed"
        starts = [at for at, each in enumerate(events) if each["type"] == "user_message" and "lineage" not in each]
        recent = list(events)[starts[-RECENT_MESSAGES] if len(starts) >= RECENT_MESSAGES else 0 :]
        stdout = Outlet(1, lambda: None)
        display = Display(stdout, self._style, self._sessions.environment.env)
        try:
            display.open()
            display([each for each in recent if each["type"] not in ("run_started", "run_finished")])
        finally:
            display.close()
        if status == "completed":
            display.answer(events[-1]["text"])
        await stdout.drain()
        return status

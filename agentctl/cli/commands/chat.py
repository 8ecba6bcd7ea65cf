"""`agentctl chat`: each message is one run of the same session."""

import asyncio
import os
from collections import deque
from typing import TYPE_CHECKING, Annotated

import typer
from attrs import evolve

from agentctl.cli.commands.diff import print_diff
from agentctl.cli.commands.undo import take_back
from agentctl.cli.context import Given, rendered, with_sessions
from agentctl.cli.foreground import Foreground, QuietFlag, on_signals
from agentctl.cli.options import with_run_options
from agentctl.terminal.console import tell
from agentctl.terminal.display import Display, Style
from agentctl.terminal.stdout import Outlet
from agentctl.views.text.phrases import brief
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

HELP = """\
  /diff [--stat]    What this session has changed in the workspace
  /undo [--force]   Take all of that back
  /help             This list

  Type while the agent works, and it gets your message at its next turn.
  Ctrl-C interrupts it. Alt-Enter adds a line. Ctrl-D leaves."""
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


def _is_command(line: str) -> bool:
    from agentctl.terminal.review_prompt import COMMAND

    return bool(COMMAND.match(line))


class Conversation:
    def __init__(self, sessions: Sessions, session: str | None, given: Given, quiet: bool) -> None:
        self._sessions, self._style = sessions, Style(quiet=quiet, chat=True)
        self._session, self._given, self._is_new = session_id(session), given, session is None
        self._is_unfinished = False  # so that a run without a message would get further
        self._exit_code: int | None = None
        self._draft = ""  # what was being typed when a run ended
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
            if _is_command(message):
                await self._obey(*message.split())
            elif message.strip() or self._is_unfinished:
                await self._run(message if message.strip() else None)
        if environment.store.durable and not self._is_new:
            environment.notify(Notice("", Hint("To go on", "chat", self._session)))
        return self._exit_code or 0

    async def _read(self, editor: "Editor") -> str | None:
        on_signals(self._on_signal)
        hint = "Enter goes on" if self._is_unfinished else "/help"
        self._reading = asyncio.create_task(editor.read(f"{hint} · Ctrl-D leaves", self._draft))
        self._draft = ""
        await asyncio.wait([self._reading])
        return None if self._reading.cancelled() else self._reading.result()

    def _on_signal(self, cause: CancelCause) -> None:
        if cause != "sigint" and self._reading:
            self._exit_code = SIGNAL_EXIT_CODES[cause]
            self._reading.cancel()

    async def _obey(self, command: str, *words: str) -> None:
        try:
            match command.lower(), words:
                case "/help" | "/?", _:
                    tell(HELP)
                case "/diff" | "/undo", _ if self._is_new:
                    tell("Nothing has run yet.")
                case "/diff", () | ("--stat",):
                    await print_diff(self._sessions, self._session, bool(words))
                case "/undo", () | ("--force",):
                    await take_back(self._sessions, self._session, bool(words))
                case _:
                    typed = " ".join((command, *words))
                    tell(
                        f"{brief(typed)} is no command, and was not sent. See /help, or begin with a space to send it."
                    )
        except AgentctlError as error:
            tell(f"agentctl: {rendered(error.notice, self._given)}")

    async def _run(self, message: str | None) -> None:
        """A steer that comes too late for a run is answered by another."""
        while await self._run_once(message) and self._exit_code is None:
            message = None

    async def _run_once(self, message: str | None) -> bool:
        """Returns whether a steer still waits."""
        from agentctl.terminal.steers import Steering

        async def steer(line: str) -> None:
            try:
                if _is_command(line):
                    raise UsageError("Commands work between runs. Ctrl-C interrupts this one.")
                async with in_order:
                    await self._sessions.steer(self._session, line)
            except AgentctlError as error:
                steering.waiting.remove(line)
                foreground.tell(f"Not sent: {brief(line)}. {error.notice.text}")

        def send(line: str) -> None:
            steering.waiting.append(line)
            sending.append(asyncio.create_task(steer(line)))

        steering, in_order = Steering(send), asyncio.Lock()
        sending: list[asyncio.Task[None]] = []
        said = None if message is None else UserMessage(message)
        request = StartRequest(self._session, said) if said and self._is_new else ResumeRequest(self._session, said)
        foreground = Foreground(self._sessions, evolve(request, options=self._given), self._style, steering=steering)
        try:
            code = await foreground.show()
        except AgentctlError as error:
            if self._is_new:  # the options are at fault, and no message would mend that
                raise
            tell(f"agentctl: {rendered(error.notice, self._given)}")
            return False
        finally:
            self._draft = steering.draft
            await asyncio.gather(*sending)
        if code in SIGNAL_EXIT_CODES.values():
            self._exit_code = code
        if foreground.outcome:
            finished = foreground.outcome.finished  # a budget that ran out stays so until the next message
            self._is_unfinished = finished["status"] != "completed" and finished["limit"] in (None, "output")
            self._given = {name: value for name, value in self._given.items() if name != "reset_rules"}
            self._is_new = False
            if sending and finished["status"] == "completed":
                return await self._sessions.has_letters(self._session)
        return False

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

"""A chat: each message is one run of the same session."""

import asyncio
from collections import deque

from attrs import evolve

from agentctl.cli.context import Given
from agentctl.cli.foreground import Foreground, on_signals, options_of, store_option
from agentctl.terminal.console import tell
from agentctl.terminal.display import Display, Style
from agentctl.terminal.editor import Editor, SavedHistory
from agentctl.terminal.stdout import Outlet
from agentctl_core.decide.runs import SIGNAL_EXIT_CODES
from agentctl_core.inputs import CancelCause
from agentctl_core.util.json import Json
from agentctl_shell.environment import Environment, new_session_id
from agentctl_shell.errors import AgentctlError
from agentctl_shell.models import providers
from agentctl_shell.paths import state_dir
from agentctl_shell.sessions.events import stored_events
from agentctl_shell.sessions.request import Order
from agentctl_shell.sessions.setup import model_client, redactor_for

RECENT_MESSAGES = 3  # of the user's, with what followed them, shown when a session is continued
RECENT_EVENTS = 500


class Conversation:
    def __init__(self, environment: Environment, session: str | None, given: Given, quiet: bool) -> None:
        self._environment, self._style = environment, Style(quiet=quiet, chat=True)
        self._order = Order(session or new_session_id(), given, start=not session)
        self._is_unfinished = False  # so that a run without a message would get further
        self._exit_code: int | None = None
        self._reading: asyncio.Task[str | None] | None = None

    async def go(self) -> int:
        """Returns the exit code."""
        environment, options = self._environment, await options_of(self._environment, self._order)
        file = state_dir(environment.env) / "history.jsonl" if environment.store.durable else None
        redactor = redactor_for(environment, options)
        editor = Editor(SavedHistory(file, redactor), environment.env)
        if self._order.start:  # nobody should write a long message only to learn that a key is missing
            model = options.model or providers.default_model(environment.env)
            async with model_client(environment, options, redactor, model=model) as models:
                models.check(model)
        elif await self._recall() in ("paused", None):
            await self._run(None)
        while self._exit_code is None and (message := await self._read(editor)) is not None:
            if message.strip() or self._is_unfinished:
                await self._run(message if message.strip() else None)
        if environment.store.durable and not self._order.start:
            tell(f"To go on: agentctl chat {self._order.session} {store_option(self._order.given)}".rstrip())
        return self._exit_code or 0

    async def _read(self, editor: Editor) -> str | None:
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
        foreground = Foreground(self._environment, evolve(self._order, message=message), self._style)
        try:
            code = await foreground.go()
        except AgentctlError as error:
            if self._order.start:  # the options are at fault, and no message would mend that
                raise
            tell(f"agentctl: {error}")
            return
        if code in SIGNAL_EXIT_CODES.values():
            self._exit_code = code
        if foreground.outcome:
            finished = foreground.outcome.finished  # a budget that ran out stays so until the next message
            self._is_unfinished = finished["status"] != "completed" and finished["limit"] in (None, "output")
            given = {name: value for name, value in self._order.given.items() if name != "reset_rules"}
            self._order = evolve(self._order, start=False, given=given)

    async def _recall(self) -> str | None:
        """Shows the last exchanges. Returns the status of the last run, or None if it died."""
        events: deque[Json] = deque(maxlen=RECENT_EVENTS)
        async for event in stored_events(self._environment.store, self._order.session):
            events.append(event)
        status: str | None = events[-1]["status"] if events and events[-1]["type"] == "run_finished" else None
        self._is_unfinished = status != "completed"
        starts = [at for at, each in enumerate(events) if each["type"] == "user_message" and "lineage" not in each]
        recent = list(events)[starts[-RECENT_MESSAGES] if len(starts) >= RECENT_MESSAGES else 0 :]
        stdout = Outlet(1, lambda: None)
        display = Display(stdout, self._style, self._environment.env)
        try:
            display.open()
            display([each for each in recent if each["type"] not in ("run_started", "run_finished")])
        finally:
            display.close()
        if status == "completed":
            display.answer(events[-1]["text"])
        await stdout.drain()
        return status

"""Decides what stdout and stderr show, from what they are, and writes to them without ever blocking the run."""

import asyncio
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING

from attrs import frozen

from agentctl.terminal.stdout import Outlet
from agentctl.terminal.tty import are_one_place, is_in_background
from agentctl.views.formats import jsonl
from agentctl.views.text.escape import loggable, printable
from agentctl.views.text.progress import log_lines
from agentctl_core.effects import Ask
from agentctl_core.util.json import Json
from agentctl_shell.ports import Decision, Listener, Reviewer

if TYPE_CHECKING:
    from agentctl.terminal.screen import Screen, Write
    from agentctl.terminal.steers import Steering


STALLED_STDERR_S = 2  # how long a finished run waits for a reader of mere progress


@frozen(eq=False, repr=False)
class Style:
    json: bool = False
    coalesce: int = 0
    quiet: bool = False
    chat: bool = False  # the way to go on is the next prompt, not a command


def can_redraw(descriptor: int, env: Mapping[str, str]) -> bool:
    return os.isatty(descriptor) and env.get("TERM") not in ("dumb", "unknown") and not is_in_background(descriptor)


class Display:
    """A listener, between `open` and `close`."""

    def __init__(
        self, stdout: Outlet, style: Style, env: Mapping[str, str], steering: "Steering | None" = None
    ) -> None:
        self._stdout, self._style, self._env, self._steering = stdout, style, env, steering
        self._is_shared = bool(sys.stderr) and are_one_place(1, 2)
        self._stderr = stdout if self._is_shared else Outlet(2, lambda: None) if sys.stderr else None
        self._listeners: list[Listener] = []
        self._screens: dict[int, Screen] = {}
        self._stack, self._terminal_modes = ExitStack(), ExitStack()
        self._one_question = asyncio.Lock()
        self._streams_answer = self._has_told = False

    def open(self, *, structured: bool = False, with_prompt: bool = True, speed: float = 1) -> None:
        """A `structured` answer is not streamed: it counts only once it has been validated."""
        style = self._style
        if style.json:
            self._listeners.append(self._json_listener())
            return
        self._streams_answer = not structured and can_redraw(1, self._env)
        is_live = not style.quiet and bool(self._stderr) and can_redraw(2, self._env)
        is_one_screen = self._streams_answer and self._is_shared
        if self._streams_answer:
            screen = self._screen(1, self._print, is_one_screen and is_live, with_prompt, speed)
            self._listeners.append(screen)
            self._screens |= {2: screen} if is_one_screen else {}
        if is_live and not is_one_screen:
            progress = self._screen(2, self._write_error, True, with_prompt, speed)
            self._listeners.append(lambda events: progress(events) and None)  # no run waits for stderr
        elif not is_live and not style.quiet:
            self._listeners.append(self._log)
        if steering := self._steering:
            self._listeners.append(steering)
            self._terminal_modes.enter_context(steering.listening(is_drawn=self._streams_answer or is_live))
            for screen in list(self._screens.values())[:1]:
                screen.footer = steering.rows

    def recall(self, inputs: Mapping[str, Json]) -> None:
        """The inputs of the calls that an earlier run left open, which this run's events may not repeat."""
        for screen in self._screens.values():
            screen.transcript.earlier_inputs = inputs

    def _screen(self, descriptor: int, write: "Write", progress: bool, with_prompt: bool, speed: float) -> "Screen":
        from agentctl.terminal.keyboard import echoing
        from agentctl.terminal.screen import Screen
        from agentctl.views.live.transcript import Shows

        shows = Shows(descriptor == 1, progress, with_prompt)
        screen = self._screens[descriptor] = Screen(descriptor, write, shows, colour=self._has_colour(), speed=speed)
        if os.isatty(1):  # otherwise a pager may be setting the terminal's modes too
            self._terminal_modes.enter_context(echoing(descriptor, False))  # an echoed Enter would move the tail
        self._stack.callback(screen.close)
        return screen

    def _has_colour(self) -> bool:
        return not self._env.get("NO_COLOR")

    def _json_listener(self) -> Listener:
        def print_events(events: list[Json]) -> "asyncio.Future[None] | None":
            return self._stdout.write(jsonl.encode(events))

        if not self._style.coalesce:
            return print_events
        from agentctl.views.formats.deltas import Coalescer

        return Coalescer(print_events, self._style.coalesce)

    def __call__(self, events: list[Json]) -> "asyncio.Future[None] | None":
        backlog = None
        for listener in self._listeners:
            backlog = listener(events) or backlog
        return backlog

    def _log(self, events: list[Json]) -> None:
        if (lines := log_lines(events)) and self._stderr and not self._stderr.write(b""):  # dropped while it is behind
            self._write_error(lines)

    def _print(self, text: str) -> "asyncio.Future[None] | None":
        return self._stdout.write(text.encode(errors="replace"))

    def _write_error(self, text: str) -> "asyncio.Future[None] | None":
        return self._stderr.write(text.encode(errors="backslashreplace")) if self._stderr else None

    def answer(self, text: str) -> None:
        if not self._style.json and not self._streams_answer:
            for screen in self._screens.values():  # stdout may lead to the same terminal
                screen.flush()
            self._print((printable(text) if self._stdout.is_terminal else text) + "\n")

    def tell(self, text: str) -> None:
        self._has_told = True
        if screen := self._screens.get(2):
            screen.note(text)
        else:
            self._write_error(loggable(text) + "\n")

    def hint(self, text: str) -> None:
        """Under the closing line, where there is one."""
        if not self._style.quiet and (screen := self._screens.get(2)):
            screen.transcript.note(text, "dim")

    def close(self) -> None:
        self._stack.close()
        self._screens.clear()
        self.restore_terminal()

    def restore_terminal(self) -> None:
        self._terminal_modes.close()

    async def drain_stderr(self) -> None:
        """Progress may be lost to a slow reader, but never an error or a notice."""
        if self._stderr and not self._is_shared:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stderr.drain(), None if self._has_told else STALLED_STDERR_S)

    def reviewer(self, on_no_answer: Callable[[], None]) -> Reviewer | None:
        """If the keyboard's input ends at a question, `on_no_answer` must stop the run."""
        if not self._stderr or not os.isatty(2):
            return None
        from agentctl.terminal.keyboard import open_keyboard

        if (keyboard := open_keyboard()) is None:
            return None
        self._stack.callback(os.close, keyboard)
        return partial(self._ask, keyboard, self._stderr, on_no_answer)

    async def _ask(self, keyboard: int, stderr: Outlet, on_no_answer: Callable[[], None], ask: Ask) -> Decision:
        from agentctl.terminal.review_prompt import Asker

        asker = Asker(
            keyboard,
            self._write_error,
            stderr.drain,
            colour=self._has_colour(),
            styled=can_redraw(2, self._env),
            in_chat=self._style.chat,
        )
        async with self._one_question:  # one that was withdrawn must have left before the next is put
            screen, steering = self._screens.get(2), self._steering
            if steering:
                await steering.finish_line()
            with (
                screen.held(ask.call_id) if screen else nullcontext(),
                steering.paused() if steering else nullcontext(),
            ):
                decision = await asker(ask)
        if decision:
            return decision
        on_no_answer()
        withdrawn: asyncio.Future[Decision] = asyncio.get_running_loop().create_future()
        return await withdrawn  # Nobody has decided, so nothing is recorded.

"""Asks for a decision on the terminal, while the rest of the run goes on."""

import asyncio
import re
from collections.abc import Awaitable, Callable

from attrs import evolve
from rich.text import Text

from agentctl.terminal.keyboard import discard_typed, echoing, read_line
from agentctl.terminal.tty import size_of
from agentctl.views.live.page import MARGIN, Page, Rows
from agentctl.views.live.question import DECLINE, choices, options_of, question
from agentctl_core.effects import Ask
from agentctl_shell.ports import Decision
from agentctl_shell.sessions.request import os_user

PROMPT = Text(f"{MARGIN}> ", "bold yellow")
COMMAND = re.compile(r"/[\w?-]*(?=\s|$)")  # of a chat; a path with a second slash is none


def decision(typed: str, ask: Ask, *, in_chat: bool) -> Decision | None:
    """A yes with a condition attached approves nothing. In a chat, any other words say why not."""
    typed = typed.strip()
    if ask.reason == "question":
        return _answer(typed, ask)
    word, _, reason = typed.partition(" ")
    match word.lower().rstrip(",.:!"):
        case "n" | "no":
            return Decision(False, reason.strip())
        case "y" | "yes" if not reason:
            return Decision(True)
        case "a" | "always" if not reason:
            return Decision(True, always=True) if ask.always else None
    return Decision(False, typed) if in_chat and typed and not COMMAND.match(typed) else None


def _answer(typed: str, ask: Ask) -> Decision | None:
    """A number picks an option, unless it is one. Only a running tool's form, which has no review, takes a blank."""
    if typed == DECLINE:
        return Decision(False)
    options = options_of(ask)
    numbered = {str(number): each for number, each in enumerate(options, 1)} if typed not in options else {}
    return Decision(True, numbered.get(typed, typed)) if typed or not ask.review else None


class Asker:
    def __init__(
        self,
        keyboard: int,
        write: Callable[[str], object],
        drain: Callable[[], Awaitable[None]],
        *,
        colour: bool,
        styled: bool,
        in_chat: bool,
    ) -> None:
        self._in_chat = in_chat
        self._keyboard, self._write, self._drain, self._styled = keyboard, write, drain, styled
        self._page = Page(size_of(2)[0], colour=colour)

    async def __call__(self, ask: Ask) -> Decision | None:
        """None if the input ends first."""
        with echoing(self._keyboard, True):
            try:
                return await self._insist(ask)
            except asyncio.CancelledError:
                discard_typed(self._keyboard)  # half an answer is not for the shell
                self._write("\n\n")
                raise

    async def _insist(self, ask: Ask) -> Decision | None:
        rows = question(self._page, ask, in_chat=self._in_chat)
        while (answer := await self._prompt(rows)) is not None:
            if decided := decision(answer, ask, in_chat=self._in_chat):
                self._write("\n")
                return evolve(decided, by=os_user())
            rows = choices(self._page, ask, in_chat=self._in_chat)
        self._write("\n\n")
        return None

    async def _prompt(self, rows: Rows) -> str | None:
        """What was typed before the question could be read is no answer to it."""
        self._write("".join([self._paint(row) + "\n" for row in rows]))
        await self._drain()
        discard_typed(self._keyboard)
        self._write(self._paint(PROMPT))
        return await read_line(self._keyboard)

    def _paint(self, row: Text) -> str:
        return self._page.paint(row) if self._styled else row.plain

"""Asks for a decision on the terminal, while the rest of the run goes on."""

import asyncio
from collections.abc import Awaitable, Callable

from rich.text import Text

from agentctl.terminal.keyboard import discard_typed, echoing, read_line
from agentctl.terminal.tty import size_of
from agentctl.views.live.page import MARGIN, Page, Rows
from agentctl.views.live.question import choices, question
from agentctl_core.effects import Ask
from agentctl_shell.ports import Decision

PROMPT = Text(f"{MARGIN}> ", "bold yellow")


def decision(answer: str, ask: Ask) -> Decision | None:
    """A yes with a condition attached is no answer."""
    word, _, reason = answer.strip().partition(" ")
    match word.lower().rstrip(",.:"):
        case "n" | "no":
            return Decision(False, reason.strip())
        case "y" | "yes" if not reason:
            return Decision(True)
        case "a" | "always" if ask.always and not reason:
            return Decision(True, always=True)
    return None


class Asker:
    def __init__(
        self,
        keyboard: int,
        write: Callable[[str], object],
        drain: Callable[[], Awaitable[None]],
        *,
        colour: bool,
        styled: bool,
    ) -> None:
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
        rows = question(self._page, ask)
        while (answer := await self._prompt(rows)) is not None:
            if decided := decision(answer, ask):
                self._write("\n")
                return decided
            rows = choices(self._page, ask)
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

"""What is typed in a chat while the agent works. It is shown under the run, and each line goes to the next turn."""

import asyncio
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from prompt_toolkit.input import create_input
from prompt_toolkit.keys import Keys
from rich.text import Text

from agentctl.terminal.keyboard import by_key
from agentctl.views.live.page import Page, Rows
from agentctl.views.text.escape import printable
from agentctl_core.util.json import Json
from agentctl_shell.redaction.patterns import MASK

_ENTER = (Keys.ControlM, Keys.ControlJ)


class Steering:
    def __init__(self, send: Callable[[str], None]) -> None:
        self.draft = ""
        self.waiting: list[str] = []  # These were sent, and the model has not been given them yet.
        self._send, self._input = send, create_input()
        self._has_no_draft, self._is_wanted = asyncio.Event(), False
        self._attached, self._is_listening = ExitStack(), False

    @contextmanager
    def listening(self, *, is_drawn: bool) -> Iterator[None]:
        """Where nothing can be redrawn, the terminal itself shows and edits the line."""
        with by_key(0) if is_drawn else ExitStack(), self._attached:
            self._is_listening = True
            self._attach()
            try:
                yield
            finally:
                self._is_listening = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the keyboard to a question."""
        self._attached.close()
        try:
            yield
        finally:
            if self._is_listening:
                self._attach()

    def _attach(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_reader(0, self._read)
        self._attached.callback(loop.remove_reader, 0)

    async def finish_line(self) -> None:
        """A question waits for this, or the end of a sentence would be taken for its answer."""
        self._is_wanted = True
        try:
            while self.draft:
                self._has_no_draft.clear()
                await self._has_no_draft.wait()
        finally:
            self._is_wanted = False

    def __call__(self, events: list[Json]) -> None:
        for event in events:
            if event["type"] == "user_message" and "lineage" not in event:
                self.waiting = [line for line in self.waiting if not _is_same(line, event["text"])]

    def _read(self) -> None:
        presses = self._input.read_keys()
        if self._input.closed:
            self._attached.close()
        for number, press in enumerate(presses, 1):
            follows_alt = number > 1 and presses[number - 2].key == Keys.Escape
            if press.key in _ENTER and number == len(presses) and not follows_alt:
                line, self.draft = self.draft.rstrip(), ""
                if line:
                    self._send(line)
            else:
                self.draft = _edited(self.draft, press.key, press.data)
        if not self.draft:
            self._has_no_draft.set()

    def rows(self, page: Page) -> Rows:
        rows = [page.fit(Text(f"> {_flat(line)}", "dim"), Text("  at the next turn", "dim")) for line in self.waiting]
        if self.draft:
            typed = Text.assemble(_flat(self.draft[-4 * page.width :]), (" ", "reverse"))
            rows += page.fold(typed, Text("> ", "bold cyan"), "  ")
            hint = "A question waits for this line" if self._is_wanted else "Enter steers the agent"
            rows.append(page.fit(Text(f"  {hint} · Ctrl-U clears", "yellow" if self._is_wanted else "dim")))
        return [Text(), *rows] if rows else []


def _edited(draft: str, key: str, data: str) -> str:
    """An Enter that comes with more behind it is part of a paste."""
    if key == Keys.ControlH:
        return draft[:-1]
    if key == Keys.ControlU:
        return ""
    if key == Keys.ControlW:
        return re.sub(r"\S+$", "", draft.rstrip())
    if key in _ENTER:
        return draft + "\n"
    if key in (Keys.BracketedPaste, Keys.ControlI):
        return draft + data.replace("\r\n", "\n").replace("\r", "\n")
    return draft if isinstance(key, Keys) else draft + data


def _is_same(typed: str, stored: str) -> bool:
    return typed == stored or (MASK in stored and typed.startswith(stored.partition(MASK)[0]))


def _flat(text: str) -> str:
    return printable(text).replace("\n", " ↵ ")

"""Where a chat message is typed: line editing, paste and history."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import History
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import ColorDepth

from agentctl.terminal.console import put
from agentctl_core.util.json import dumps, loads, well_formed
from agentctl_shell.redaction import Redactor

MAX_HISTORY_BYTES = 2**20  # beyond twice this, the oldest messages are dropped
MAX_SAVED_CHARS = 20_000  # a longer message is not saved


class SavedHistory(History):
    """One JSON string a line, for the user's eyes only. Trouble with the file is no reason to stop a chat."""

    def __init__(self, file: Path | None, redactor: Redactor) -> None:
        super().__init__()
        self._file, self._redactor = file, redactor

    def load_history_strings(self) -> Iterable[str]:
        lines: list[bytes] = []
        with suppress(OSError):
            data = self._file.read_bytes() if self._file else b""
            if self._file and len(data) > 2 * MAX_HISTORY_BYTES:
                data = data[-MAX_HISTORY_BYTES:].partition(b"\n")[2]
                self._file.write_bytes(data)
            lines = data.splitlines()
        for line in reversed(lines):
            with suppress(ValueError):
                if isinstance(message := loads(line), str):
                    yield message

    def store_string(self, string: str) -> None:
        if not self._file or not string.strip() or len(string) > MAX_SAVED_CHARS:
            return
        with suppress(OSError):
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
            with open(self._file, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(dumps(self._redactor.text(well_formed(string))) + b"\n")


def _new_line(event: KeyPressEvent) -> None:
    event.current_buffer.insert_text("\n")


class Editor:
    def __init__(self, history: History, env: Mapping[str, str]) -> None:
        keys = KeyBindings()
        keys.add("escape", "enter")(_new_line)
        self._session: PromptSession[str] = PromptSession(
            [("bold ansicyan", "> ")],
            history=history,
            key_bindings=keys,
            prompt_continuation="  ",
            color_depth=ColorDepth.MONOCHROME if env.get("NO_COLOR") else ColorDepth.ANSI_COLORS_ONLY,
            enable_suspend=True,
        )

    async def read(self, hint: str, draft: str = "") -> str | None:
        """None at Ctrl-D. Ctrl-C clears what has been typed."""

        def placeholder() -> StyleAndTextTuples:
            return [] if self._session.app.is_done else [("ansibrightblack", hint)]

        put("\n")
        while True:
            try:
                message = await self._session.prompt_async(default=draft, placeholder=placeholder, handle_sigint=False)
            except EOFError:
                return None
            except KeyboardInterrupt:
                draft = ""
                continue
            put("\n")
            return message

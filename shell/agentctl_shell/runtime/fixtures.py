"""Fixtures: writing them, and reading whatever `replay` and `show` are given."""

import io
import json
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from attrs import evolve

from agentctl_core.facts import Configured, Fact
from agentctl_core.inputs import Begin
from agentctl_core.journal.format import MAX_LINE_BYTES, Entry, Header, LineReader, LineWriter, Unreadable
from agentctl_shell.errors import AgentctlError, StoreError, UsageError
from agentctl_shell.ports import Store
from agentctl_shell.runtime.journal import JournalReader, newer_format
from agentctl_shell.stores.base import is_id

MAX_HEADER_BYTES = 2**20


class FixtureWriter:
    def __init__(self, session: str, write: Callable[[bytes], object]) -> None:
        self._lines, self._write = LineWriter("fixture"), write
        write(self._lines.header(Header("fixture", session)))

    def add(self, entry: Entry) -> None:
        """Without the shell's own options: replay doesn't need them, and they tell of the user's machine."""
        input = entry.input
        if isinstance(input, Begin) and input.settings:
            input = evolve(input, settings=evolve(input.settings, options=None))
        self._write(self._lines.entry(evolve(entry, input=input, facts=tuple(map(_shareable, entry.facts)))))

    async def add_stored(self, store: Store, session: str) -> None:
        async for entry in await JournalReader.open(store, session):
            self.add(entry)


def _shareable(fact: Fact) -> Fact:
    return evolve(fact, settings=evolve(fact.settings, options=None)) if isinstance(fact, Configured) else fact


def _open_to_record(path: Path, mode: Literal["wb", "ab"]) -> io.FileIO:
    try:
        if path.is_file() and path.stat().st_size and not _is_fixture(path):
            raise UsageError(f"{path} is not a fixture, and --record replaces nothing else. Give it another path.")
        return path.open(mode, buffering=0)
    except OSError as error:
        raise UsageError(f"Can't write the recording {path}: {error.strerror}. Give --record another path.") from None


def _is_fixture(path: Path) -> bool:
    reader = LineReader()
    with path.open("rb") as file, suppress(Unreadable):
        for line in _lines(file, reader):
            reader.read(line)
            if reader.header:
                return reader.header.kind == "fixture"
    return False


def check_writable(path: Path) -> None:
    """A pipe is not tried, since its reader would take the closing for the end."""
    if os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path):
        _open_to_record(path, "ab").close()


@contextmanager
def fixture_file(path: Path, session: str) -> Iterator[FixtureWriter]:
    def write(data: bytes) -> None:
        try:
            with open(file.fileno(), "wb", closefd=False) as whole:
                whole.write(data)
        except OSError as error:
            raise StoreError(f"Can't write the recording {path}: {error.strerror}.") from None

    with _open_to_record(path, "wb") as file:
        yield FixtureWriter(session, write)


class Recording:
    """A fixture, a journal file or a stored session. `session` is known once the first entry has come."""

    def __init__(self, name: str, store: Store | None = None) -> None:
        self.name = self.session = name
        self._store = store
        self.is_file = store is None or not is_id(name) or name.endswith(".jsonl") or os.path.isfile(name)

    async def __aiter__(self) -> AsyncIterator[Entry]:
        if self._store and not self.is_file:
            async for entry in await JournalReader.open(self._store, self.name):
                yield entry
        else:
            for entry in self.read_file():
                yield entry

    def read_file(self) -> Iterator[Entry]:
        reader, count = LineReader(), 0
        try:
            with open(self.name, "rb") as file:
                for entry in _entries(file, reader):
                    assert reader.header
                    self.session, count = reader.header.session, count + 1
                    yield entry
        except OSError as error:
            raise UsageError(
                f"Can't read {self.name}: {error.strerror}. Give a fixture, a journal or a session id."
            ) from None
        except Unreadable as error:
            raise self._explain(error, reader.header) from None
        if not count:
            raise UsageError(f"{self.name} records nothing. Make a fixture with `agentctl run --record FILE`.")

    def _explain(self, error: Unreadable, header: Header | None) -> AgentctlError:
        how = "Make a fixture with `agentctl run --record FILE` or `agentctl export ID > FILE`."
        match error.why:
            case "events":
                return UsageError(f"{self.name} holds events, the output of --json, which can't be replayed. {how}")
            case "foreign":
                return UsageError(
                    f"{self.name} is neither a fixture nor a journal: line {error.line} is no header. {how}"
                )
            case "newer":
                return newer_format(self.name, error)
        kind = StoreError if header and header.kind == "journal" else UsageError
        return kind(f"{self.name} is damaged at line {error.line}: {error.detail}. Restore it, or record it again.")


def _entries(file: io.BufferedReader, reader: LineReader) -> Iterator[Entry]:
    for line in _lines(file, reader):
        try:
            if entry := reader.read(line):
                yield entry
        except Unreadable:
            is_torn = reader.header and reader.header.kind == "journal" and not line.endswith(b"\n")
            if not is_torn:
                raise


def _lines(file: io.BufferedReader, reader: LineReader) -> Iterator[bytes]:
    """As UTF-8, although `>` in Windows PowerShell saves UTF-16."""
    encoding = json.detect_encoding(file.peek(4)[:4])
    text = None if encoding.startswith("utf-8") else io.TextIOWrapper(file, encoding, errors="replace")
    while True:
        limit = MAX_LINE_BYTES if reader.header else MAX_HEADER_BYTES
        if not (line := text.readline(limit).encode() if text else file.readline(limit)):
            return
        if len(line) >= limit and reader.header:
            raise Unreadable("damaged", reader.lines + 1, f"it is longer than {MAX_LINE_BYTES >> 20} MiB")
        yield from (line,) if reader.header else line.splitlines(keepends=True)

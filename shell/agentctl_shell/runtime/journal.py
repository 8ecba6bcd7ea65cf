"""Reading and writing a session's journal in a store."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path

from attrs import evolve, frozen

from agentctl_core import step
from agentctl_core.effects import Record
from agentctl_core.inputs import Amend, Streamed
from agentctl_core.journal.deltas import Merger
from agentctl_core.journal.format import FORMAT, Entry, Header, LineReader, LineWriter, Position, Unreadable
from agentctl_core.journal.restore import Restorer
from agentctl_core.lifecycle import Outline
from agentctl_core.state import State, Volatile
from agentctl_core.util.json import Json
from agentctl_shell.errors import AgentctlError, Hint, StoreError
from agentctl_shell.ports import Cursor, Lease, Store
from agentctl_shell.runtime import snapshots
from agentctl_shell.runtime.snapshots import Snapshot


class DamagedJournal(StoreError):
    def __init__(self, session: str, line: int, detail: str, seq: int) -> None:
        hint = Hint("To save what precedes it", "fork", session, "--at", str(seq)) if seq else None
        super().__init__(
            f"The journal of session {session!r} is damaged at line {line}: {detail}. It was left as it is.", hint
        )


def newer_format(name: str, error: Unreadable) -> AgentctlError:
    return StoreError(f"{name} has {error.detail}, and this agentctl reads up to format {FORMAT}. Upgrade agentctl.")


class JournalReader:
    """A stored journal, entry by entry. Iterating again gives the entries that have come since."""

    def __init__(self, session: str, cursor: Cursor) -> None:
        self.session, self.cursor, self.lines = session, cursor, LineReader()
        self.seq = 0
        self._unread: Sequence[bytes] = ()

    @classmethod
    async def open(cls, store: Store, session: str) -> "JournalReader":
        return cls(session, await store.open(session))

    async def __aiter__(self) -> AsyncIterator[Entry]:
        while lines := self._unread or await self.cursor.read():
            self._unread = ()
            for line in lines:
                if entry := self._read(line):
                    self.seq = entry.seq
                    yield entry

    async def skim_to(self, snapshot: Snapshot) -> bool:
        """Pass the lines that the snapshot stands for. If they are damaged or missing, this reader is spent."""
        with suppress(ValueError):
            while lines := await self.cursor.read():
                for count, line in enumerate(lines, 1):
                    if self.lines.skim(line, snapshot.position, snapshot.values):
                        self._unread, self.seq = lines[count:], snapshot.state.seq
                        return True
        return False

    def _read(self, line: bytes) -> Entry | None:
        try:
            return self.lines.read(line)
        except Unreadable as error:
            if error.why == "newer":
                raise newer_format(f"Session {self.session!r}", error) from None
            raise DamagedJournal(self.session, error.line, error.detail, self.seq) from None


@frozen(eq=False, repr=False)
class Stored:
    """A session as its journal leaves it."""

    header: Header | None = None
    state: State = State()
    salvaged: tuple[Streamed, ...] = ()
    created: int = 0  # the time of its first entry
    updated: int = 0  # and of its last
    finished: Json | None = None  # the event that ended its last run, unless that was killed
    position: Position = Position()
    torn: bytes = b""  # a last line that was cut short
    lacks_newline: bool = False  # the last line is whole but for that
    folded: int = 0  # the lines that no snapshot stood for
    outline: Outline = Outline()


async def _open(store: Store, session: str, snapshot: Snapshot | None) -> tuple[JournalReader, Restorer]:
    if snapshot and await (reader := await JournalReader.open(store, session)).skim_to(snapshot):
        return reader, Restorer(session, snapshot.state, snapshot.created)
    return await JournalReader.open(store, session), Restorer(session)


async def load(
    store: Store, session: str, snapshot: Snapshot | None = None, also: Callable[[Entry], None] | None = None
) -> Stored:
    """`also` gets every entry, so that nobody has to read the journal again. No snapshot can stand in for that."""
    reader, restorer = await _open(store, session, None if also else snapshot)
    skimmed = reader.lines.lines
    outline = snapshot.outline if snapshot and skimmed else Outline()

    def add(entry: Entry) -> None:
        nonlocal outline
        restorer.add(entry)
        outline = outline.including(entry)
        if also:
            also(entry)

    async for entry in reader:
        add(entry)
    torn, lacks_newline = reader.cursor.tail, False
    if torn.strip():
        try:
            if last := reader.lines.read(torn):
                add(last)
            torn, lacks_newline = b"", True
        except Unreadable as error:
            if error.why == "newer":
                raise newer_format(f"Session {session!r}", error) from None
    return Stored(
        reader.lines.header,
        restorer.state,
        restorer.salvaged(),
        restorer.created,
        restorer.updated,
        restorer.finished if restorer.state.finished else None,
        reader.lines.position,
        torn,
        lacks_newline,
        reader.lines.lines - skimmed,
        outline,
    )


async def load_first_exchange(store: Store, session: str) -> Stored:
    """The session as it was before a later message. It is for reading only."""
    reader, restorer, outline = await JournalReader.open(store, session), Restorer(session), Outline()
    async for entry in reader:
        if (outline := outline.including(entry)).exchanges > 1:
            break
        restorer.add(entry)
    return Stored(reader.lines.header, restorer.state, finished=restorer.finished if restorer.state.finished else None)


class Journal:
    """The writing end. `also` gets every entry as it came, for `--record`."""

    def __init__(
        self,
        lease: Lease,
        header: Header,
        stored: Stored,
        also: Callable[[Entry], None] | None = None,
        snapshot_file: Path | None = None,
    ) -> None:
        self._snapshot_file, self._created, self._since_snapshot = snapshot_file, stored.created, stored.folded
        self._lease, self._also, self._outline = lease, also, stored.outline
        self._writer, self._merger = LineWriter("journal", stored.position), Merger()
        self._torn = stored.torn
        self._preamble = b"\n" * stored.lacks_newline + (b"" if stored.header else self._writer.header(header))

    @property
    def is_holding(self) -> bool:
        return self._merger.is_holding

    async def append(self, entry: Entry) -> None:
        await self.write(self._merger.add(entry))
        if self._also:
            self._also(entry)

    async def flush(self) -> None:
        await self.write(self._merger.flush())

    async def sync(self, *, before_change: bool = False) -> None:
        await self.flush()
        await self._lease.sync(before_change=before_change)

    async def amend(self, state: State, input: Amend) -> State:
        """Journal an input that starts no work, and so needs no runner."""
        state, effects = step(state, input)
        await self.write([Entry(input, tuple(each.fact for each in effects if isinstance(each, Record)), state.seq)])
        await self.sync()
        return state

    def keep_snapshot(self, state: State) -> None:
        """Now and then, when the state is all that a reader would have from the lines so far."""
        if not self._snapshot_file or self._since_snapshot < snapshots.EVERY_LINES or self.is_holding:
            return
        if state.volatile.active and not any(draft.text or draft.reasoning for draft in state.volatile.drafts.values()):
            lasting = evolve(state, volatile=Volatile())
            snapshots.save(
                self._snapshot_file,
                Snapshot(lasting, self._created, self._writer.position, self._writer.values, self._outline),
            )
            self._since_snapshot = 0

    async def write(self, entries: Sequence[Entry]) -> None:
        if not (lines := b"".join(map(self._writer.entry, entries))):
            return
        if self._torn:  # only now, so that a command which fails first has changed nothing
            await self._lease.set_aside(self._torn)
        await self._lease.append(self._preamble + lines)
        self._torn = self._preamble = b""
        self._outline = reduce(Outline.including, entries, self._outline)
        self._created, self._since_snapshot = self._created or entries[0].input.at, self._since_snapshot + len(entries)

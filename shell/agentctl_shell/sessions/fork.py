"""A new session from an earlier point of another."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress

from attrs import evolve

from agentctl_core import step
from agentctl_core.effects import Record
from agentctl_core.facts import ArtifactChanged
from agentctl_core.inputs import Fork
from agentctl_core.journal.fork import Cut, cut
from agentctl_core.journal.format import Entry, LineWriter
from agentctl_core.state import State
from agentctl_shell.clock import now
from agentctl_shell.errors import StoreError, UsageError
from agentctl_shell.ports import Lease, Store
from agentctl_shell.runtime.journal import DamagedJournal, JournalReader
from agentctl_shell.sessions.catalog import summarise


async def fork(
    store: Store,
    parent: str,
    at: int,
    session: str,
    vet: Callable[[Lease, State], Awaitable[None]] | None = None,
    *,
    trace: str = "",
) -> None:
    """All or nothing. The parent is only read, and `vet` can refuse."""
    reader = await JournalReader.open(store, parent)
    point = await _cut(reader, at)
    assert reader.lines.header, "a journal with entries has a header"
    input = Fork(now(), parent, point.started)
    state, effects = step(point.state, input)
    entries = [*point.kept, Entry(input, tuple(each.fact for each in effects if isinstance(each, Record)), state.seq)]

    lease = await store.acquire(session, create=True)
    try:
        cursor = await store.open(session)
        if await cursor.read() or cursor.tail or await store.order(session):
            raise UsageError(f"Session {session!r} exists already. Give the fork another --id.")
        if vet:
            await vet(lease, point.state)
        async for blob in _blobs(store, parent, point.kept):
            await store.put_blob(session, blob)
        writer = LineWriter("journal")
        header = writer.header(evolve(reader.lines.header, session=session, trace=trace))
        await lease.install(header + b"".join(map(writer.entry, entries)))
        with suppress(StoreError):  # It is only a cache, and the fork is made.
            await lease.describe(summarise(state, entries[0].input.at, input.at))
    finally:
        await lease.release()


async def _cut(reader: JournalReader, at: int) -> Cut:
    entries = []
    try:
        async for entry in reader:
            entries.append(entry)
    except DamagedJournal:
        if reader.seq < at:
            raise
        return cut(entries, at, is_whole=False)
    if not reader.seq:
        raise UsageError(f"Session {reader.session!r} has no events yet. Fork it once a run of it has begun.")
    if not 1 <= at <= reader.seq:
        raise UsageError(f"Session {reader.session!r} has the events 1 to {reader.seq}. Give --at one of those.")
    return cut(entries, at)


async def _blobs(store: Store, parent: str, entries: Sequence[Entry]) -> AsyncIterator[bytes]:
    changes = (fact.change for entry in entries for fact in entry.facts if isinstance(fact, ArtifactChanged))
    for digest in {part["blob"] for change in changes for part in change["parts"] if "blob" in part}:
        yield await store.get_blob(parent, digest)

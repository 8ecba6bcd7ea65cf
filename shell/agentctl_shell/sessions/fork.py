"""A new session from an earlier point of another."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack

from attrs import evolve

from agentctl_core.facts import ArtifactChanged, MessageQueued, ToolStarted
from agentctl_core.inputs import Fork
from agentctl_core.journal.format import Entry, numbered
from agentctl_core.journal.restore import Restorer
from agentctl_core.state import State
from agentctl_shell.config import load_options
from agentctl_shell.environment import Environment, now
from agentctl_shell.errors import UsageError
from agentctl_shell.runtime.fixtures import check_writable
from agentctl_shell.runtime.journal import DamagedJournal, Journal, JournalReader, Stored
from agentctl_shell.sessions import setup
from agentctl_shell.sessions.catalog import summarise
from agentctl_shell.sessions.control import write_step
from agentctl_shell.sessions.request import Order
from agentctl_shell.stores.base import Lease, Store
from agentctl_shell.tools.registry import Site


async def fork(
    store: Store, parent: str, at: int, session: str, vet: Callable[[Lease, State], Awaitable[None]] | None = None
) -> None:
    """Copy whole steps, up to the one that holds event `at`. The parent is only read, and `vet` can refuse."""
    reader = await JournalReader.open(store, parent)
    kept, started = await _split(reader, at)
    assert reader.lines.header, "a journal with entries has a header"
    restorer = Restorer(session)
    for entry in kept:
        restorer.add(entry)
    open_calls = [call.id for agent in restorer.state.agents.values() for call in agent.calls]
    in_doubt = tuple(each for each in open_calls if started is None or each in started)

    lease = await store.acquire(session, create=True)
    try:
        if await (await store.open(session)).read():
            raise UsageError(f"Session {session!r} exists already. Give the fork another --id.")
        if vet:
            await vet(lease, restorer.state)
        async for blob in _blobs(store, parent, kept):
            await store.put_blob(session, blob)
        journal = Journal(lease, evolve(reader.lines.header, session=session, trace=""), Stored())
        state = await write_step(journal, restorer.state, Fork(now(), parent, in_doubt), after=kept)
        await lease.describe(summarise(state, restorer.created, now()))
    finally:
        await lease.release()


async def rehearse(environment: Environment, order: Order, lease: Lease, state: State) -> None:
    """Set the order's run up and drop it, so that a wrong option is found before the fork's id is spent."""
    environment = evolve(environment, notify=lambda _: None)  # the run gives the notices
    options = load_options(
        order.given,
        env=environment.env,
        cwd=environment.cwd,
        notify=environment.notify,
        remembered=state.settings.options,
    )
    site = Site(environment, options, setup.redactor_for(environment, options), order.session, lease.scratch)
    async with AsyncExitStack() as stack:
        await setup.assemble(site, lease, stack, prompt="", previous=state.settings, keep_raw=False)
    if order.record:
        check_writable(order.record)


async def _split(reader: JournalReader, at: int) -> tuple[list[Entry], set[str] | None]:
    """The entries to keep, and every call that the parent or its own parents started: None if damage hides which."""
    kept: list[Entry] = []
    started: set[str] = set()
    try:
        async for entry in reader:
            started.update(fact.call_id for fact in entry.facts if isinstance(fact, ToolStarted))
            started.update(entry.input.started if isinstance(entry.input, Fork) else ())
            if not kept or kept[-1].seq < at:
                kept.append(entry)
    except DamagedJournal:
        if not kept or kept[-1].seq < at:
            raise
        return kept, None
    if not reader.seq:
        raise UsageError(f"Session {reader.session!r} has no events yet. Fork it once a run of it has begun.")
    if not 1 <= at <= reader.seq:
        raise UsageError(f"Session {reader.session!r} has the events 1 to {reader.seq}. Give --at one of those.")
    if len(kept) > 1 and _only_starts_run(kept[-1], at):
        kept.pop()
    return kept, started


def _only_starts_run(entry: Entry, at: int) -> bool:
    """Whether the point is the start of a run, before the message that came with it."""
    return any(isinstance(fact, MessageQueued) for fact in entry.facts) and numbered(entry)[0][0] == at


async def _blobs(store: Store, parent: str, entries: list[Entry]) -> AsyncIterator[bytes]:
    changes = (fact.change for entry in entries for fact in entry.facts if isinstance(fact, ArtifactChanged))
    for digest in {part["blob"] for change in changes for part in change["parts"] if "blob" in part}:
        yield await store.get_blob(parent, digest)

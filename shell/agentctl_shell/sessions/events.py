"""A session's stored events, and those still to come."""

import asyncio
from collections.abc import AsyncIterator

from agentctl_core.journal.restore import events_of
from agentctl_core.util.json import Json
from agentctl_shell.ports import Store
from agentctl_shell.runtime.journal import JournalReader
from agentctl_shell.sessions import submissions

POLL_S = 0.05


async def stored_events(store: Store, session: str, *, after: int = 0, follow: bool = False) -> AsyncIterator[Json]:
    """With `follow`, until nobody runs the session or is to. History and news share one cursor: no gap, no repeat."""
    reader = await JournalReader.open(store, session)
    while True:
        goes_on = follow and await is_live(store, session)  # asked first, so that the last read sees the end
        async for entry in reader:
            if entry.seq > after:
                for event in events_of(session, entry):
                    if event["seq"] > after:
                        yield event
        if not goes_on:
            return
        await asyncio.sleep(POLL_S)


async def is_live(store: Store, session: str) -> bool:
    """Whether a process runs the session, or a worker is to."""
    return await store.is_held(session) or bool(await submissions.pending(store, session))

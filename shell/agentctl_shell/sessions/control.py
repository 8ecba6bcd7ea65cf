"""Reaching a session that another process may be running: by a letter if it does, and under the lease if not."""

import asyncio
import time
from contextlib import suppress

from agentctl_core.inputs import Amend, Cancel, CancelCause, Decide, Steer
from agentctl_core.journal.restore import events_of
from agentctl_core.util.json import well_formed
from agentctl_shell.clock import now
from agentctl_shell.errors import Hint, SessionBusy, Unavailable
from agentctl_shell.models.providers import secrets
from agentctl_shell.ports import Environment, Lease
from agentctl_shell.redaction import Redactor
from agentctl_shell.runtime.inbox import post
from agentctl_shell.runtime.journal import Journal, JournalReader, load
from agentctl_shell.sessions import local
from agentctl_shell.sessions.admission import Receipts
from agentctl_shell.sessions.catalog import summarise
from agentctl_shell.sessions.handle import Caller
from agentctl_shell.sessions.request import CancelRequest, DecideRequest, check_text

PATIENCE_S = 15.0
POLL_S = 0.02


def _redactor(environment: Environment) -> Redactor:
    """For what waits in the inbox. The runner redacts it again, with the keys that only it knows."""
    return Redactor(secrets(environment.env, {}))


async def steer(environment: Environment, session: str, message: str) -> None:
    text = _redactor(environment).text(well_formed(check_text(message)))
    await post(environment.store, session, Steer(now(), "", text))


async def cancel(environment: Environment, session: str, cause: CancelCause, caller: Caller) -> str:
    store, letter, give_up = environment.store, None, time.monotonic() + PATIENCE_S
    while time.monotonic() < give_up:
        with suppress(SessionBusy):
            async with local.leased(environment, session) as lease:
                if letter:
                    await store.discard(session, letter)
                # The holder may have paused or died before it read the letter.
                request, held = CancelRequest(session, cause), await local.read(environment, session, lease)
                return str((await local.run_in_place_of_workers(environment, request, caller, held)).finished["status"])
        # A run that was just beginning takes a letter for one that came too late for the run before.
        if letter not in dict(await store.letters(session)):
            letter = await post(store, session, Cancel(now(), cause))
        await asyncio.sleep(POLL_S)
    raise Unavailable(f"Session {session!r} has been told to stop, but its process has not done so yet.")


async def decide(environment: Environment, request: DecideRequest) -> bool:
    """Returns whether a process that runs the session took the decision, and so goes on by itself."""
    store, session = environment.store, request.session
    letters = request.letters((await load(store, session)).state, _redactor(environment))
    receipts, reader = Receipts(session, letters), await JournalReader.open(store, session)
    posted: list[str] = []

    async def is_decided() -> bool:
        """Only the journal tells whose decision counted."""
        async for entry in reader:
            receipts.add(events_of(session, entry))
        if receipts.are_in:
            receipts.check()
        return receipts.are_in

    give_up = time.monotonic() + PATIENCE_S
    while time.monotonic() < give_up:
        with suppress(SessionBusy):
            async with local.leased(environment, session) as lease:
                for name in posted:
                    await store.discard(session, name)
                if await is_decided():
                    return True
                await _record(environment, session, lease, letters)
                await is_decided()
                return False
        posted = posted or [await post(store, session, letter) for letter in letters]
        if await is_decided():
            return True
        await asyncio.sleep(POLL_S)
    raise Unavailable(
        f"The process that holds session {session!r} has not read the decision yet. It waits in the inbox.",
        Hint("To see what becomes of it", "show", session),
    )


async def _record(environment: Environment, session: str, lease: Lease, letters: tuple[Decide, ...]) -> None:
    stored = (await local.read(environment, session, lease)).stored
    assert stored.header, "a session with reviews has a header"
    state = await Journal(lease, stored.header, stored).amend(stored.state, Amend(now(), letters))
    await lease.describe(summarise(state, stored.created, now()))

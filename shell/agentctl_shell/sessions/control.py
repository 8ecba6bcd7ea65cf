"""Reaching a session that another process may be running."""

import asyncio
import time
from collections.abc import Sequence
from typing import Literal

from attrs import evolve

from agentctl_core import step
from agentctl_core.effects import Record
from agentctl_core.inputs import Amend, Cancel, CancelCause, Fork, Letter, Steer
from agentctl_core.journal.format import Entry
from agentctl_core.state import State
from agentctl_core.util.json import well_formed
from agentctl_shell.environment import Environment, now
from agentctl_shell.errors import SessionBusy, Unavailable
from agentctl_shell.models.providers import secrets
from agentctl_shell.redaction import Redactor
from agentctl_shell.runtime.inbox import post
from agentctl_shell.runtime.journal import Journal, load
from agentctl_shell.sessions import request, submissions
from agentctl_shell.sessions.catalog import summarise
from agentctl_shell.sessions.local import Run
from agentctl_shell.sessions.request import Order, Ruling
from agentctl_shell.stores.base import Lease, Store

PATIENCE_S = 15.0
POLL_S = 0.02


def _redactor(environment: Environment) -> Redactor:
    """For what waits in the inbox. The runner redacts it again, with the keys that only it knows."""
    return Redactor(secrets(environment.env, {}))


async def steer(environment: Environment, session: str, message: str) -> bool:
    """Leave a message for the next turn boundary, of this run or a later one. Returns whether one is coming."""
    text = _redactor(environment).text(well_formed(request.check_message(message)))
    await post(environment.store, session, Steer(now(), "", text))
    return await environment.store.is_held(session) or bool(await submissions.pending(environment.store, session))


async def cancel(environment: Environment, session: str, cause: CancelCause = "cancel") -> str:
    """Stop the session, running or not. Returns the status that it is left with."""
    store, letter, give_up = environment.store, None, time.monotonic() + PATIENCE_S
    while time.monotonic() < give_up:
        try:
            lease = await store.acquire(session)
        except SessionBusy:
            # A run that was just beginning takes a letter for one that came too late for the run before.
            if letter not in dict(await store.letters(session)):
                letter = await post(store, session, Cancel(now(), cause))
            await asyncio.sleep(POLL_S)
            continue
        try:
            if letter:
                await store.discard(session, letter)
            return await _cancel_idle(environment, session, cause, lease)  # its run may have paused or died first
        finally:
            await lease.release()
    raise Unavailable(f"Session {session!r} has been told to stop, but its process has not done so yet.")


async def _cancel_idle(environment: Environment, session: str, cause: CancelCause, lease: Lease) -> str:
    submission = await submissions.pending(environment.store, session)
    order = Order(session, {})
    if submission and not (await submissions.progress(environment.store, submission)).has_begun:
        order = submission.order({})  # so that its message is in the journal, for a resume
    outcome = await Run(environment, evolve(order, cancel=True, cause=cause), lambda _: None).go(lease)
    if submission:
        await submissions.close(environment.store, lease, submission)
    return str(outcome.finished["status"])


async def record_ruling(environment: Environment, session: str, ruling: Ruling) -> Literal["recorded", "delivered"]:
    """Store a decision without going on. A process that holds the session gets it, and goes on by itself."""
    store = environment.store
    try:
        lease = await store.acquire(session)
    except SessionBusy:
        letters = request.decisions(ruling, session, (await load(store, session)).state, _redactor(environment))
        return "delivered" if await _deliver(store, session, letters) else "recorded"
    try:
        stored = await load(store, session)
        amend = Amend(now(), request.decisions(ruling, session, stored.state, _redactor(environment)))
        assert stored.header, "a session with reviews has a header"
        journal = Journal(lease, stored.header, stored)
        state = await write_step(journal, stored.state, amend)
        await lease.describe(summarise(state, stored.created, amend.at))
    finally:
        await lease.release()
    return "recorded"


async def write_step(journal: Journal, state: State, input: Amend | Fork, after: Sequence[Entry] = ()) -> State:
    """Journal an input that starts no work, and so needs no runner."""
    state, effects = step(state, input)
    facts = tuple(each.fact for each in effects if isinstance(each, Record))
    await journal.write([*after, Entry(input, facts, state.seq)])
    await journal.sync()
    return state


async def _deliver(store: Store, session: str, letters: Sequence[Letter]) -> bool:
    """False if the holder left first. The letters then wait for the next run."""
    posted = {await post(store, session, letter) for letter in letters}
    for _ in range(int(PATIENCE_S / POLL_S)):
        is_held = await store.is_held(session)
        if posted.isdisjoint(name for name, _ in await store.letters(session)):
            return True
        if not is_held:
            return False
        await asyncio.sleep(POLL_S)
    return True

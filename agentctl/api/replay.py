"""`replay`, for tests."""

import asyncio
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Unpack

from agentctl.api.events import Event, as_event
from agentctl.api.options import FilePath, Policy
from agentctl.views.report.divergence import describe
from agentctl_core.journal.format import Entry
from agentctl_core.replay.compare import Replayer
from agentctl_shell.config import validators
from agentctl_shell.errors import AgentctlError, UsageError
from agentctl_shell.runtime.fixtures import POLICY, Recording, amendment
from agentctl_shell.stores import open_store_for


class Diverged(AgentctlError):
    """Today's reducer decides otherwise than the recording. The message is the diff."""

    exit_code = 6
    seq: int
    expected: Event | None  # None if today's reducer says more
    actual: Event | None  # None if it says less


def replay(recording: FilePath, *, store: FilePath | None = None, **policy: Unpack[Policy]) -> list[Event]:
    """The events of a fixture, a journal or a stored session, decided again offline. Raises Diverged.

    Rules and limits, such as `deny=` or `max_turns=`, apply as they would on a resume.
    """
    for name in policy.keys() - POLICY:
        raise UsageError(f"replay takes rules and limits, and `{name}` is neither. {validators.advice(name, POLICY)}")
    if not isinstance(recording, str | os.PathLike):
        raise validators.wrong(recording, "A recording", "a path or a session's id")
    named, place = validators.path(recording, "A recording"), None if store is None else validators.path(store, "store")
    if isinstance(recording, os.PathLike):
        file = Recording(named)
        return _compare(file, file.read_file(), policy)
    with ThreadPoolExecutor(1) as elsewhere:  # the caller's thread may have an event loop already
        return elsewhere.submit(asyncio.run, _replay_named(named, place, policy)).result()


async def _replay_named(name: str, place: str | None, policy: Mapping[str, Any]) -> list[Event]:
    store = open_store_for({"store": place}, os.environ, Path.cwd())
    try:
        recording = Recording(name, store)
        return _compare(recording, [entry async for entry in recording], policy)
    finally:
        await store.close()


def _compare(recording: Recording, entries: Iterable[Entry], policy: Mapping[str, Any]) -> list[Event]:
    events: list[Event] = []
    replayer = None
    for entry in entries:
        replayer = replayer or Replayer(recording.session, amendment(policy))
        events += map(as_event, replayer.add(entry))
        if found := replayer.divergence:
            error = Diverged(describe(recording.name, found))
            error.expected, error.actual = (as_event(each) if each else None for each in (found.expected, found.actual))
            error.seq = found.seq
            raise error
    return events

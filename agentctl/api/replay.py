"""`replay`, for tests."""

import asyncio
import os
import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Unpack

from agentctl.api.events import Event, as_event
from agentctl.api.options import FilePath, ReplayOptions
from agentctl.views.report.divergence import describe
from agentctl_core import policy
from agentctl_core.journal.format import Entry
from agentctl_core.replay.compare import Divergence, Replayer
from agentctl_core.state import State
from agentctl_shell.config import validators
from agentctl_shell.errors import AgentctlError, UsageError
from agentctl_shell.runtime.fixtures import Recording
from agentctl_shell.sessions.service import store_for
from agentctl_shell.sessions.settings import Amendment, amendment

MID_RUN = "it ends in mid-run: the run was killed or is going on, or the file is cut short"
_EARLIER_RELEASE = (
    "An earlier release made this recording. If CHANGELOG.md names that decision as mended, record it again."
)


class Diverged(AgentctlError):
    """Today's reducer decides otherwise than the recording. The message is the diff."""

    exit_code = 6
    seq: int
    expected: Event | None  # None if today's reducer says more
    actual: Event | None  # None if it says less


def replay(
    recording: FilePath,
    *,
    store: FilePath | None = None,
    config: FilePath | None = None,
    **options: Unpack[ReplayOptions],
) -> list[Event]:
    """The events of a fixture, a journal or a stored session, decided again offline. Raises Diverged.

    Rules and limits, such as `deny=`, `max_turns=` or those of the `config` file, apply as they would on a resume.
    """
    known = ReplayOptions.__annotations__
    for name in options.keys() - known:
        raise UsageError(f"replay takes rules and limits, and `{name}` is neither. {validators.advice(name, known)}")
    if not isinstance(recording, str | os.PathLike):
        raise validators.wrong(recording, "A recording", "a path or a session's id")
    named, place = validators.path(recording, "A recording"), None if store is None else validators.path(store, "store")
    amend = amendment({**options, "config": config}, env=os.environ, cwd=Path.cwd())
    if isinstance(recording, os.PathLike):
        source = Recording(named)
        entries: Iterable[Entry] = source.read_file()
    else:
        with ThreadPoolExecutor(1) as elsewhere:  # The caller's thread may have an event loop already.
            source, entries = elsewhere.submit(asyncio.run, _read(named, {"store": place, "config": config})).result()
    return _compare(source, entries, amend)


async def _read(name: str, given: Mapping[str, Any]) -> tuple[Recording, list[Entry]]:
    store = store_for(given, os.environ, Path.cwd())
    try:
        recording = Recording(name, store)
        return recording, [entry async for entry in recording]
    finally:
        await store.close()


def _compare(recording: Recording, entries: Iterable[Entry], amend: Amendment | None) -> list[Event]:
    events: list[Event] = []
    replayer = None
    for entry in entries:
        replayer = replayer or Replayer(recording.session, amend)
        events += map(as_event, replayer.add(entry))
        if found := replayer.divergence:
            error = Diverged(difference(recording.name, found, replayer.state))
            error.expected, error.actual = (as_event(each) if each else None for each in (found.expected, found.actual))
            error.seq = found.seq
            raise error
    if not (replayer and replayer.state.finished):
        warnings.warn(f"{recording.name} replays as recorded, but {MID_RUN}.", stacklevel=3)
    return events


def difference(name: str, found: Divergence, state: State) -> str:
    diff = describe(name, found)
    return diff if state.settings.policy == policy.CURRENT else f"{diff}\n{_EARLIER_RELEASE}"

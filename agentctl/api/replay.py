"""`replay`, for tests."""

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Unpack, overload

from agentctl.api.events import Event, as_event, notify
from agentctl.api.keywords import without_script
from agentctl.api.options import FilePath, LiveOptions, ReplayOptions
from agentctl.api.sync import run_blocking
from agentctl.evals.report import DIVERGED, Report
from agentctl.views.report.divergence import describe
from agentctl_core import policy
from agentctl_core.journal.format import Entry
from agentctl_core.replay.compare import Divergence, Replayer
from agentctl_core.state import State
from agentctl_shell.config import sources, validators
from agentctl_shell.errors import AgentctlError, UsageError
from agentctl_shell.ports import Environment
from agentctl_shell.runtime.fixtures import Recording
from agentctl_shell.sessions.service import store_for
from agentctl_shell.sessions.settings import Amendment, amendment

MID_RUN = "it ends in mid-run: the run was killed or is going on, or the file is cut short"
_EARLIER_RELEASE = (
    "An earlier release made this recording. If CHANGELOG.md names that decision as mended, record it again."
)


class Diverged(AgentctlError):
    """Today's reducer, or with `live` the model, decides otherwise than the recording. The message is the diff."""

    exit_code = DIVERGED
    seq: int
    expected: Event | None  # None if today's reducer says more
    actual: Event | None  # None if it says less
    report: Report | None = None  # of a live replay


def _diverged(message: str, found: Divergence, report: Report | None = None) -> Diverged:
    error = Diverged(message)
    error.seq, error.report = found.seq, report
    error.expected, error.actual = (as_event(each) if each else None for each in (found.expected, found.actual))
    return error


@overload
def replay(
    recording: FilePath,
    *,
    live: Literal[False] = False,
    store: FilePath | None = None,
    config: FilePath | None = None,
    **options: Unpack[ReplayOptions],
) -> list[Event]: ...
@overload
def replay(
    recording: FilePath,
    *,
    live: Literal[True],
    repeat: int = 1,
    pass_rate: float = 1,
    store: FilePath | None = None,
    config: FilePath | None = None,
    **options: Unpack[LiveOptions],
) -> Report: ...
def replay(
    recording: FilePath,
    *,
    live: bool = False,
    store: FilePath | None = None,
    config: FilePath | None = None,
    **options: Any,
) -> list[Event] | Report:
    """The events of a fixture, a journal or a stored session, decided again offline. Raises Diverged.

    Rules and limits, such as `deny=`, `max_turns=` or those of the `config` file, apply as they would on a resume.
    With `live`, a model is asked again and no tool runs. Then at least `pass_rate` of the trials must pass.
    """
    _check_keywords(options, validators.boolean(live, "live"))
    if not isinstance(recording, str | os.PathLike):
        raise validators.wrong(recording, "A recording", "a path or a session's id")
    named, place = validators.path(recording, "A recording"), None if store is None else validators.path(store, "store")
    if isinstance(recording, os.PathLike):
        source = Recording(named)
        entries: Iterable[Entry] = source.read_file()
    else:
        source, entries = run_blocking(_read(named, {"store": place, "config": config}))
    if live:
        return _judged(run_blocking(_try(named, entries, config=config, **options)))
    return _compare(source, entries, amendment({**options, "config": config}, env=os.environ, cwd=Path.cwd()))


def _check_keywords(options: Mapping[str, Any], live: bool) -> None:
    if_live = {*LiveOptions.__annotations__, "repeat", "pass_rate"}
    known = if_live if live else ReplayOptions.__annotations__.keys()
    for name in options.keys() - known:
        advice = "It needs live=True." if name in if_live else validators.advice(name, sorted(known))
        raise UsageError(f"replay takes no `{name}`. {advice}")


async def _try(name: str, entries: Iterable[Entry], repeat: int = 1, pass_rate: float = 1, **options: Any) -> Report:
    from agentctl.evals.trials import Trials
    from agentctl_shell.stores.memory import MemoryStore

    given, script = without_script(options)
    environment = Environment(MemoryStore(), dict(os.environ), Path.cwd(), notify, script=script)
    async with Trials.open(environment, sources.checked(given), repeat, pass_rate) as trials:
        return await trials.run(name, entries)


def _judged(report: Report) -> Report:
    if report.broken:
        failed = AgentctlError(str(report))
        failed.exit_code = report.exit_code
        raise failed
    if report.exit_code and report.difference:
        raise _diverged(str(report), report.difference.divergence, report)
    return report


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
            raise _diverged(difference(recording.name, found, replayer.state), found)
    if not (replayer and replayer.state.finished):
        warnings.warn(f"{recording.name} replays as recorded, but {MID_RUN}.", stacklevel=3)
    return events


def difference(name: str, found: Divergence, state: State) -> str:
    diff = describe(name, found)
    return diff if state.settings.policy == policy.CURRENT else f"{diff}\n{_EARLIER_RELEASE}"

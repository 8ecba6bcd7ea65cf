"""`replay`."""

import os
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from agentctl.api.replay import MID_RUN, difference
from agentctl.cli.context import Given, rendered, with_sessions
from agentctl.cli.options import with_run_options
from agentctl.evals.junit import Case, junit
from agentctl.evals.report import DIVERGED
from agentctl.evals.settings import LIVE_OPTIONS
from agentctl.evals.trials import Trials
from agentctl.terminal.console import put, tell
from agentctl.terminal.playback import player
from agentctl.views.formats import jsonl
from agentctl_core.replay.compare import Replayer
from agentctl_core.util.json import dumps
from agentctl_shell.config.options import OPTIONS
from agentctl_shell.errors import AgentctlError, UsageError
from agentctl_shell.runtime.fixtures import Recording
from agentctl_shell.sessions.service import Sessions
from agentctl_shell.sessions.settings import Amendment, amendment

Verdict = tuple[int, str]  # An exit code, and what to say of it.


@with_run_options(only=(*(name for name, option in OPTIONS.items() if option.replay), *LIVE_OPTIONS, "store", "config"))
def replay(
    recordings: Annotated[
        list[str], typer.Argument(metavar="FILE_OR_ID...", help="Fixtures, journals, folders of them or sessions.")
    ],
    *,
    json: Annotated[bool, typer.Option("--json", help="Print the events again, or with --live the results.")] = False,
    speed: Annotated[
        float | None, typer.Option(metavar="N", help="Show the run as it happened, N times as fast.")
    ] = None,
    crash_at: Annotated[
        int | None, typer.Option(metavar="SEQ", help="Show what recovery would do after a kill at this event.")
    ] = None,
    crash_sweep: Annotated[
        bool, typer.Option("--crash-sweep", help="Recover from a kill at every point, and check the invariants.")
    ] = False,
    live: Annotated[
        bool, typer.Option("--live", help="Ask a model again, run no tool, and compare the calls that aren't reads.")
    ] = False,
    repeat: Annotated[
        int | None, typer.Option(metavar="N", help="With --live, the trials of each recording. Default: 1.")
    ] = None,
    pass_rate: Annotated[
        float | None, typer.Option(metavar="R", help="With --live, the share of trials that must pass. Default: 1.")
    ] = None,
    report_file: Annotated[
        Path | None, typer.Option("--junit", metavar="FILE", help="Write a JUnit report for CI.")
    ] = None,
    given: Given,
) -> None:
    """Run today's reducer over recordings, offline, and compare its decisions. Exits 6 if they differ.

    Rules and limits, also those of a --config file, apply as they would on a resume.
    """
    if (crash_at is not None) + crash_sweep + (speed is not None) + live > 1 or (crash_sweep and json):
        raise UsageError("Give only one of --crash-at, --crash-sweep, --speed and --live. --crash-sweep has no --json.")
    if report_file and (crash_at is not None or crash_sweep):
        raise UsageError("--junit doesn't go with --crash-at or --crash-sweep.")
    typed = {OPTIONS[name].flag: given.get(name) for name in LIVE_OPTIONS} | {
        "--repeat": repeat,
        "--pass-rate": pass_rate,
    }
    for flag in (flag for flag, value in typed.items() if value is not None and not live):
        raise UsageError(f"{flag} needs --live. Without it, no model is asked.")

    async def offline(amend: Amendment | None, recording: Recording) -> Verdict:
        if crash_at is None and not crash_sweep:
            return await _replay_one(recording, amend, json, speed)
        from agentctl.cli import crash_report

        if crash_at is None:
            return await crash_report.crash_sweep(recording, amend), ""
        return await crash_report.crash_at(recording, crash_at, amend, json), ""

    async def replay_all(sessions: Sessions) -> list[Case]:
        environment, found = sessions.environment, map(sessions.recording, _expand(recordings))
        if report_file:
            _write_report(report_file, b"")  # A wrong path shows before anything is paid for.
        if not live:
            amend = amendment(given, env=environment.env, cwd=environment.cwd)
            return [await _case(each, partial(offline, amend), given) for each in found]
        count, share = 1 if repeat is None else repeat, 1 if pass_rate is None else pass_rate
        async with Trials.open(environment, given, count, share) as trials:
            return [await _case(each, partial(_try_one, trials, json), given) for each in found]

    cases = with_sessions(given, replay_all)
    if report_file:
        _write_report(report_file, junit(cases))
    # A recording that could not be read outweighs one that differs.
    raise typer.Exit(min({each.exit_code for each in cases} - {0}, default=0))


async def _case(recording: Recording, judge: Callable[[Recording], Awaitable[Verdict]], given: Given) -> Case:
    began = time.monotonic()
    try:
        code, text = await judge(recording)
    except AgentctlError as error:
        code, text = error.exit_code, f"agentctl: {rendered(error.notice, given)}"
    if text:
        tell(text)
    return Case(recording.name, code, text, time.monotonic() - began)


async def _try_one(trials: Trials, json: bool, recording: Recording) -> Verdict:
    report = await trials.run(recording.name, [entry async for entry in recording])
    if json:
        put(dumps(report.as_json()) + b"\n")
    return report.exit_code, str(report)


def _write_report(path: Path, report: bytes) -> None:
    """With its value forgotten, --junit would take the first recording's name."""
    try:
        if path.is_file():
            with path.open("rb") as old:
                if old.read(1) not in (b"", b"<"):
                    raise UsageError(f"{path} is not XML, and --junit replaces nothing else. Give it another path.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(report)
    except OSError as error:
        raise UsageError(f"Can't write the report {path}: {error.strerror}. Give --junit another path.") from None


def _expand(names: list[str]) -> list[str]:
    expanded = []
    for name in names:
        files = sorted(map(str, Path(name).rglob("*.jsonl"))) if os.path.isdir(name) else [name]
        if not files:
            raise UsageError(f"The folder {name} holds no *.jsonl file. Make one with `agentctl run --record FILE`.")
        expanded += files
    return expanded


async def _replay_one(recording: Recording, amend: Amendment | None, json: bool, speed: float | None) -> Verdict:
    replayer = None
    async with nullcontext() if speed is None else player(speed, json=json) as play:
        async for entry in recording:
            replayer = replayer or Replayer(recording.session, amend)
            events = replayer.add(entry)
            if play:
                await play(events)
            elif json:
                put(jsonl.encode(events))
            if replayer.divergence:
                break
    if replayer and replayer.divergence:
        return DIVERGED, difference(recording.name, replayer.divergence, replayer.state)
    unfinished = "" if replayer and replayer.state.finished else f", but {MID_RUN}"
    return 0, f"{recording.name}: {replayer.state.seq if replayer else 0} events, as recorded{unfinished}"

"""`replay`."""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from agentctl.api.replay import MID_RUN, difference
from agentctl.cli.context import Given, rendered, with_sessions
from agentctl.cli.options import with_run_options
from agentctl.terminal.console import put, tell
from agentctl.terminal.playback import player
from agentctl.views.formats import jsonl
from agentctl_core.replay.compare import Replayer
from agentctl_shell.config.options import OPTIONS
from agentctl_shell.errors import AgentctlError, UsageError
from agentctl_shell.runtime.fixtures import Recording
from agentctl_shell.sessions.service import Sessions
from agentctl_shell.sessions.settings import Amendment, amendment

DIVERGED = 6


@with_run_options(only=(*(name for name, option in OPTIONS.items() if option.replay), "store", "config"))
def replay(
    recordings: Annotated[
        list[str], typer.Argument(metavar="FILE_OR_ID...", help="Fixtures, journals, folders of them or sessions.")
    ],
    *,
    json: Annotated[bool, typer.Option("--json", help="Print the events again.")] = False,
    speed: Annotated[
        float | None, typer.Option(metavar="N", help="Show the run as it happened, N times as fast.")
    ] = None,
    crash_at: Annotated[
        int | None, typer.Option(metavar="SEQ", help="Show what recovery would do after a kill at this event.")
    ] = None,
    crash_sweep: Annotated[
        bool, typer.Option("--crash-sweep", help="Recover from a kill at every point, and check the invariants.")
    ] = False,
    given: Given,
) -> None:
    """Run today's reducer over recordings, offline, and compare its decisions. Exits 6 if they differ.

    Rules and limits, also those of a --config file, apply as they would on a resume.
    """
    if (crash_at is not None) + crash_sweep + (speed is not None) > 1 or (crash_sweep and json):
        raise UsageError("Give only one of --crash-at, --crash-sweep and --speed. --crash-sweep has no --json.")

    async def replay_one(recording: Recording, amend: Amendment | None) -> int:
        if crash_at is None and not crash_sweep:
            return await _replay_one(recording, amend, json, speed)
        from agentctl.cli import crash_report

        if crash_at is None:
            return await crash_report.crash_sweep(recording, amend)
        return await crash_report.crash_at(recording, crash_at, amend, json)

    async def replay_all(sessions: Sessions) -> int:
        codes, amend = set(), amendment(given, env=sessions.environment.env, cwd=sessions.environment.cwd)
        for name in _expand(recordings):
            try:
                codes.add(await replay_one(sessions.recording(name), amend))
            except AgentctlError as error:
                tell(f"agentctl: {rendered(error.notice, given)}")
                codes.add(error.exit_code)
        return min(codes - {0}, default=0)  # a recording that could not be read outweighs one that differs

    raise typer.Exit(with_sessions(given, replay_all))


def _expand(names: list[str]) -> list[str]:
    expanded = []
    for name in names:
        files = sorted(map(str, Path(name).rglob("*.jsonl"))) if os.path.isdir(name) else [name]
        if not files:
            raise UsageError(f"The folder {name} holds no *.jsonl file. Make one with `agentctl run --record FILE`.")
        expanded += files
    return expanded


async def _replay_one(recording: Recording, amend: Amendment | None, json: bool, speed: float | None) -> int:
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
        tell(difference(recording.name, replayer.divergence, replayer.state))
        return DIVERGED
    unfinished = "" if replayer and replayer.state.finished else f", but {MID_RUN}"
    tell(f"{recording.name}: {replayer.state.seq if replayer else 0} events, as recorded{unfinished}")
    return 0

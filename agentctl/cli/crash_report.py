"""`replay --crash-at` and `replay --crash-sweep`."""

from collections.abc import Iterator

from agentctl.terminal.console import put, tell
from agentctl.views.formats import jsonl
from agentctl.views.text.escape import one_line
from agentctl_core.effects import CallModel, Execute
from agentctl_core.replay.crash_sweep import Crash, Outlook
from agentctl_core.replay.invariants import Violation
from agentctl_core.util.json import Json, dumps
from agentctl_shell.errors import UsageError
from agentctl_shell.runtime.fixtures import Recording
from agentctl_shell.sessions.settings import Amendment

VIOLATED = 6
WIDTH = 160

_IF = {
    None: "On resume:",
    "collected": "If it ran, and its result can be collected:",
    "not_started": "If it provably never started:",
    "unknown": "If what became of it can't be established:",
}
_DETAILS = ("call_id", "message_id", "phase", "stop_reason", "finding", "outcome", "reason", "hook", "status")


async def crash_at(recording: Recording, seq: int, amend: Amendment | None, json: bool) -> int:
    """A step is stored whole or not at all, so the crash falls after the step that holds event `seq`."""
    crash = None
    try:
        async for entry in recording:
            crash = crash or Crash(recording.session, amend)
            crash.add(entry)
            if crash.state.seq >= seq:
                break
        if not crash or not 1 <= seq <= crash.state.seq:
            last = crash.state.seq if crash else 0
            raise UsageError(f"{recording.name} has the events 1 to {last}. Give --crash-at one of those.")
        outlooks = crash.outlooks()
    except Violation as violation:
        return _report(recording, seq, violation)
    if json:
        put(jsonl.encode([_as_json(crash, outlook) for outlook in outlooks]))
    else:
        put("".join(f"{line}\n" for line in _describe(recording.name, crash, outlooks)))
    return 0


async def crash_sweep(recording: Recording, amend: Amendment | None) -> int:
    crash, points, recoveries = None, 0, 0
    async for entry in recording:
        crash = crash or Crash(recording.session, amend)
        try:
            crash.add(entry)
            recoveries += len(crash.outlooks()) + len(crash.outlooks(crashes_again=True))
        except Violation as violation:
            return _report(recording, entry.seq, violation)
        points += 1
    tell(f"{recording.name}: {points} crash points, {recoveries} recoveries, no violation")
    return 0


def _report(recording: Recording, seq: int, violation: Violation) -> int:
    tell(f"{recording.name}: violation at seq {seq}: {violation}")
    return VIOLATED


def _as_json(crash: Crash, outlook: Outlook) -> Json:
    upcoming = [
        {"model": work.model} if isinstance(work, CallModel) else {"call_id": work.call_id, "name": work.name}
        for work in outlook.next
    ]
    point = {"crash_after": crash.state.seq, "in_flight": [call.id for call in crash.in_flight()]}
    return {**point, "finding": outlook.finding, "events": outlook.events, "next": upcoming}


def _describe(name: str, crash: Crash, outlooks: list[Outlook]) -> Iterator[str]:
    yield one_line(f"{name}: killed after event {crash.state.seq}, in phase {crash.state.root.phase}", 10 * WIDTH)
    for call in crash.in_flight():
        yield one_line(f"In flight: {call.id} ({call.effect}) {call.name} {dumps(call.input).decode()}", WIDTH)
    for outlook in outlooks:
        yield f"\n{_IF[outlook.finding]}"
        for event in outlook.events:
            details = " ".join(str(event[field]) for field in _DETAILS if event.get(field))
            yield f"{event['seq']:6} " + one_line(f"{event['type']} {details}", WIDTH)
        for work in outlook.next:
            yield "  then " + one_line(_upcoming(work), WIDTH)


def _upcoming(work: CallModel | Execute) -> str:
    if isinstance(work, CallModel):
        return f"it asks {work.model}"
    return f"it runs {work.call_id}: {work.name} {dumps(work.input).decode()}"

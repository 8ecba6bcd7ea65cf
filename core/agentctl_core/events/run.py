"""The events of runs, sub-agents and hooks."""

from typing import get_args

from agentctl_core import facts as f
from agentctl_core.events.fields import CALL_ID, MODEL, count, event, flag, listing, maybe_error, reference, spend, text
from agentctl_core.settings import HookPoint

_SUBSESSION = text("The `session` of the sub-agent's events.").of(lambda e: e.child)
_ENDING = {
    "status": text("How it ended.", *get_args(f.Status)).of(lambda e: e.ending.status),
    "text": text("The answer, or as much of it as there is.").of(lambda e: e.ending.text),
    "error": maybe_error("What went wrong, if anything did.", lambda e: e.ending.error),
    "limit": text("The limit that was reached, if any.", *get_args(f.Limit)).or_null().of(lambda e: e.ending.limit),
}
_WAITING = listing("Those calls, and why each waits. Null in a run of release 0.1.", reference("waiting_call"))

EVENTS = (
    event(
        "run_started",
        f.RunStarted,
        "A process has taken up the session. It is the first event of each run.",
        model=MODEL,
        resumed=flag("Whether the session had events before."),
    ),
    event(
        "run_finished",
        f.RunFinished,
        "The run is over. It is the last event of each, unless the process is killed or hands over.",
        **_ENDING,
        exit_code=count("The exit code of the command."),
        **spend("the whole session, with sub-agents and earlier runs"),
        turns=count("The turns of the whole session."),
        pending=listing("The ids of the calls that await a decision.", {"type": "string"}).of(lambda e: [*e.pending]),
        waiting=_WAITING.or_null().worded().of(lambda e: None if e.waiting is None else [*e.waiting]),
        denied=count("How many calls of this exchange were denied. Null in a run of release 0.1.").or_null().worded(),
    ),
    event(
        "run_handed_over",
        f.HandedOver,
        "A worker or server that is stopping has left the session at a safe point, for another to go on.",
        "Handed over to another process",
    ),
    event(
        "session_forked",
        f.Forked,
        "The events before this one are a copy of the beginning of another session.",
        parent=text("That session."),
    ),
    event(
        "phase_changed",
        f.PhaseChanged,
        "The agent's state machine has moved.",
        phase=text("The new phase.", *get_args(f.Phase)),
    ),
    event(
        "warning",
        f.Warned,
        "Something is amiss, and the run goes on.",
        "Warning: {message}",
        kind=text("What a script can act on.", *get_args(f.WarningKind)),
        message=text("For a person.").worded(),
    ),
    event(
        "hook_completed",
        f.HookRan,
        "A hook has answered.",
        hook=text("Its name."),
        on=text("The point at which it ran.", *get_args(HookPoint)),
        call_id=text("The call, at the two tool points.").or_null().of(lambda e: e.subject or None),
        action=text("What it did. A timeout is a crash.", "pass", "block", "rewrite", "crash").of(
            lambda e: e.verdict.action
        ),
        reason=text("The reason that it gave. It may be empty.").of(lambda e: e.verdict.reason),
        blocked=flag("Whether it stopped what it guards.").of(lambda e: e.blocks),
    ),
    event(
        "subsession_spawned",
        f.ChildSpawned,
        "A `delegate` call has started a sub-agent, or a check its critic. Then `call_id` is the check's id.",
        call_id=CALL_ID,
        subsession=_SUBSESSION,
        agent=text("Its profile.").of(lambda e: e.profile),
        task=text("What it is asked to do.").worded(),
    ),
    event(
        "subsession_finished",
        f.ChildFinished,
        "The sub-agent is done.",
        call_id=CALL_ID,
        subsession=_SUBSESSION,
        **_ENDING,
    ),
)

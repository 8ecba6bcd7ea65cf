"""Events: the public face of facts. docs/events.md describes each one."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from attrs import asdict

from agentctl_core import facts as f
from agentctl_core.effects import Record, Show
from agentctl_core.pieces import Failure, Metered, Usage
from agentctl_core.util.json import Json

VERSION = 1
DELTA_TYPES = frozenset({"text_delta", "reasoning_delta", "tool_input_delta"})


def durable(session: str, at: int, record: Record) -> Json:
    """The event of a public fact."""
    kind, fields = _FACES[type(record.fact)]
    event = {**_envelope(session, record.fact.agent, at, record.seq), "type": kind, **fields(record.fact)}
    if isinstance(record.fact, f.ChildSpawned | f.ChildFinished):
        event["subsession"] = f"{session}/{record.fact.child}"
    return event


def ephemeral(session: str, at: int, show: Show) -> list[Json]:
    envelope = _envelope(session, show.agent, at, show.seq)
    return [{**envelope, "type": kind, **fields} for kind, fields in show.deltas]


def _envelope(session: str, agent: str, at: int, seq: int) -> Json:
    envelope = {"v": VERSION, "type": "", "seq": seq, "ts": timestamp(at), "session": session}
    if agent:
        path = f"{session}/{agent}"
        lineage = {"root": session, "parent": path.rpartition("/")[0], "depth": agent.count("/") + 1}
        envelope |= {"session": path, "lineage": lineage}
    return envelope


@lru_cache(maxsize=16)
def timestamp(at: int) -> str:
    """RFC 3339 in UTC, to the millisecond."""
    from datetime import datetime, timedelta

    return (datetime(1970, 1, 1) + timedelta(milliseconds=at)).isoformat(timespec="milliseconds") + "Z"


def _spend(metered: Metered | None) -> Json:
    return {"usage": asdict(metered.usage if metered else Usage()), "cost_usd": metered and metered.cost_usd}


def _error(failure: Failure | None) -> Json | None:
    if not failure:
        return None
    hint = {} if failure.retry_after_ms is None else {"retry_after_ms": failure.retry_after_ms}
    return {"kind": failure.kind, "message": failure.message, **hint}


def _ending(ending: f.Ending) -> Json:
    return {"status": ending.status, "text": ending.text, "error": _error(ending.error), "limit": ending.limit}


def _run_finished(fact: f.RunFinished) -> Json:
    totals = {**_spend(fact.metered), "turns": fact.turns, "pending": list(fact.pending)}
    return {**_ending(fact.ending), "exit_code": fact.exit_code, **totals}


def _message_completed(fact: f.MessageCompleted) -> Json:
    reply = fact.reply
    calls = [{"call_id": c.id, "name": c.name, "input": c.input} for c in reply.calls if c.input is not None]
    content = {"text": reply.text, "reasoning": reply.reasoning, "tool_calls": calls}
    outcome = {**_spend(fact.metered), "error": _error(fact.failure), "first_token_ms": fact.first_token_ms}
    return {"message_id": fact.message_id, "stop_reason": fact.stop, **content, **outcome}


def _tool_completed(fact: f.ToolCompleted) -> Json:
    result = {"output": fact.result.output, "is_error": fact.result.is_error, "outcome": fact.result.outcome}
    return {
        "call_id": fact.call_id,
        "name": fact.name,
        **result,
        "duration_ms": fact.duration_ms,
        "cached": fact.cached,
    }


def _hook_completed(fact: f.HookRan) -> Json:
    verdict = {"action": fact.verdict.action, "reason": fact.verdict.reason, "blocked": fact.blocks}
    return {"hook": fact.hook, "on": fact.on, "call_id": fact.subject or None, **verdict}


def _copy(*names: str) -> Callable[[Any], Json]:
    return lambda fact: {name: getattr(fact, name) for name in names}


_FACES: dict[type, tuple[str, Callable[[Any], Json]]] = {
    f.RunStarted: ("run_started", _copy("model", "resumed")),
    f.RunFinished: ("run_finished", _run_finished),
    f.Forked: ("session_forked", _copy("parent")),
    f.PhaseChanged: ("phase_changed", _copy("phase")),
    f.UserSaid: ("user_message", lambda e: {"text": e.prompt.text, "images": len(e.prompt.images)}),
    f.ModelNotified: ("model_notified", lambda e: {"reason": e.note, "text": e.text}),
    f.TurnStarted: ("turn_started", _copy("turn")),
    f.TurnCompleted: ("turn_completed", lambda e: {"turn": e.turn, **_spend(e.metered)}),
    f.MessageStarted: ("message_started", _copy("turn", "message_id", "model")),
    f.MessageCompleted: ("message_completed", _message_completed),
    f.RetryScheduled: (
        "retry_scheduled",
        lambda e: {"attempt": e.attempt, "delay_ms": e.delay_ms, "error": _error(e.failure)},
    ),
    f.ModelChanged: ("model_changed", lambda e: {"model": e.model, "error": _error(e.failure)}),
    f.Compacted: (
        "compaction_completed",
        lambda e: {"messages": e.cut, **_copy("summary", "tokens_before", "tokens_after")(e)},
    ),
    f.CallAnnounced: ("tool_input_started", _copy("message_id", "call_id", "name")),
    f.CallDetected: (
        "tool_input_completed",
        lambda e: {"message_id": e.message_id, "call_id": e.call.id, "name": e.call.name, "input": e.call.input},
    ),
    f.ReviewRequested: ("tool_review_requested", _copy("call_id", "name", "input", "reason", "preview")),
    f.Reviewed: ("tool_reviewed", _copy("call_id", "approved", "reason", "always")),
    f.ToolStarted: ("tool_executing", _copy("call_id", "name", "input", "effect", "attempt", "key")),
    f.ToolProgressed: ("tool_progress", _copy("call_id", "text")),
    f.ToolRecovered: ("tool_recovered", _copy("call_id", "finding")),
    f.ToolCompleted: ("tool_completed", _tool_completed),
    f.HookRan: ("hook_completed", _hook_completed),
    f.ChildSpawned: ("subsession_spawned", lambda e: {"call_id": e.call_id, "agent": e.profile, "task": e.task}),
    f.ChildFinished: ("subsession_finished", lambda e: {"call_id": e.call_id, **_ending(e.ending)}),
    f.ArtifactChanged: ("artifact_updated", lambda e: {"call_id": e.call_id, **e.artifact, **e.change}),
}

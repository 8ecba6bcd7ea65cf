"""The audit record: each call, what was decided about it, and what came of it."""

from collections import Counter
from collections.abc import Iterable, Sequence

from agentctl_core.util.json import Json

_STATUSES = {"ok": "completed", "unknown": "unknown"}  # any other outcome is a failure


def audit(events: Iterable[Json]) -> list[Json]:
    calls: dict[str, Json] = {}
    for event in events:
        if event["type"] == "message_completed":
            for made in event["tool_calls"]:
                calls.setdefault(made["call_id"], _new_call(event, made))
        elif event["type"] in ("tool_review_requested", "tool_executing", "tool_completed"):
            _update(calls.setdefault(event["call_id"], _new_call(event, event)), event)
        elif call := calls.get(event.get("call_id") or ""):
            _update(call, event)
    return list(calls.values())


def _new_call(event: Json, made: Json) -> Json:
    return {
        "call_id": made["call_id"],
        "session": event["session"],
        "seq": event["seq"],
        "name": made["name"],
        "input": made.get("input"),
        "status": "pending",
        "attempts": 0,
        **dict.fromkeys(("effect", "outcome", "output", "started_at", "finished_at", "duration_ms", "subsession")),
        "decisions": [],
        "recoveries": [],
        "hooks": [],
    }


def _pick(event: Json, *names: str) -> Json:
    return {name: event[name] for name in names}


def _update(call: Json, event: Json) -> None:
    match event["type"]:
        case "tool_review_requested":
            asked = {"seq": event["seq"], "asked_at": event["ts"], "cause": event["reason"], "input": event["input"]}
            call["decisions"].append(
                asked | dict.fromkeys(("decided_at", "approved", "reason", "always", "by", "correction"))
            )
        case "tool_reviewed" if call["decisions"]:
            call["decisions"][-1] |= {"decided_at": event["ts"], **_pick(event, "approved", "reason", "always", "by")}
            call["decisions"][-1]["correction"] = event["input"]
        case "tool_executing":
            call |= {"status": "running", "attempts": event["attempt"], **_pick(event, "input", "effect")}
            call["started_at"] = call["started_at"] or event["ts"]
        case "tool_recovered":
            call["recoveries"].append(_pick(event, "seq", "ts", "finding"))
            call["status"] = {"unknown": "unknown", "not_started": "pending"}.get(event["finding"], call["status"])
        case "hook_completed":
            call["hooks"].append(_pick(event, "seq", "hook", "on", "action", "reason"))
        case "subsession_spawned":
            call["subsession"] = event["subsession"]
        case "tool_completed":
            call |= {"status": _STATUSES.get(event["outcome"], "failed"), "finished_at": event["ts"]}
            call |= _pick(event, "outcome", "output", "duration_ms")


def tool_totals(calls: Sequence[Json]) -> list[Json]:
    """The tool that took longest comes first."""
    by_name: dict[str, list[Json]] = {}
    for call in calls:
        by_name.setdefault(call["name"], []).append(call)
    return sorted((_totals(*each) for each in by_name.items()), key=lambda tool: -tool["duration_ms"])


def _totals(name: str, calls: Sequence[Json]) -> Json:
    statuses, durations = Counter(call["status"] for call in calls), [call["duration_ms"] or 0 for call in calls]
    counts = {status: statuses[status] for status in ("pending", "running", "completed", "failed", "unknown")}
    return {"name": name, "calls": len(calls), **counts, "duration_ms": sum(durations), "longest_ms": max(durations)}

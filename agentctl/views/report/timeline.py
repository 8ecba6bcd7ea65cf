"""A session's figures, from its durable events: what `show --json` prints, and the other forms of `show` draw."""

from collections.abc import Iterable, Sequence

from attrs import asdict

from agentctl.views.report.audit import audit, tool_totals
from agentctl.views.report.steps import Steps, moment
from agentctl_core.pieces import Usage
from agentctl_core.util.json import Json


def report(events: Sequence[Json], status: str | None = None) -> Json:
    """Only the store knows the `status` of a session that is running or queued."""
    steps, calls, turns = Steps(events).all, audit(events), _turns(events)
    runs = [step for step in steps if step["kind"] == "run"]
    return {
        "session": events[0]["session"],
        "status": status or ending(events).get("status", "interrupted"),
        "model": next((event["model"] for event in reversed(events) if event["type"] == "run_started"), None),
        "started_at": events[0]["ts"],
        "seq": events[-1]["seq"],
        "elapsed_ms": _between(events[0], events[-1]),
        "running_ms": sum(run["duration_ms"] for run in runs),
        **_total(turns),
        "turns": turns,
        "steps": steps,
        "tools": tool_totals(calls),
        "calls": calls,
    }


def ending(events: Sequence[Json]) -> Json:
    """The last run's `run_finished`, or nothing if it has none."""
    edges = (each for each in reversed(events) if each["type"] in ("run_started", "run_finished"))
    last = next(edges, {})
    return last if "status" in last else {}


def _between(first: Json, last: Json) -> int:
    return max(moment(last) - moment(first), 0)


def _turns(events: Iterable[Json]) -> list[Json]:
    turns: list[Json] = []
    latest: dict[str, Json] = {}  # by session
    for event in events:
        turn = latest.get(event["session"])
        if event["type"] == "turn_started":
            turns.append({name: event[name] for name in ("session", "turn", "seq")} | _total([]))
            latest[event["session"]] = turns[-1]
        elif turn and event["type"] == "message_completed":
            turn |= _total([turn, event])
        elif turn and event["type"] == "turn_completed":  # it also counts a request for a summary, which has no event
            turn |= _total([event])
    return turns


def _total(spends: Sequence[Json]) -> Json:
    """The cost is unknown if tokens went unpriced. An attempt that used none has no price, and doesn't count."""
    usage = {name: sum(each["usage"][name] for each in spends) for name in asdict(Usage())}
    costs = [each["cost_usd"] for each in spends if each["cost_usd"] is not None or any(each["usage"].values())]
    return {"usage": usage, "cost_usd": round(sum(costs), 12) if costs and None not in costs else None}

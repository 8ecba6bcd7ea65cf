"""A whole flow as `show` reports it: the sessions of its steps on one clock."""

from collections.abc import Sequence

from agentctl.flows.run import FLOW_LABEL
from agentctl.views.report import timeline
from agentctl.views.report.audit import tool_totals
from agentctl.views.report.steps import moment
from agentctl.views.report.transcript import transcript
from agentctl_core.util.json import Json
from agentctl_shell.sessions.service import Sessions


async def flow_report(sessions: Sessions, flow: str) -> tuple[Json, list[Json]] | None:
    """The figures and the transcript, in the forms that one session has them. None if no flow has that id."""
    statuses = {
        each["session"]: each["status"]
        for each in await sessions.summaries()
        if each.get("labels", {}).get(FLOW_LABEL) == flow and each["session"].startswith(f"{flow}.")
    }
    found = [[event async for event in sessions.events(session)] for session in statuses]
    begun = sorted(filter(None, found), key=lambda events: (events[0]["ts"], events[0]["session"]))
    return _report(flow, begun, statuses) if begun else None


def _report(flow: str, sessions: Sequence[Sequence[Json]], statuses: Json) -> tuple[Json, list[Json]]:
    origin, steps, entries = moment(sessions[0][0]), [], []
    reports = [timeline.report(events, statuses[events[0]["session"]]) for events in sessions]
    for events, each in zip(sessions, reports, strict=True):
        name, offset = each["session"].removeprefix(f"{flow}."), moment(events[0]) - origin
        for step in each["steps"]:
            label = f"{name}: {step['label']}" if step["kind"] == "run" else step["label"]
            depth = step["depth"] + (step["kind"] != "run")
            steps.append(step | {"label": label, "depth": depth, "start_ms": step["start_ms"] + offset})
        heading = {"seq": 1, "session": each["session"], "depth": 0, "role": "note", "parts": []}
        entries.append(heading | {"title": f"Step {name}", "outcome": each["status"]})
        entries += [entry | {"depth": entry["depth"] + 1} for entry in transcript(events, each["calls"])]
    turns, calls = ([row for each in reports for row in each[name]] for name in ("turns", "calls"))
    costs = [each["cost_usd"] for each in reports if each["cost_usd"] is not None or any(each["usage"].values())]
    latest = {_without_version(each["session"], flow): each["status"] for each in reports}
    return {
        "session": flow,
        "sessions": [each["session"] for each in reports],
        "status": next((status for status in latest.values() if status != "completed"), "completed"),
        "model": ", ".join(dict.fromkeys(each["model"] for each in reports if each["model"])),
        "started_at": reports[0]["started_at"],
        "elapsed_ms": max(moment(events[-1]) for events in sessions) - origin,
        "running_ms": sum(each["running_ms"] for each in reports),
        "usage": {name: sum(each["usage"][name] for each in reports) for name in reports[0]["usage"]},
        "cost_usd": round(sum(costs), 12) if costs and None not in costs else None,
        "turns": turns,
        "steps": steps,
        "tools": tool_totals(calls),
        "calls": calls,
    }, entries


def _without_version(session: str, flow: str) -> str:
    return session.removeprefix(f"{flow}.").partition(".v")[0]

"""Progress for a log: one plain line for each thing that happens."""

from agentctl.views.text import phrases
from agentctl.views.text.escape import loggable
from agentctl.views.text.phrases import brief
from agentctl_core.events import DELTA_TYPES
from agentctl_core.util.json import Json


def log_lines(events: list[Json]) -> str:
    told = [(event, line) for event in events if event["type"] not in DELTA_TYPES and (line := _line(event))]
    return "".join([loggable(f"{event['ts'][11:19]} {_agent(event)}{line}\n") for event, line in told])


def _agent(event: Json) -> str:
    return f"  [{event['session'].partition('/')[2]}] " if "lineage" in event else ""


def _line(event: Json) -> str | None:
    match event["type"]:
        case "run_started":
            return (
                f"{'Resumed' if event['resumed'] else 'Started'} {brief(event['session'])} on {brief(event['model'])}"
            )
        case "turn_started":
            return f"Turn {event['turn']}"
        case "tool_executing":
            return f"  {brief(event['name'])} {phrases.subject(event['name'], event['input'])}".rstrip()
        case "tool_completed":
            return f"  {brief(event['name'])}: {event['outcome']} in {phrases.duration(event['duration_ms'])}"
        case "subsession_spawned":
            return f"  [{event['subsession'].partition('/')[2]}] {brief(event['agent'])}: {brief(event['task'])}"
        case "run_finished":
            return f"{event['status'].capitalize()}: {'; '.join(phrases.totals(event))}"
    return phrases.news(event)

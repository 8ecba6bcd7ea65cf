"""Events in a few words, the same in every view."""

from agentctl.views.text.escape import one_line
from agentctl_core.events import TYPES
from agentctl_core.util.json import Json, dumps

MAX_CHARS = 200  # of one piece of outside text in a line of progress
CRASH = "The process had died; the session was resumed"

_SUBJECTS = {
    "bash": ("command",), "read": ("path",), "write": ("path",), "edit": ("path",),
    "grep": ("pattern", "path"), "find": ("pattern", "path"), "delegate": ("agent",), "submit_plan": ("plan",),
    "create_artifact": ("name",), "append_artifact": ("artifact",), "append_artifact_data": ("artifact",),
    "replace_artifact_part": ("artifact",), "complete_artifact": ("artifact",),
    "fetch": ("url",), "ask_user": ("question",), "remember": ("text",), "recall": ("query",), "check": ("subject",),
}  # fmt: skip


def brief(text: str) -> str:
    return one_line(text, MAX_CHARS)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(ms: float) -> str:
    if ms < 1000:
        return f"{ms:.0f}ms"
    seconds = round(ms / 1000)
    if seconds >= 3600:
        return f"{seconds // 3600}h{seconds // 60 % 60:02}m"
    return f"{ms / 1000:.1f}s" if seconds < 60 else f"{seconds // 60}m{seconds % 60:02}s"


def dollars(cost: float) -> str:
    if 0 < cost < 0.00005:  # rounded, it would look free
        return "<$0.0001"
    return f"${cost:,.2f}" if cost >= 1 else f"${cost:.4f}"


def subject(name: str, input: Json) -> str:
    """What a call works on. The input need not fit the tool's schema."""
    values = [input[key] for key in _SUBJECTS.get(name, ()) if isinstance(input.get(key), str)]
    return brief(" in ".join(values).strip().replace("\n", " ↵ ") or (dumps(input).decode() if input else ""))


def manner(input: Json) -> str:
    """Whoever approves a command must see that it will outlast its call."""
    return " in the background" if input.get("background") else ""


def totals(finished: Json) -> list[str]:
    usage, cost = finished["usage"], finished["cost_usd"]
    tokens = f"{usage['input_tokens']:,} tokens in, {usage['output_tokens']:,} out"
    return [counted(finished["turns"], "turn"), tokens, *([] if cost is None else [dollars(cost)])]


def failure(error: Json) -> str:
    return f"{error['kind']}: {brief(error['message'])}"


def news(event: Json) -> str | None:
    """The rarer events that a person wants to hear of."""
    match event["type"]:
        case "retry_scheduled":
            return f"Retry {event['attempt']} after {duration(event['delay_ms'])} ({failure(event['error'])})"
        case "message_completed" if event["error"] and event["error"]["kind"] == "internal":
            return f"No whole reply ({failure(event['error'])})"
        case "tool_recovered":
            return f"Recovered call {brief(event['call_id'])}: {event['finding'].replace('_', ' ')}"
        case "hook_completed" if event["blocked"]:
            return f"Blocked by the hook {brief(event['hook'])}: {brief(event['reason'])}"
        case "check_completed":
            last_line = event["output"].strip().rpartition("\n")[2]
            return "The check passed" if event["passed"] else f"The check failed: {brief(last_line)}".rstrip(": ")
    return summary(event)


def summary(event: Json) -> str | None:
    """The line that the event's declaration gives, for a view that has nothing better."""
    declared = TYPES.get(event["type"])
    return one_line(declared.summary.format_map(event), 2 * MAX_CHARS) if declared and declared.summary else None

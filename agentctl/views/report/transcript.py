"""What was said and done in a session, in reading order."""

import json
from collections.abc import Iterator, Sequence

from agentctl.views.report.steps import depth_of, in_tree_order
from agentctl.views.text import phrases
from agentctl_core.events import is_run_open
from agentctl_core.util.json import Json

_PLAIN_STOPS = ("end_turn", "tool_use", "stop_sequence")


def transcript(events: Sequence[Json], calls: Sequence[Json]) -> list[Json]:
    """Entries with a `role` (user, assistant, tool or note), `title`, `outcome` and `parts`: (name, text) pairs."""
    waiting = {call["call_id"]: call for call in calls}
    entries, is_running = [], False
    for event in events:
        found = list(_entries(event, waiting))
        if event["type"] == "run_started" and is_running:
            found = [_entry("note", phrases.CRASH, "crashed")]
        is_running = is_run_open(is_running, event)
        entries += [{"seq": event["seq"], "session": event["session"], "depth": depth_of(event), **e} for e in found]
    return in_tree_order(entries)


def _entry(role: str, title: str, outcome: str = "", **parts: str | None) -> Json:
    return {"role": role, "title": title, "outcome": outcome, "parts": [[n, text] for n, text in parts.items() if text]}


def _why(error: Json | None) -> str:
    return f"{error['kind']}: {error['message']}" if error else ""


def _entries(event: Json, waiting: dict[str, Json]) -> Iterator[Json]:
    """A call stands after the message that made it. One that no message lists stands at its result."""
    match event["type"]:
        case "user_message":
            images = f" (images: {event['images']})" if event["images"] else ""
            yield _entry("user", ("Task" if "lineage" in event else "User") + images, text=event["text"])
        case "message_completed":
            stop = "" if event["stop_reason"] in _PLAIN_STOPS else event["stop_reason"]
            parts = {"reasoning": event["reasoning"], "text": event["text"], "error": _why(event["error"])}
            if stop or any(parts.values()):
                yield _entry("assistant", "Assistant", stop, **parts) | {"message_id": event["message_id"]}
            yield from (_call(waiting.pop(c["call_id"])) for c in event["tool_calls"] if c["call_id"] in waiting)
        case "tool_completed" if event["call_id"] in waiting:
            yield _call(waiting.pop(event["call_id"]))
        case _ if note := _note(event):
            yield note


def _note(event: Json) -> Json | None:
    match event["type"]:
        case "run_finished" if event["status"] != "completed":
            limit = f" ({event['limit']})" if event["limit"] else ""
            return _entry("note", f"The run ended{limit}", event["status"], error=_why(event["error"]))
        case "session_forked":
            return _entry("note", f"Forked from {event['parent']}")
        case "model_notified":
            return _entry("note", "agentctl told the model", text=event["text"])
        case "model_changed":
            return _entry("note", f"Turned to {event['model']}")
        case "compaction_completed":
            title = f"Compacted from about {event['tokens_before']:,} tokens to {event['tokens_after']:,}"
            return _entry("note", title, summary=event["summary"])
        case "hook_completed" if event["action"] != "pass":
            return _entry("note", f"Hook {event['hook']} at {event['on']}", event["action"], text=event["reason"])
        case "artifact_updated":
            return _entry("note", f"Artifact {event['name']}: {event['operation']}, version {event['version']}")
        case "check_completed" if event["passed"]:
            return _entry("note", "The check", "passed", output=event["output"])
        case "check_completed":  # Its output follows, in what the model is told.
            return _entry("note", "The check", "failed")
    summary = phrases.summary(event)
    return _entry("note", summary) if summary else None


def _call(call: Json) -> Json:
    decisions = "\n".join(map(_decision, call["decisions"]))
    parts = {"input": _arguments(call["input"]), "decision": decisions, "output": call["output"]}
    entry = _entry("tool", call["name"], call["outcome"] or call["status"], **parts)
    entry["gist"] = phrases.subject(call["name"], call["input"] or {})
    return entry | {name: call[name] for name in ("call_id", "duration_ms", "subsession")}


def _arguments(input: Json | None) -> str:
    """A line for each, with strings as they are: a command or a file's content is easier to read unquoted."""
    shown = {n: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for n, v in (input or {}).items()}
    return "\n".join(
        f"{name}:\n{text}".removesuffix("\n").replace("\n", "\n  ") if "\n" in text else f"{name}: {text}"
        for name, text in shown.items()
    )


def _decision(decision: Json) -> str:
    verdict = {None: "no decision", True: "approved", False: "denied"}[decision["approved"]]
    doubt = " after an unknown outcome" if decision["cause"] == "unknown_outcome" else ""
    always = f", and always {decision['always']}" if decision["always"] else ""
    if decision["approved"] and decision["cause"] == "question":
        verdict = "answered"
    verdict += f" by {decision['by']}" * bool(decision["by"])
    if decision["correction"] is not None:
        verdict += f", in place of {json.dumps(decision['input'], ensure_ascii=False)}"
    return f"{verdict}{doubt}{always}" + (f": {decision['reason']}" if decision["reason"] else "")

"""The JSON Schema of the events.

It is strict about what is known and open to what a later release may add: types, fields and values. So the known
values of a field are its `examples`, and no `enum`.
"""

from typing import Any, get_args

from agentctl_core import facts
from agentctl_core.events import VERSION
from agentctl_core.inputs import Finding
from agentctl_core.messages import Outcome
from agentctl_core.pieces import ErrorKind, StopReason
from agentctl_core.settings import HookPoint, ToolEffect
from agentctl_core.util.json import Json


def _text(description: str, *known: str) -> Json:
    return {"type": "string", "description": description} | ({"examples": list(known)} if known else {})


def _count(description: str, minimum: int = 0) -> Json:
    return {"type": "integer", "minimum": minimum, "description": description}


def _flag(description: str) -> Json:
    return {"type": "boolean", "description": description}


def _list(description: str, items: Json) -> Json:
    return {"type": "array", "description": description, "items": items}


def _nullable(field: Json) -> Json:
    return field | {"type": [field["type"], "null"]}


def _record(description: str, optional: tuple[str, ...] = (), /, **fields: Json) -> Json:
    required = [name for name in fields if name not in optional]
    return {"type": "object", "description": description, "properties": fields, "required": required}


def _shared(name: str, description: str) -> Json:
    return {"$ref": f"#/$defs/{name}", "description": description}


def _maybe_error(description: str) -> Json:
    return {"anyOf": [{"$ref": "#/$defs/error"}, {"type": "null"}], "description": description}


def _spend(whose: str) -> Json:
    cost = {"type": ["number", "null"], "minimum": 0, "description": "Their cost in US dollars; null if unpriced."}
    return {"usage": _shared("usage", f"The tokens of {whose}."), "cost_usd": cost}


_CALL_ID = _text("The call: the provider's id if that is present and new in the session, otherwise a minted one.")
_MESSAGE_ID = _text("The message. Each attempt has a new id.")
_NAME = _text("The tool.")
_INPUT: Json = {"type": "object", "description": "The call's arguments."}
_MODEL = _text("PROVIDER/MODEL.")
_TURN = _count("The turn of this agent, from 1.", 1)
_SUBSESSION = _text("The `session` of the sub-agent's events.")
_ENDING = {
    "status": _text("How it ended.", *get_args(facts.Status)),
    "text": _text("The answer, or as much of it as there is."),
    "error": _maybe_error("What went wrong, if anything did."),
    "limit": _nullable(_text("The limit that was reached, if any.", *get_args(facts.Limit))),
}

ENVELOPE = _record(
    "One line of `agentctl run --json`.",
    ("lineage",),
    v={"type": "integer", "const": VERSION, "description": "The version of the format."},
    type=_text("The type of the event."),
    seq=_count("Counts the durable events of the whole session tree. A delta repeats that of the last one.", 1),
    ts=_text("When it happened: RFC 3339, in UTC.") | {"pattern": r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$"},
    session=_text("The session. A sub-agent's is its parent's, a slash and a number."),
    lineage=_shared("lineage", "Only in the events of a sub-agent."),
)

SHARED = {
    "lineage": _record(
        "A sub-agent's place in the tree.",
        root=_text("The session that was started by a user."),
        parent=_text("The session that delegated to this one."),
        depth=_count("1 for a child of the root.", 1),
    ),
    "usage": _record(
        "Tokens, as the provider counted them; 0 where it gave no count.",
        input_tokens=_count("All input, cached or not."),
        output_tokens=_count("All output, with reasoning."),
        cached_tokens=_count("The part of the input that was read from the provider's cache."),
        cache_write_tokens=_count("The part of the input that was written to that cache."),
        reasoning_tokens=_count("The part of the output that was reasoning."),
    ),
    "error": _record(
        "A failure.",
        ("retry_after_ms",),
        kind=_text("What a script can act on.", *get_args(ErrorKind)),
        message=_text("For a person. The wording may change."),
        retry_after_ms=_count("How long the server asked us to wait."),
    ),
    "tool_call": _record("A call that the model made.", call_id=_CALL_ID, name=_NAME, input=_INPUT),
    "part": _record(
        "A part of an artifact.",
        ("text", "data", "base64", "blob", "media_type", "filename"),
        kind=_text("What it holds.", "text", "data", "file"),
        size=_count("Its size in bytes."),
        text=_text("The content of a text part."),
        data={"description": "The content of a data part."},
        base64=_text("The content of a file part."),
        blob=_text("The SHA-256 of content that is stored apart from the journal.") | {"pattern": "^[0-9a-f]{64}$"},
        media_type=_text("Its media type."),
        filename=_text("A name for the file."),
    ),
}

EVENTS = {
    "run_started": _record(
        "An invocation has taken up the session. It is the first event of each.",
        model=_MODEL,
        resumed=_flag("Whether the session had events before."),
    ),
    "run_finished": _record(
        "The invocation is over. It is the last event of each, unless the process is killed.",
        **_ENDING,
        exit_code=_count("The exit code of the command."),
        **_spend("the whole session, with sub-agents and earlier runs"),
        turns=_count("The turns of the whole session."),
        pending=_list("The ids of the calls that await a decision.", {"type": "string"}),
    ),
    "session_forked": _record(
        "The events before this one are a copy of the beginning of another session.", parent=_text("That session.")
    ),
    "phase_changed": _record(
        "The agent's state machine has moved.", phase=_text("The new phase.", *get_args(facts.Phase))
    ),
    "user_message": _record(
        "The model is given a prompt, a later message or, in a sub-agent, its task.",
        text=_text("The message."),
        images=_count("How many images came with it."),
    ),
    "model_notified": _record(
        "agentctl itself tells the model something.",
        reason=_text("A call was cut off, an answer broke its schema, or a call repeats.", *get_args(facts.Note)),
        text=_text("What the model is told."),
    ),
    "turn_started": _record("A turn begins: one reply, with its retries, and the calls that it makes.", turn=_TURN),
    "turn_completed": _record("The turn is over.", turn=_TURN, **_spend("all its attempts")),
    "message_started": _record("A request goes to the model.", turn=_TURN, message_id=_MESSAGE_ID, model=_MODEL),
    "text_delta": _record("More of the reply. Ephemeral.", message_id=_MESSAGE_ID, text=_text("Only what is new.")),
    "reasoning_delta": _record(
        "More of the model's reasoning. Ephemeral.", message_id=_MESSAGE_ID, text=_text("Only what is new.")
    ),
    "tool_input_started": _record(
        "The model has begun to write a call.", message_id=_MESSAGE_ID, call_id=_CALL_ID, name=_NAME
    ),
    "tool_input_delta": _record(
        "More of a call's arguments. Ephemeral.",
        message_id=_MESSAGE_ID,
        call_id=_CALL_ID,
        partial_json=_text("The next fragment of their JSON."),
    ),
    "tool_input_completed": _record(
        "A call's arguments are whole. The call counts only if its message stops with `tool_use`.",
        message_id=_MESSAGE_ID,
        call_id=_CALL_ID,
        name=_NAME,
        input=_INPUT,
    ),
    "message_completed": _record(
        "An attempt is over, well or not.",
        message_id=_MESSAGE_ID,
        stop_reason=_text("Why it ended.", *get_args(StopReason)),
        text=_text("The whole reply, or what had come when it failed."),
        reasoning=_text("The reasoning that the provider showed."),
        tool_calls=_list(
            "The calls whose JSON is whole. Empty unless the stop is `tool_use`.", {"$ref": "#/$defs/tool_call"}
        ),
        **_spend("this attempt"),
        error=_maybe_error("Why the attempt failed, if it did."),
        first_token_ms=_nullable(
            _count("From the request to the first text, reasoning or call. Null if none came, or after a crash.")
        ),
    ),
    "retry_scheduled": _record(
        "The model will be asked again.",
        attempt=_count("How many attempts in a row have failed.", 1),
        delay_ms=_count("The wait before the next."),
        error=_shared("error", "Why the last one failed."),
    ),
    "model_changed": _record(
        "Retries ran out, and the agent turns to the fallback model.",
        model=_MODEL,
        error=_shared("error", "Why the last attempt failed."),
    ),
    "compaction_completed": _record(
        "A summary has replaced the older part of the conversation.",
        messages=_count("How many messages it covers."),
        summary=_text("The summary."),
        tokens_before=_count("The estimated size of the context before."),
        tokens_after=_count("And after."),
    ),
    "tool_review_requested": _record(
        "A call awaits a decision.",
        call_id=_CALL_ID,
        name=_NAME,
        input=_INPUT,
        reason=_text("The rules ask, or the call may have run before a crash.", *get_args(facts.ReviewReason)),
        preview=_text("What a reviewer should see, such as a diff. It may be empty."),
    ),
    "tool_reviewed": _record(
        "The decision has been made.",
        call_id=_CALL_ID,
        approved=_flag("Whether the call may run."),
        reason=_text("The reason that was given. It may be empty."),
        always=_nullable(_text("An allow rule that the reviewer added for the rest of the session.")),
    ),
    "tool_executing": _record(
        "A call really starts.",
        call_id=_CALL_ID,
        name=_NAME,
        input=_INPUT | {"description": "The arguments that it runs with, after any hook."},
        effect=_text("The tool's declared effect.", *get_args(ToolEffect)),
        attempt=_count("Above 1 if it runs again after an unknown outcome.", 1),
        key=_text("An idempotency key, the same for every attempt."),
    ),
    "tool_progress": _record("A running call has news.", call_id=_CALL_ID, text=_text("The news.")),
    "tool_recovered": _record(
        "What became of a call that an earlier process started.",
        call_id=_CALL_ID,
        finding=_text("Its result was collected, it never began, or nobody can tell.", "collected", *get_args(Finding)),
    ),
    "tool_completed": _record(
        "A call has its one result.",
        call_id=_CALL_ID,
        name=_NAME,
        output=_text("What the model is told."),
        is_error=_flag("Whether the outcome is any but `ok`."),
        outcome=_text("What came of it.", *get_args(Outcome)),
        duration_ms=_count("From its start to its result; 0 if it never started."),
        cached=_flag("Whether the result of an earlier call was used."),
    ),
    "hook_completed": _record(
        "A hook has answered.",
        hook=_text("Its name."),
        on=_text("The point at which it ran.", *get_args(HookPoint)),
        call_id=_nullable(_text("The call, at the two tool points.")),
        action=_text("What it did. A timeout is a crash.", "pass", "block", "rewrite", "crash"),
        reason=_text("The reason that it gave. It may be empty."),
        blocked=_flag("Whether it stopped what it guards."),
    ),
    "subsession_spawned": _record(
        "A `delegate` call has started a sub-agent.",
        call_id=_CALL_ID,
        subsession=_SUBSESSION,
        agent=_text("Its profile."),
        task=_text("What it is asked to do."),
    ),
    "subsession_finished": _record("The sub-agent is done.", call_id=_CALL_ID, subsession=_SUBSESSION, **_ENDING),
    "artifact_updated": _record(
        "A call has changed an artifact.",
        call_id=_CALL_ID,
        artifact_id=_text("The artifact."),
        name=_text("Its name."),
        version=_count("Goes up with each change.", 1),
        state=_text("Whether it may still change.", "open", "complete"),
        part_count=_count("How many parts it now has."),
        operation=_text("The change.", "create", "append", "replace", "complete"),
        index=_count("The position of the first part that changed."),
        parts=_list("The new parts.", {"$ref": "#/$defs/part"}),
    ),
}


def json_schema() -> dict[str, Any]:
    cases = [
        {"if": {"properties": {"type": {"const": name}}, "required": ["type"]}, "then": {"$ref": f"#/$defs/{name}"}}
        for name in EVENTS
    ]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "agentctl event",
        **ENVELOPE,
        "properties": ENVELOPE["properties"] | {"type": ENVELOPE["properties"]["type"] | {"examples": list(EVENTS)}},
        "allOf": cases,
        "$defs": EVENTS | SHARED,
    }

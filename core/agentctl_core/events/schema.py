"""The JSON Schema of the events. It is strict about what is known, and open to later types, fields and values."""

from typing import Any, get_args

from agentctl_core.events.envelope import TYPES, VERSION
from agentctl_core.events.fields import CALL_ID, INPUT, NAME, Field, count, shared, text
from agentctl_core.events.tool import REVIEW_REASON
from agentctl_core.pieces import ErrorKind
from agentctl_core.util.json import Json


def _record(description: str, optional: tuple[str, ...] = (), /, **fields: Field) -> Json:
    properties = {name: field.schema for name, field in fields.items()}
    required = [name for name in fields if name not in optional]
    return {"type": "object", "description": description, "properties": properties, "required": required}


ENVELOPE = _record(
    "One line of `agentctl run --json`.",
    ("lineage",),
    v=Field({"type": "integer", "const": VERSION, "description": "The version of the format."}),
    type=text("The type of the event."),
    seq=count("Counts the durable events of the whole session tree. A delta repeats that of the last one.", 1),
    ts=text("When it happened: RFC 3339, in UTC.").matching(r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$"),
    session=text("The session. A sub-agent's is its parent's, a slash and a number."),
    lineage=shared("lineage", "Only in the events of a sub-agent."),
)

SHARED = {
    "lineage": _record(
        "A sub-agent's place in the tree.",
        root=text("The session that was started by a user."),
        parent=text("The session that delegated to this one."),
        depth=count("1 for a child of the root.", 1),
    ),
    "usage": _record(
        "Tokens, as the provider counted them; 0 where it gave no count.",
        input_tokens=count("All input, cached or not."),
        output_tokens=count("All output, with reasoning."),
        cached_tokens=count("The part of the input that was read from the provider's cache."),
        cache_write_tokens=count("The part of the input that was written to that cache."),
        reasoning_tokens=count("The part of the output that was reasoning."),
    ),
    "error": _record(
        "A failure.",
        ("retry_after_ms",),
        kind=text("What a script can act on.", *get_args(ErrorKind)),
        message=text("For a person. The wording may change."),
        retry_after_ms=count("How long the server asked us to wait."),
    ),
    "tool_call": _record("A call that the model made.", call_id=CALL_ID, name=NAME, input=INPUT),
    "waiting_call": _record(
        "A call that awaits a decision.", call_id=CALL_ID, name=NAME, input=INPUT, reason=REVIEW_REASON
    ),
    "part": _record(
        "A part of an artifact.",
        ("text", "data", "base64", "blob", "media_type", "filename"),
        kind=text("What it holds.", "text", "data", "file"),
        size=count("Its size in bytes."),
        text=text("The content of a text part."),
        data=Field({"description": "The content of a data part."}),
        base64=text("The content of a file part."),
        blob=text("The SHA-256 of content that is stored apart from the journal.").matching("^[0-9a-f]{64}$"),
        media_type=text("Its media type."),
        filename=text("A name for the file."),
    ),
}

EVENTS = {name: _record(each.description, **each.fields) for name, each in TYPES.items()}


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

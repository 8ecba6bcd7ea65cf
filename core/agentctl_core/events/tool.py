"""The events of tool calls, from their first byte to their result."""

from typing import get_args

from agentctl_core import facts as f
from agentctl_core.events.fields import (
    CALL_ID,
    INPUT,
    MESSAGE_ID,
    NAME,
    Field,
    count,
    event,
    flag,
    listing,
    reference,
    table,
    text,
)
from agentctl_core.inputs import Finding
from agentctl_core.messages import Outcome
from agentctl_core.settings import ToolEffect

REVIEW_REASON = text(
    "The rules ask, the call may have run already, or the model has a question.", *get_args(f.ReviewReason)
)


def _artifact(**fields: Field) -> dict[str, Field]:
    def reading(name: str) -> Field:
        return fields[name].of(lambda e: (e.artifact | e.change).get(name))  # An edited fixture may lack it.

    return {name: reading(name) for name in fields}


EVENTS = (
    event(
        "tool_input_started",
        f.CallAnnounced,
        "The model has begun to write a call.",
        message_id=MESSAGE_ID,
        call_id=CALL_ID,
        name=NAME,
    ),
    event(
        "tool_input_delta",
        None,
        "More of a call's arguments. Ephemeral.",
        message_id=MESSAGE_ID,
        call_id=CALL_ID,
        partial_json=text("The next fragment of their JSON."),
    ),
    event(
        "tool_input_completed",
        f.CallDetected,
        "A call's arguments are whole. The call counts only if its message stops with `tool_use`.",
        message_id=MESSAGE_ID,
        call_id=CALL_ID.of(lambda e: e.call.id),
        name=NAME.of(lambda e: e.call.name),
        input=INPUT.of(lambda e: e.call.input),
    ),
    event(
        "tool_review_requested",
        f.ReviewRequested,
        "A call awaits a decision.",
        call_id=CALL_ID,
        name=NAME,
        input=INPUT,
        reason=REVIEW_REASON,
        preview=text("What a reviewer should see, such as a diff. It may be empty."),
    ),
    event(
        "tool_reviewed",
        f.Reviewed,
        "The decision has been made.",
        call_id=CALL_ID,
        approved=flag("Whether the call may run."),
        reason=text("The reason that was given, or the answer to a question. It may be empty.").worded(),
        always=text("An allow rule that the reviewer added for the rest of the session.").or_null(),
        by=text("Who decided. Null if no person did.").or_null().of(lambda e: e.by or None),
        input=table("The arguments that the reviewer put in place of the call's own.").or_null(),
    ),
    event(
        "tool_executing",
        f.ToolStarted,
        "A call really starts.",
        call_id=CALL_ID,
        name=NAME,
        input=table("The arguments that it runs with, after any hook."),
        effect=text("The tool's declared effect.", *get_args(ToolEffect)),
        attempt=count("Above 1 if it runs again after an unknown outcome.", 1),
        key=text("An idempotency key, the same for every attempt."),
    ),
    event("tool_progress", f.ToolProgressed, "A running call has news.", call_id=CALL_ID, text=text("The news.")),
    event(
        "tool_recovered",
        f.ToolRecovered,
        "What became of a call that an earlier process started.",
        call_id=CALL_ID,
        finding=text("Its result was collected, it never began, or nobody can tell.", "collected", *get_args(Finding)),
    ),
    event(
        "tool_completed",
        f.ToolCompleted,
        "A call has its one result.",
        call_id=CALL_ID,
        name=NAME,
        output=text("What the model is told.").of(lambda e: e.result.output).worded(),
        is_error=flag("Whether the outcome is any but `ok`.").of(lambda e: e.result.is_error),
        outcome=text("What came of it.", *get_args(Outcome)).of(lambda e: e.result.outcome),
        duration_ms=count("From its start to its result; 0 if it never started."),
        cached=flag("Whether the result of an earlier call was used."),
    ),
    event(
        "artifact_updated",
        f.ArtifactChanged,
        "A call has changed an artifact.",
        call_id=CALL_ID,
        **_artifact(
            artifact_id=text("The artifact."),
            name=text("Its name."),
            version=count("Goes up with each change.", 1),
            state=text("Whether it may still change.", "open", "complete"),
            part_count=count("How many parts it now has."),
            operation=text("The change.", "create", "append", "replace", "complete"),
            index=count("The position of the first part that changed."),
            parts=listing("The new parts.", reference("part")),
        ),
    ),
)

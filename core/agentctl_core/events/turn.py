"""The events of turns: what the model is told, what it replies, and the checks of its answer."""

from typing import get_args

from agentctl_core import facts as f
from agentctl_core.events.fields import (
    MESSAGE_ID,
    MODEL,
    count,
    error,
    event,
    flag,
    listing,
    maybe_error,
    reference,
    spend,
    text,
)
from agentctl_core.pieces import StopReason
from agentctl_core.util.json import Json

_TURN = count("The turn of this agent, from 1.", 1)
_NEW = text("Only what is new.")
_CHECK = {"check_id": text("The check."), "kind": text("The option that asked for it.", *get_args(f.CheckKind))}
_CALLS = listing("The calls whose JSON is whole. Empty unless the stop is `tool_use`.", reference("tool_call"))
_FIRST_TOKEN = count("From the request to the first text, reasoning or call. Null if none came, or after a crash.")


def _calls(fact: f.MessageCompleted) -> list[Json]:
    return [{"call_id": c.id, "name": c.name, "input": c.input} for c in fact.reply.calls if c.input is not None]


EVENTS = (
    event(
        "user_message",
        f.UserSaid,
        "The model is given a prompt, a later message or, in a sub-agent, its task.",
        text=text("The message.").of(lambda e: e.prompt.text),
        images=count("How many images and PDFs came with it.").of(lambda e: len(e.prompt.images)),
    ),
    event(
        "model_notified",
        f.ModelNotified,
        "agentctl itself tells the model something.",
        "Told the model: {text}",
        reason=text("What was wrong with its reply.", *get_args(f.Note)).of(lambda e: e.note),
        text=text("What the model is told.").worded(),
    ),
    event(
        "turn_started",
        f.TurnStarted,
        "A turn begins: one reply, with its retries, and the calls that it makes.",
        turn=_TURN,
    ),
    event("turn_completed", f.TurnCompleted, "The turn is over.", turn=_TURN, **spend("all its attempts")),
    event(
        "message_started",
        f.MessageStarted,
        "A request goes to the model.",
        turn=_TURN,
        message_id=MESSAGE_ID,
        model=MODEL,
    ),
    event("text_delta", None, "More of the reply. Ephemeral.", message_id=MESSAGE_ID, text=_NEW),
    event("reasoning_delta", None, "More of the model's reasoning. Ephemeral.", message_id=MESSAGE_ID, text=_NEW),
    event(
        "message_completed",
        f.MessageCompleted,
        "An attempt is over, well or not.",
        message_id=MESSAGE_ID,
        stop_reason=text("Why it ended.", *get_args(StopReason)).of(lambda e: e.stop),
        text=text("The whole reply, or what had come when it failed.").of(lambda e: e.reply.text),
        reasoning=text("The reasoning that the provider showed.").of(lambda e: e.reply.reasoning),
        tool_calls=_CALLS.of(_calls),
        **spend("this attempt"),
        error=maybe_error("Why the attempt failed, if it did.", lambda e: e.failure),
        first_token_ms=_FIRST_TOKEN.or_null().worded(),
    ),
    event(
        "retry_scheduled",
        f.RetryScheduled,
        "The model will be asked again.",
        attempt=count("How many attempts in a row have failed.", 1),
        delay_ms=count("The wait before the next."),
        error=error("Why the last one failed."),
    ),
    event(
        "request_repaired",
        f.RequestRepaired,
        "The provider refused a request. This one and the session's later ones to that model are changed to suit it.",
        "Changed the requests to {model} ({repair}), which had refused: {error[message]}",
        model=MODEL,
        repair=text("The name of the change.").of(lambda e: e.repair.partition(":")[0]),
        error=error("The refusal."),
    ),
    event(
        "model_changed",
        f.ModelChanged,
        "Retries ran out, and the agent turns to the fallback model.",
        "Turned to {model} ({error[kind]}: {error[message]})",
        model=MODEL,
        error=error("Why the last attempt failed."),
    ),
    event(
        "compaction_completed",
        f.Compacted,
        "A summary has replaced the older part of the conversation.",
        "Compacted the context from {tokens_before:,} to {tokens_after:,} tokens",
        messages=count("How many messages it covers.").of(lambda e: e.cut),
        summary=text("The summary.").worded(),
        tokens_before=count("The estimated size of the context before.").worded(),
        tokens_after=count("And after.").worded(),
    ),
    event(
        "check_started",
        f.CheckStarted,
        "The model has answered, and the answer is checked. A check that is cancelled has no `check_completed`.",
        "Checking the answer with {subject}",
        **_CHECK,
        subject=text("The command, or the critic's profile."),
    ),
    event(
        "check_completed",
        f.CheckCompleted,
        "The check has a verdict. If it failed, the model goes back to work.",
        **_CHECK,
        passed=flag("Whether the answer may stand."),
        output=text("The command's output, or the critic's feedback."),
    ),
)

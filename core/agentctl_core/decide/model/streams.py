"""Reading a reply as it arrives, and closing its message."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from attrs import evolve

from agentctl_core.decide import hooks
from agentctl_core.decide.model import compaction, retries, turns
from agentctl_core.decide.transition import Transition
from agentctl_core.effects import Show
from agentctl_core.facts import CallAnnounced, CallDetected, MessageCompleted, MessageStarted, ToolCompleted, Warned
from agentctl_core.inputs import Streamed
from agentctl_core.messages import Reply, ToolCall, ToolResult
from agentctl_core.pieces import (
    CallClosed,
    CallOpened,
    Delta,
    Failure,
    Metered,
    NativeBlock,
    Piece,
    Stopped,
    StopReason,
    Usage,
)
from agentctl_core.state import AgentState, context
from agentctl_core.state.call import Held
from agentctl_core.state.volatile import Draft
from agentctl_core.util.json import Json
from agentctl_core.util.json_schema import coerced
from agentctl_core.util.text import derive, grow

DROPPED_AT = 1.5  # times the server's count

CRASHED = Failure("internal", "The process ended before this reply did.")
NO_SUMMARY = Failure("output", "The model gave no whole summary of the conversation.", retryable=True)
NO_CLEAN_STOP = Failure("protocol", "The reply ended without a reason.", retryable=True)
DISCARDED = ToolResult("The reply that made this call did not complete.", "discarded")


def read(transition: Transition, input: Streamed) -> Iterator[None]:
    """Take in the pieces, yielding wherever the machine may have a move to make."""
    attempt = transition.state.agents[transition.volatile.tickets[input.ticket].agent].message
    assert attempt, "a model ticket is open only while its message is"
    draft = transition.volatile.drafts[attempt.message_id]
    if draft.first_token_ms is None and any(map(_is_token, input.pieces)):
        _keep(transition, attempt, evolve(draft, first_token_ms=max(input.at - draft.asked_at, 0)))
    for kind, pieces in groupby(input.pieces, type):
        if kind is Delta:
            _add_deltas(transition, attempt, [piece for piece in pieces if isinstance(piece, Delta)])
            continue
        for piece in pieces:
            _take(transition, attempt, piece)
            if isinstance(piece, CallClosed | Stopped | Failure):
                yield
            if input.ticket not in transition.volatile.tickets:
                return


def _is_token(piece: Piece) -> bool:
    """Fragments of arguments aren't stored, but their call's opening is, and comes first."""
    return isinstance(piece, CallOpened) or (isinstance(piece, Delta) and piece.kind != "input")


def _take(transition: Transition, attempt: MessageStarted, piece: Piece) -> None:
    draft = transition.volatile.drafts[attempt.message_id]
    match piece:
        case CallOpened() if attempt.purpose == "turn":
            _open_call(transition, attempt, draft, piece)
        case CallClosed() if piece.index in draft.opened:
            _detect_call(transition, attempt, draft, piece)
        case NativeBlock():
            _keep(transition, attempt, evolve(draft, native=(*draft.native, piece.block)))
        case Metered():
            _keep(transition, attempt, evolve(draft, metered=piece))
        case Stopped():
            transition.close(attempt.message_id)
            _stop(transition, attempt, piece.reason)
        case Failure():
            transition.close(attempt.message_id)
            _fail(transition, attempt, piece)


def _keep(transition: Transition, attempt: MessageStarted, draft: Draft) -> None:
    transition.set_volatile(drafts={**transition.volatile.drafts, attempt.message_id: draft})


def _add_deltas(transition: Transition, attempt: MessageStarted, deltas: Sequence[Delta]) -> None:
    message_id, draft = attempt.message_id, transition.volatile.drafts[attempt.message_id]
    if (grown := _grown(draft, deltas)) is not draft:
        _keep(transition, attempt, grown)
    shown: list[tuple[str, Json]] = []
    for delta in deltas:
        if delta.kind != "input":
            shown.append((f"{delta.kind}_delta", {"message_id": message_id, "text": delta.text}))
        elif call := draft.opened.get(delta.index):
            fields = {"message_id": message_id, "call_id": call.id, "partial_json": delta.text}
            shown.append(("tool_input_delta", fields))
    if shown and attempt.public:
        transition.emit(Show(attempt.agent, transition.state.seq, tuple(shown)))


def _grown(draft: Draft, deltas: Sequence[Delta]) -> Draft:
    if text := "".join([delta.text for delta in deltas if delta.kind == "text"]):
        draft = evolve(draft, text=grow(draft.text, text))
    if reasoning := "".join([delta.text for delta in deltas if delta.kind == "reasoning"]):
        draft = evolve(draft, reasoning=grow(draft.reasoning, reasoning))
    return draft


def _open_call(transition: Transition, attempt: MessageStarted, draft: Draft, piece: CallOpened) -> None:
    call_id = piece.wire_id
    if not call_id or call_id in transition.state.call_ids:
        call_id = "call_" + derive(transition.volatile.seed, "id", transition.state.seq)[:16]
    transition.record(CallAnnounced(attempt.agent, attempt.message_id, call_id, piece.name))
    call = ToolCall(call_id, piece.name, None, piece.index, piece.wire_id)
    _keep(transition, attempt, evolve(draft, opened={**draft.opened, piece.index: call}))


def _detect_call(transition: Transition, attempt: MessageStarted, draft: Draft, piece: CallClosed) -> None:
    call = evolve(draft.opened[piece.index], input=piece.input)
    opened = {index: each for index, each in draft.opened.items() if index != piece.index}
    _keep(transition, attempt, evolve(draft, opened=opened))
    key = derive(transition.volatile.seed, "key", call.id)
    transition.record(
        CallDetected(attempt.agent, attempt.message_id, call, key, piece.problem, _typed(transition, call))
    )
    if transition.state.settings.dispatch == "interrupt":
        transition.abort(attempt.message_id)
        close_message(transition, attempt, "tool_use")


def _typed(transition: Transition, call: ToolCall) -> Json | None:
    """The call's arguments in the types of its schema, if they came in others."""
    spec, types = transition.state.tools.get(call.name), transition.state.settings.policy.loose_types
    typed: Json | None = coerced(spec.schema, call.input, types) if spec and types else call.input
    return None if typed == call.input else typed


def _notice_dropped_input(transition: Transition, agent: AgentState, metered: Metered | None) -> None:
    """Some servers cut a conversation to their window in silence. Then their count stops growing, far below ours."""
    shown, least = agent.context, transition.state.settings.policy.least_credible_tokens
    counted, sent = metered.usage.input_tokens if metered else 0, shown.size // context.CHARS_PER_TOKEN
    has_grown = shown.size - shown.measured[1] > least
    is_stuck = 0 < least <= counted <= shown.counted_input and has_grown
    if is_stuck and sent > DROPPED_AT * counted and not transition.volatile.has_warned_of_drop:
        message = (
            f"The server counts {counted:,} tokens of about {sent:,} that were sent, so it may be dropping input. "
            f"Raise its context window, or pass --context-window {counted}."
        )
        transition.record(Warned(agent.id, "input_dropped", message))
        transition.set_volatile(has_warned_of_drop=True)


def _stop(transition: Transition, attempt: MessageStarted, reason: StopReason) -> None:
    agent = transition.state.agents[attempt.agent]
    if attempt.purpose == "turn":
        _notice_dropped_input(transition, agent, transition.volatile.drafts[attempt.message_id].metered)
    if reason in ("error", "cancelled", "forced_finalize"):  # ours to say, not the provider's
        _fail(transition, attempt, NO_CLEAN_STOP)
    elif attempt.purpose == "summary":
        _take_summary(transition, attempt, reason)
    elif attempt.purpose == "closing":
        close_message(transition, attempt, "forced_finalize")
        if not hooks.progress(transition.state, agent, "after_model", "")[1]:
            turns.close_turn(transition, agent)
    elif reason in ("max_tokens", "refusal"):
        close_message(transition, attempt, reason)
    elif agent.calls:
        close_message(transition, attempt, "tool_use")
    else:
        close_message(transition, attempt, "end_turn" if reason == "tool_use" else reason)


def _take_summary(transition: Transition, attempt: MessageStarted, reason: StopReason) -> None:
    summary = "".join(transition.volatile.drafts[attempt.message_id].text)
    if reason not in ("end_turn", "stop_sequence") or not summary.strip():
        return _fail(transition, attempt, NO_SUMMARY)
    close_message(transition, attempt, "end_turn")
    compaction.finish(transition, transition.state.agents[attempt.agent], summary, attempt.cut)


def _fail(transition: Transition, attempt: MessageStarted, failure: Failure) -> None:
    failure = retries.mendable(transition.state, transition.state.agents[attempt.agent], attempt.model, failure)
    close_message(transition, attempt, "error", failure)
    retries.after_failure(transition, transition.state.agents[attempt.agent], attempt, failure)


def close_after_crash(transition: Transition, agent: AgentState, salvaged: Sequence[Streamed]) -> None:
    if attempt := agent.message:
        pieces = [piece for each in salvaged if each.ticket == attempt.message_id for piece in each.pieces]
        _keep(transition, attempt, _grown(Draft(), [piece for piece in pieces if isinstance(piece, Delta)]))
        close_message(transition, attempt, "error", CRASHED)


def close_message(
    transition: Transition, attempt: MessageStarted, stop: StopReason, failure: Failure | None = None
) -> None:
    """Commit what has arrived. Calls count only with `tool_use`; otherwise the early reads are discarded."""
    agent, draft = transition.state.agents[attempt.agent], transition.volatile.drafts[attempt.message_id]
    transition.set_volatile(
        drafts={name: each for name, each in transition.volatile.drafts.items() if name != attempt.message_id}
    )
    is_whole = stop in ("tool_use", "end_turn", "stop_sequence", "pause_turn") and attempt.purpose == "turn"
    calls = tuple(call.request for call in agent.calls) if stop == "tool_use" else ()
    reply = Reply(attempt.model, "".join(draft.text), "".join(draft.reasoning), calls, draft.native if is_whole else ())
    metered = draft.metered or (None if stop in ("error", "cancelled") else Metered(Usage()))
    cut_call = stop == "max_tokens" and bool(agent.calls or draft.opened)
    outcome = (stop, reply, metered, failure, cut_call, draft.first_token_ms)
    transition.record(MessageCompleted(agent.id, attempt.message_id, attempt.purpose, *outcome))
    for call in () if calls else agent.calls:
        transition.abort_work_on(agent, call.id)
        if call.intent.attempt:
            duration_ms = (
                call.progress.duration_ms if isinstance(call.progress, Held) else max(transition.at - call.intent.at, 0)
            )
            transition.record(ToolCompleted(agent.id, call.id, call.name, DISCARDED, duration_ms))

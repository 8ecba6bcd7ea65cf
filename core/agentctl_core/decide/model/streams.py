"""Reading a reply as it arrives, and closing its message."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from agentctl_core.decide import hooks
from agentctl_core.decide.model import compaction, retries, turns
from agentctl_core.decide.transition import Move
from agentctl_core.effects import Show
from agentctl_core.facts import CallAnnounced, CallDetected, MessageCompleted, MessageStarted, ToolCompleted
from agentctl_core.inputs import Streamed
from agentctl_core.messages import Reply, Result, ToolCall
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
from agentctl_core.state import Agent, Draft
from agentctl_core.util.json import Json
from agentctl_core.util.text import derive, grow
from agentctl_core.values import evolve

CRASHED = Failure("internal", "The process ended before this reply did.")
NO_SUMMARY = Failure("output", "The model gave no summary of the conversation.", retryable=True)
NO_CLEAN_STOP = Failure("protocol", "The reply ended without a reason.", retryable=True)
DISCARDED = Result("The reply that made this call did not complete.", "discarded")


def read(move: Move, input: Streamed) -> Iterator[None]:
    """Take in the pieces, yielding wherever the machine may have a move to make."""
    attempt = move.state.agents[move.live.tickets[input.ticket].agent].attempt
    assert attempt, "a model ticket is open only while its message is"
    draft = move.live.drafts[attempt.message_id]
    if draft.first_token_ms is None and any(map(_is_token, input.pieces)):
        _keep(move, attempt, evolve(draft, first_token_ms=max(input.at - draft.asked_at, 0)))
    for kind, pieces in groupby(input.pieces, type):
        if kind is Delta:
            _add_deltas(move, attempt, [piece for piece in pieces if isinstance(piece, Delta)])
            continue
        for piece in pieces:
            _take(move, attempt, piece)
            if isinstance(piece, CallClosed | Stopped | Failure):
                yield
            if input.ticket not in move.live.tickets:
                return


def _is_token(piece: Piece) -> bool:
    """Fragments of arguments aren't stored, but their call's opening is, and comes first."""
    return isinstance(piece, CallOpened) or (isinstance(piece, Delta) and piece.kind != "input")


def _take(move: Move, attempt: MessageStarted, piece: Piece) -> None:
    draft = move.live.drafts[attempt.message_id]
    match piece:
        case CallOpened() if attempt.purpose == "turn":
            _open_call(move, attempt, draft, piece)
        case CallClosed() if piece.index in draft.opened:
            _detect_call(move, attempt, draft, piece)
        case NativeBlock():
            _keep(move, attempt, evolve(draft, native=(*draft.native, piece.block)))
        case Metered():
            _keep(move, attempt, evolve(draft, metered=piece))
        case Stopped():
            move.close(attempt.message_id)
            _stop(move, attempt, piece.reason)
        case Failure():
            move.close(attempt.message_id)
            _fail(move, attempt, piece)


def _keep(move: Move, attempt: MessageStarted, draft: Draft) -> None:
    move.set_live(drafts={**move.live.drafts, attempt.message_id: draft})


def _add_deltas(move: Move, attempt: MessageStarted, deltas: Sequence[Delta]) -> None:
    message_id, draft = attempt.message_id, move.live.drafts[attempt.message_id]
    _keep(move, attempt, _grown(draft, deltas))
    shown: list[tuple[str, Json]] = []
    for delta in deltas:
        if delta.kind != "input":
            shown.append((f"{delta.kind}_delta", {"message_id": message_id, "text": delta.text}))
        elif call := draft.opened.get(delta.index):
            fields = {"message_id": message_id, "call_id": call.id, "partial_json": delta.text}
            shown.append(("tool_input_delta", fields))
    if shown and attempt.public:
        move.emit(Show(attempt.agent, move.state.seq, tuple(shown)))


def _grown(draft: Draft, deltas: Sequence[Delta]) -> Draft:
    if text := "".join([delta.text for delta in deltas if delta.kind == "text"]):
        draft = evolve(draft, text=grow(draft.text, text))
    if reasoning := "".join([delta.text for delta in deltas if delta.kind == "reasoning"]):
        draft = evolve(draft, reasoning=grow(draft.reasoning, reasoning))
    return draft


def _open_call(move: Move, attempt: MessageStarted, draft: Draft, piece: CallOpened) -> None:
    call_id = piece.wire_id
    if not call_id or call_id in move.state.call_ids:
        call_id = "call_" + derive(move.live.seed, "id", move.state.seq)[:16]
    move.record(CallAnnounced(attempt.agent, attempt.message_id, call_id, piece.name))
    call = ToolCall(call_id, piece.name, None, piece.index, piece.wire_id)
    _keep(move, attempt, evolve(draft, opened={**draft.opened, piece.index: call}))


def _detect_call(move: Move, attempt: MessageStarted, draft: Draft, piece: CallClosed) -> None:
    call = evolve(draft.opened[piece.index], input=piece.input)
    opened = {index: each for index, each in draft.opened.items() if index != piece.index}
    _keep(move, attempt, evolve(draft, opened=opened))
    key = derive(move.live.seed, "key", call.id)
    move.record(CallDetected(attempt.agent, attempt.message_id, call, key, piece.problem))
    if move.state.settings.dispatch == "interrupt":
        move.abort(attempt.message_id)
        close_message(move, attempt, "tool_use")


def _stop(move: Move, attempt: MessageStarted, reason: StopReason) -> None:
    agent = move.state.agents[attempt.agent]
    if reason in ("error", "cancelled", "forced_finalize"):  # ours to say, not the provider's
        _fail(move, attempt, NO_CLEAN_STOP)
    elif attempt.purpose == "summary":
        _take_summary(move, attempt, reason)
    elif attempt.purpose == "closing":
        close_message(move, attempt, "forced_finalize")
        if not hooks.progress(move.state, agent, "after_model", "")[1]:
            turns.close_turn(move, agent)
    elif reason in ("max_tokens", "refusal"):
        close_message(move, attempt, reason)
    elif agent.calls:
        close_message(move, attempt, "tool_use")
    else:
        close_message(move, attempt, "end_turn" if reason == "tool_use" else reason)


def _take_summary(move: Move, attempt: MessageStarted, reason: StopReason) -> None:
    summary = "".join(move.live.drafts[attempt.message_id].text)
    if reason == "refusal" or not summary.strip():
        return _fail(move, attempt, NO_SUMMARY)
    close_message(move, attempt, "end_turn")
    compaction.finish(move, move.state.agents[attempt.agent], summary, attempt.cut)


def _fail(move: Move, attempt: MessageStarted, failure: Failure) -> None:
    close_message(move, attempt, "error", failure)
    retries.after_failure(move, move.state.agents[attempt.agent], attempt, failure)


def close_after_crash(move: Move, agent: Agent, salvaged: Sequence[Streamed]) -> None:
    if attempt := agent.attempt:
        pieces = [piece for each in salvaged if each.ticket == attempt.message_id for piece in each.pieces]
        _keep(move, attempt, _grown(Draft(), [piece for piece in pieces if isinstance(piece, Delta)]))
        close_message(move, attempt, "error", CRASHED)


def close_message(move: Move, attempt: MessageStarted, stop: StopReason, failure: Failure | None = None) -> None:
    """Commit what has arrived. Calls count only with `tool_use`; otherwise the early reads are discarded."""
    agent, draft = move.state.agents[attempt.agent], move.live.drafts[attempt.message_id]
    move.set_live(drafts={name: each for name, each in move.live.drafts.items() if name != attempt.message_id})
    is_whole = stop in ("tool_use", "end_turn", "stop_sequence", "pause_turn") and attempt.purpose == "turn"
    calls = tuple(call.request for call in agent.calls) if stop == "tool_use" else ()
    reply = Reply(attempt.model, "".join(draft.text), "".join(draft.reasoning), calls, draft.native if is_whole else ())
    metered = draft.metered or (None if stop in ("error", "cancelled") else Metered(Usage()))
    cut_call = stop == "max_tokens" and bool(agent.calls or draft.opened)
    outcome = (stop, reply, metered, failure, cut_call, draft.first_token_ms)
    move.record(MessageCompleted(agent.id, attempt.message_id, attempt.purpose, *outcome))
    for call in () if calls else agent.calls:
        move.abort_work_on(agent, call.id)
        if call.attempt:
            duration_ms = call.duration_ms if call.result else max(move.at - call.started_at, 0)
            move.record(ToolCompleted(agent.id, call.id, call.name, DISCARDED, duration_ms))

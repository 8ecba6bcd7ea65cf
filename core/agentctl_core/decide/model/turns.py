"""Turns: when to ask the model, and what a reply without calls means."""

from agentctl_core.decide import hooks, profiles
from agentctl_core.decide.model import budgets, compaction, requests, structured_output
from agentctl_core.decide.transition import Move
from agentctl_core.facts import (
    Concluded,
    Ending,
    Limit,
    ModelNotified,
    Note,
    TurnCompleted,
    TurnStarted,
    UserSaid,
)
from agentctl_core.pieces import Failure
from agentctl_core.state import ROOT, Agent, context

MAX_CUT_CALLS = 2
MAX_REPAIRS = 2

CUT_CALL = (
    "Your reply reached the output limit before its tool calls were complete, so none of them ran. "
    "Try again in smaller steps."
)
REPEATS = "You have made the same call and got the same result {count} times in a row. Try something else, or answer."
REPAIR = "Your answer does not match the required JSON Schema: {problem}. Reply with only the corrected JSON."


def ask_model(move: Move, agent: Agent) -> None:
    if move.live.halt or requests.backoff_ticket(agent) in move.live.tickets:
        return
    if agent.superseded and agent.id != ROOT:
        return conclude(move, agent, Ending("cancelled"))
    if not agent.context.messages and not agent.queue:
        return conclude(move, agent, Ending("failed", error=Failure("invalid_request", "The session has no prompt.")))
    if agent.closing:
        return _settle_closing_answer(move, agent)
    if agent.id == ROOT and move.live.one_turn and move.live.turned:
        return halt(move, agent, Ending("yielded"))

    limit, spent = budgets.exhausted(move.state, agent, move.at), move.state.exchange
    is_closing = limit == "turns" and agent.id == ROOT and spent.closed_at != spent.turns
    if limit and not is_closing:
        return _stop_at(move, agent, limit)
    if not agent.turn_open:
        return _open_turn(move, agent)
    if not _passes_before_model(move, agent):
        return
    if is_closing:
        requests.ask_for_closing(move, agent)
    elif cut := compaction.due(move.state, agent):
        requests.ask_for_summary(move, agent, cut)
    else:
        requests.ask_for_turn(move, agent)


def _open_turn(move: Move, agent: Agent) -> None:
    for prompt in agent.queue:
        move.record(UserSaid(agent.id, prompt))
    if budgets.needs_repeat_warning(move.state.settings, agent):
        move.record(ModelNotified(agent.id, "repeats", REPEATS.format(count=agent.repeats)))
    move.record(TurnStarted(agent.id, agent.turn + 1))


def _stop_at(move: Move, agent: Agent, limit: Limit) -> None:
    if agent.id != ROOT and limit in ("turns", "repeats"):
        conclude(move, agent, Ending("limit", limit=limit))  # the root may still have something to say
    else:
        halt(move, agent, Ending("limit", limit=limit))


def _passes_before_model(move: Move, agent: Agent) -> bool:
    gate = hooks.consult(
        move, agent, "before_model", "", lambda: {"turn": agent.turn, "model": profiles.model(move.state, agent)}
    )
    if gate and gate.blocked is not None:
        conclude(move, agent, hooks.failure("before_model", gate.blocked))
    return gate is not None and gate.blocked is None


def _settle_closing_answer(move: Move, agent: Agent) -> None:
    if gate := hooks.after_model(move, agent):
        close_turn(move, agent)
        if gate.blocked is not None:
            conclude(move, agent, hooks.failure("after_model", gate.blocked))


def settle_reply(move: Move, agent: Agent) -> None:
    """The model has stopped, and not to call a tool."""
    if not agent.stop or not (gate := hooks.after_model(move, agent)):
        return
    text = context.answer(agent.context)
    if gate.blocked is not None:
        conclude(move, agent, hooks.failure("after_model", gate.blocked))
    elif agent.queue or agent.stop == "pause_turn":
        close_turn(move, agent)
    elif agent.stop == "refusal":
        conclude(move, agent, Ending("refused", text))
    elif agent.stop != "max_tokens":
        _settle_answer(move, agent, text)
    elif agent.cut_call and agent.notes.count("cut_call") < MAX_CUT_CALLS:
        _send_back(move, agent, "cut_call", CUT_CALL)
    else:
        conclude(move, agent, Ending("limit", text, limit="output"))


def _settle_answer(move: Move, agent: Agent, text: str) -> None:
    schema = move.state.settings.output_schema
    if schema is None or agent.id != ROOT:
        return conclude(move, agent, Ending("completed", text))
    answer, problem = structured_output.structured(text, schema)
    if not problem:
        conclude(move, agent, Ending("completed", answer))
    elif agent.notes.count("repair") < MAX_REPAIRS:
        _send_back(move, agent, "repair", REPAIR.format(problem=problem))
    else:
        failure = Failure("output", f"The answer does not match the output schema: {problem}")
        conclude(move, agent, Ending("failed", error=failure))


def _send_back(move: Move, agent: Agent, note: Note, text: str) -> None:
    close_turn(move, agent)
    move.record(ModelNotified(agent.id, note, text))


def close_turn(move: Move, agent: Agent) -> None:
    agent = move.fresh(agent)
    if agent.turn_open:
        hooks.abandon(move, agent)
        move.record(TurnCompleted(agent.id, agent.turn, agent.turn_metered))
        cleared = move.live.cleared.difference(call.id for call in agent.calls)
        move.set_live(cleared=cleared, turned=move.live.turned or (agent.id == ROOT and agent.stop is not None))


def conclude(move: Move, agent: Agent, ending: Ending) -> None:
    """This agent is done. A sub-agent's ending becomes the result of its parent's call."""
    close_turn(move, agent)
    move.record(Concluded(agent.id, ending))


def halt(move: Move, agent: Agent, ending: Ending) -> None:
    """The run ends once the work in flight is done. Every agent stays where it is, to be resumed."""
    close_turn(move, agent)
    move.set_live(halt=move.live.halt or ending)

"""Turns: when to ask the model, and what a reply without calls means."""

from agentctl_core.decide import hooks, profiles
from agentctl_core.decide.model import budgets, compaction, requests, structured_output
from agentctl_core.decide.transition import Transition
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
from agentctl_core.state import ROOT, AgentState, context

MAX_CUT_CALLS = 2
MAX_REPAIRS = 2

CUT_CALL = (
    "Your reply reached the output limit before its tool calls were complete, so none of them ran. "
    "Try again in smaller steps."
)
REPEATS = "You have made the same call and got the same result {count} times in a row. Try something else, or answer."
REPAIR = "Your answer does not match the required JSON Schema: {problem}. Reply with only the corrected JSON."


def ask_model(transition: Transition, agent: AgentState) -> None:
    if transition.volatile.halt or requests.backoff_ticket(agent) in transition.volatile.tickets:
        return
    if agent.superseded and agent.id != ROOT:
        return conclude(transition, agent, Ending("cancelled"))
    if not agent.context.messages and not agent.queue:
        return conclude(
            transition, agent, Ending("failed", error=Failure("invalid_request", "The session has no prompt."))
        )
    if agent.closing:
        return _settle_closing_answer(transition, agent)
    if agent.id == ROOT and transition.volatile.one_turn and transition.volatile.turned:
        return halt(transition, agent, Ending("yielded"))

    limit, spent = budgets.exhausted(transition.state, agent, transition.at), transition.state.exchange
    is_closing = limit == "turns" and agent.id == ROOT and spent.closed_at != spent.turns
    if limit and not is_closing:
        return _stop_at(transition, agent, limit)
    if not agent.turn_open:
        return _open_turn(transition, agent)
    if not _passes_before_model(transition, agent):
        return
    if is_closing:
        requests.ask_for_closing(transition, agent)
    elif cut := compaction.due(transition.state, agent):
        requests.ask_for_summary(transition, agent, cut)
    else:
        requests.ask_for_turn(transition, agent)


def _open_turn(transition: Transition, agent: AgentState) -> None:
    for prompt in agent.queue:
        transition.record(UserSaid(agent.id, prompt))
    if budgets.needs_repeat_warning(transition.state.settings, agent):
        transition.record(ModelNotified(agent.id, "repeats", REPEATS.format(count=agent.repeats)))
    transition.record(TurnStarted(agent.id, agent.turn + 1))


def _stop_at(transition: Transition, agent: AgentState, limit: Limit) -> None:
    if agent.id != ROOT and limit in ("turns", "repeats"):
        conclude(transition, agent, Ending("limit", limit=limit))  # the root may still have something to say
    else:
        halt(transition, agent, Ending("limit", limit=limit))


def _passes_before_model(transition: Transition, agent: AgentState) -> bool:
    gate = hooks.consult(
        transition,
        agent,
        "before_model",
        "",
        lambda: {"turn": agent.turn, "model": profiles.model(transition.state, agent)},
    )
    if gate and gate.blocked is not None:
        conclude(transition, agent, hooks.failure("before_model", gate.blocked))
    return gate is not None and gate.blocked is None


def _settle_closing_answer(transition: Transition, agent: AgentState) -> None:
    if gate := hooks.after_model(transition, agent):
        close_turn(transition, agent)
        if gate.blocked is not None:
            conclude(transition, agent, hooks.failure("after_model", gate.blocked))


def settle_reply(transition: Transition, agent: AgentState) -> None:
    """The model has stopped, and not to call a tool."""
    if not agent.stop or not (gate := hooks.after_model(transition, agent)):
        return
    text = context.answer(agent.context)
    if gate.blocked is not None:
        conclude(transition, agent, hooks.failure("after_model", gate.blocked))
    elif agent.queue or agent.stop == "pause_turn":
        close_turn(transition, agent)
    elif agent.stop == "refusal":
        conclude(transition, agent, Ending("refused", text))
    elif agent.stop != "max_tokens":
        _settle_answer(transition, agent, text)
    elif agent.cut_call and agent.notes.count("cut_call") < MAX_CUT_CALLS:
        _send_back(transition, agent, "cut_call", CUT_CALL)
    else:
        conclude(transition, agent, Ending("limit", text, limit="output"))


def _settle_answer(transition: Transition, agent: AgentState, text: str) -> None:
    schema = transition.state.settings.output_schema
    if schema is None or agent.id != ROOT:
        return conclude(transition, agent, Ending("completed", text))
    answer, problem = structured_output.structured(text, schema)
    if not problem:
        conclude(transition, agent, Ending("completed", answer))
    elif agent.notes.count("repair") < MAX_REPAIRS:
        _send_back(transition, agent, "repair", REPAIR.format(problem=problem))
    else:
        failure = Failure("output", f"The answer does not match the output schema: {problem}")
        conclude(transition, agent, Ending("failed", error=failure))


def _send_back(transition: Transition, agent: AgentState, note: Note, text: str) -> None:
    close_turn(transition, agent)
    transition.record(ModelNotified(agent.id, note, text))


def close_turn(transition: Transition, agent: AgentState) -> None:
    agent = transition.fresh(agent)
    if agent.turn_open:
        hooks.abandon(transition, agent)
        transition.record(TurnCompleted(agent.id, agent.turn, agent.turn_metered))
        cleared = transition.volatile.cleared.difference(call.id for call in agent.calls)
        transition.set_volatile(
            cleared=cleared, turned=transition.volatile.turned or (agent.id == ROOT and agent.stop is not None)
        )


def conclude(transition: Transition, agent: AgentState, ending: Ending) -> None:
    """This agent is done. A sub-agent's ending becomes the result of its parent's call."""
    close_turn(transition, agent)
    transition.record(Concluded(agent.id, ending))


def halt(transition: Transition, agent: AgentState, ending: Ending) -> None:
    """The run ends once the work in flight is done. Every agent stays where it is, to be resumed."""
    close_turn(transition, agent)
    transition.set_volatile(halt=transition.volatile.halt or ending)

"""Turns: when to ask the model, and what a reply without calls means."""

from agentctl_core.decide import chores, hooks, profiles
from agentctl_core.decide.model import budgets, compaction, finish_gate, non_answers, requests, structured_output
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
from agentctl_core.state.agent import Closing, Committed, Turn

MAX_CUT_CALLS = 2
MAX_REPAIRS = 2

CUT_CALL = (
    "Your reply reached the output limit before its tool calls were complete, so none of them ran. "
    "Try again in smaller steps."
)
REPEATS = "You have made the same calls and got the same results {count} times in a row. Try something else, or answer."
# For each kind of reply that is no answer: what the model is told, and what the user is if it does no better.
NON_ANSWERS = {
    "no_answer": ("Your reply was empty. Go on with the task: call a tool, or give your answer.", "empty replies"),
    "call_in_text": (
        "You wrote a tool call as text, so it did not run. Make it as a real tool call, or answer in plain words.",
        "tool calls written as text, which never run. Its server may lack support for tool calls",
    ),
}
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
    if agent.turn and isinstance(agent.turn.reply, Closing):
        return _settle_closing_answer(transition, agent)
    if agent.id == ROOT and transition.volatile.one_turn and transition.volatile.turned:
        return halt(transition, agent, Ending("yielded"))

    limit, spent = budgets.exhausted(transition.state, agent, transition.at), transition.state.exchange
    is_closing = limit == "turns" and agent.id == ROOT and spent.closed_at != spent.turns
    if limit and not is_closing:
        return _stop_at(transition, agent, limit)
    if not agent.turn:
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
        transition.record(ModelNotified(agent.id, "repeats", REPEATS.format(count=agent.repetition.count)))
    transition.record(TurnStarted(agent.id, agent.turns + 1))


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
        lambda: {"turn": agent.turns, "model": profiles.model(transition.state, agent)},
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
    if not (turn := agent.turn) or not isinstance(reply := turn.reply, Committed):
        return
    if turn.checks.running:
        if ending := finish_gate.follow(transition, turn.checks):
            conclude(transition, agent, ending)
        return
    if not (gate := hooks.after_model(transition, agent)):
        return
    text = context.answer(agent.context)
    if gate.blocked is not None:
        conclude(transition, agent, hooks.failure("after_model", gate.blocked))
    elif turn.checks.objection and not agent.superseded:
        _send_back(transition, agent, "check", finish_gate.advice(transition.state, turn.checks.objection))
    elif agent.queue or reply.stop == "pause_turn":
        close_turn(transition, agent)
    elif reply.stop == "refusal":
        conclude(transition, agent, Ending("refused", text))
    elif reply.stop != "max_tokens":
        _settle_answer(transition, agent, turn, text)
    elif reply.cut_call and agent.notes.count("cut_call") < MAX_CUT_CALLS:
        _send_back(transition, agent, "cut_call", CUT_CALL)
    else:
        conclude(transition, agent, Ending("limit", text, limit="output"))


def _settle_answer(transition: Transition, agent: AgentState, turn: Turn, text: str) -> None:
    state, retries = transition.state, transition.state.settings.policy.answer_retries
    schema = profiles.output_schema(state, agent)
    answer, problem = (text, None) if schema is None else structured_output.structured(text, schema)
    is_typed = schema is not None and agent.id == ROOT and state.settings.validates_answer
    if (
        is_typed
        and not problem
        and not turn.checks.passed
        and (problem := chores.validation(transition, answer)) is None
    ):
        return
    is_vouched_for = schema is not None and not problem
    tools = [spec.name for spec in profiles.tools(state, agent)]
    if retries and not is_vouched_for and (fault := non_answers.fault(text, tools)):
        told, given = NON_ANSWERS[fault]
        _object(transition, agent, fault, retries, told, f"The model gave no answer, only {given}.")
    elif problem:
        verdict = f"The answer does not match the output schema: {problem}"
        _object(transition, agent, "repair", MAX_REPAIRS, REPAIR.format(problem=problem), verdict)
    elif agent.id != ROOT or finish_gate.passes(transition, turn.checks, answer):
        conclude(transition, agent, Ending("completed", answer))


def _object(transition: Transition, agent: AgentState, note: Note, retries: int, told: str, verdict: str) -> None:
    """Send a faulty answer back, or fail once that has been tried often enough."""
    if agent.notes.count(note) < retries:
        _send_back(transition, agent, note, told)
    else:
        conclude(transition, agent, Ending("failed", error=Failure("output", verdict)))


def _send_back(transition: Transition, agent: AgentState, note: Note, text: str) -> None:
    close_turn(transition, agent)
    transition.record(ModelNotified(agent.id, note, text))


def close_turn(transition: Transition, agent: AgentState) -> None:
    agent = transition.fresh(agent)
    if agent.turn:
        hooks.abandon(transition, agent)
        transition.record(TurnCompleted(agent.id, agent.turns, agent.turn.metered))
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

"""Reviews: what is put to a person, and what their decision does."""

import posixpath
from collections.abc import Sequence

from attrs import evolve

from agentctl_core.decide import profiles
from agentctl_core.decide.tools import results
from agentctl_core.decide.tools.builtin import traits
from agentctl_core.decide.transition import Transition
from agentctl_core.effects import Ask
from agentctl_core.facts import ResultHeld, Reviewed, ReviewReason, ReviewRequested
from agentctl_core.inputs import Decide, Preparation
from agentctl_core.messages import ToolResult
from agentctl_core.permissions.refusals import explanation
from agentctl_core.permissions.rules import permission_for, rule_for
from agentctl_core.state import AgentState, CallState, Review, State, Ticket
from agentctl_core.util.json import Json
from agentctl_core.util.json_schema import violations

NOBODY = "Nobody is there to approve it."
NO_ANSWER = "Nobody is there to answer. Use your own judgement, and say what you assumed."


def _preview(call: CallState) -> str:
    return call.preparation.preview if call.preparation else ""


def request(transition: Transition, agent: AgentState, reviews: Sequence[tuple[CallState, ReviewReason]]) -> None:
    for call, reason in reviews:
        if not call.review or call.review.reason != reason:
            transition.abort_work_on(agent, call.id)
            transition.record(ReviewRequested(agent.id, call.id, call.name, call.input, reason, _preview(call)))
    settings = transition.state.settings
    for call, reason in reviews:
        awaits_person = settings.on_ask == "pause" or (reason == "unknown_outcome" and settings.on_unknown == "ask")
        if transition.volatile.reviewer == "nobody" or not awaits_person:
            advice = rules_behind(transition.state, agent, call) if reason == "policy" else ""
            told = NO_ANSWER if reason == "question" else f"This call did not run. {NOBODY} {advice}".strip()
            transition.record(Reviewed(agent.id, call.id, False, NOBODY))
            results.refuse(transition, agent, call, ToolResult(NOBODY if call.had_unknown_outcome else told, "denied"))


def rules_behind(state: State, agent: AgentState, call: CallState) -> str:
    """For the model: which part of a refused call failed which rule, and what is allowed."""
    settings, rules = state.settings, profiles.rules(state, agent)
    return explanation(rules, state.tools[call.name], call.input, call.path, settings.workspace, settings.policy)


def withdraw(transition: Transition, agent: AgentState, call: CallState, *, approved: bool, reason: str) -> None:
    """Close an open review that events have overtaken."""
    if call.review:
        transition.abort_work_on(agent, call.id)
        transition.record(Reviewed(agent.id, call.id, approved, reason, by_rule=approved))


def decide(transition: Transition, decision: Decide) -> None:
    for agent in transition.state.agents.values():
        call = agent.call(decision.call_id)
        if call and call.review and call.review.seq == decision.review:
            _settle(transition, agent, call, call.review, decision)


def _settle(transition: Transition, agent: AgentState, call: CallState, review: Review, decision: Decide) -> None:
    transition.abort_work_on(agent, call.id)
    reviewed = Reviewed(agent.id, call.id, decision.approved, decision.reason, by=decision.by)
    if not decision.approved:
        verb = "chose not to run it again" if call.had_unknown_outcome else "denied this call"
        transition.record(reviewed)
        results.refuse(transition, agent, call, ToolResult(f"The user {verb}. {decision.reason}".strip(), "denied"))
    elif review.reason == "question":
        transition.record(reviewed)
        transition.record(ResultHeld(agent.id, call.id, ToolResult(decision.reason or "(The user gave no answer.)")))
    else:
        correction = None if decision.input == call.input else decision.input
        transition.record(evolve(reviewed, always=decision.always, input=correction))


def objection_to_correction(state: State, call_id: str, input: Json) -> str | None:
    """Why a waiting call can't run with these arguments, as far as that is known before links are followed."""
    for agent in state.agents.values():
        if (call := agent.call(call_id)) and (spec := state.tools.get(call.name)):
            if problem := violations(spec.schema, input):
                return f"The input doesn't fit the schema of `{call.name}`: {problem}."
            path = posixpath.normpath(posixpath.join(state.settings.workspace, str(input.get("path", ""))))
            corrected = evolve(call, input=input, preparation=Preparation(path) if spec.subject == "path" else None)
            if profiles.permission(state, agent, spec, corrected) == "deny":
                return f"A permission rule denies that input. {rules_behind(state, agent, corrected)}"
    return None


def ask_reviewer(transition: Transition) -> None:
    """Put the first open review to the person at hand, one at a time."""
    if (
        transition.volatile.reviewer != "present"
        or transition.volatile.halt
        or any(t.kind == "ask" for t in transition.volatile.tickets.values())
    ):
        return
    for agent in transition.state.agents.values():
        for call in agent.calls:
            if review := call.review:
                always = _always(transition.state, call, review)
                ask = Ask(
                    f"ask:{review.seq}",
                    review.seq,
                    call.id,
                    call.name,
                    call.input,
                    review.reason,
                    _preview(call),
                    always,
                )
                return transition.start(ask, Ticket("ask", agent.id, call.id))


def _always(state: State, call: CallState, review: Review) -> str | None:
    """An allow rule helps only where no rule, and no doubt, demands the review."""
    spec, settings = state.tools.get(call.name), state.settings
    if not spec or review.reason != "policy" or traits(spec).always_asks:
        return None
    judged = (spec, call.input, call.path, settings.workspace, settings.policy)
    return None if permission_for(settings.rules, *judged) else rule_for(*judged)

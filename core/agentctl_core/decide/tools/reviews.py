"""Questions to a person, and their answers."""

from collections.abc import Sequence

from agentctl_core.decide.tools import results
from agentctl_core.decide.transition import Transition
from agentctl_core.effects import Ask
from agentctl_core.facts import Reviewed, ReviewReason, ReviewRequested
from agentctl_core.inputs import Decide
from agentctl_core.messages import ToolResult
from agentctl_core.permissions.rules import permission_for, rule_for
from agentctl_core.settings import SUBMIT_PLAN
from agentctl_core.state import AgentState, CallState, Review, State, Ticket

NOBODY = "Nobody is there to approve it."


def _preview(call: CallState) -> str:
    return call.preparation.preview if call.preparation else ""


def request(transition: Transition, agent: AgentState, questions: Sequence[tuple[CallState, ReviewReason]]) -> None:
    for call, reason in questions:
        if not call.review or call.review.reason != reason:
            transition.abort_work_on(agent, call.id)
            transition.record(ReviewRequested(agent.id, call.id, call.name, call.input, reason, _preview(call)))
    if transition.volatile.reviewer == "nobody":
        for call, _ in questions:
            _settle(transition, agent, call, approved=False, reason=NOBODY)


def withdraw(transition: Transition, agent: AgentState, call: CallState, *, approved: bool, reason: str) -> None:
    """Close an open review that events have overtaken."""
    if call.review:
        transition.abort_work_on(agent, call.id)
        transition.record(Reviewed(agent.id, call.id, approved, reason, by_rule=approved))


def decide(transition: Transition, decision: Decide) -> None:
    for agent in transition.state.agents.values():
        call = agent.call(decision.call_id)
        if call and call.review and call.review.seq == decision.review:
            _settle(transition, agent, call, approved=decision.approved, reason=decision.reason, always=decision.always)


def _settle(
    transition: Transition,
    agent: AgentState,
    call: CallState,
    *,
    approved: bool,
    reason: str,
    always: str | None = None,
) -> None:
    transition.abort_work_on(agent, call.id)
    transition.record(Reviewed(agent.id, call.id, approved, reason, always if approved else None))
    if not approved:
        verb = "chose not to run it again" if call.lost else "denied this call"
        results.refuse(transition, agent, call, ToolResult(f"The user {verb}. {reason}".strip(), "denied"))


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
    """An allow rule helps only where no rule, and no doubt, demands the question."""
    spec, path = state.tools.get(call.name), call.preparation.path if call.preparation else None
    if not spec or review.reason != "policy" or spec.name == SUBMIT_PLAN:
        return None
    if permission_for(state.settings.rules, spec, call.input, path, state.settings.workspace):
        return None
    return rule_for(spec, call.input, path, state.settings.workspace)

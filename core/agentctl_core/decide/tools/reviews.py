"""Questions to a person, and their answers."""

from collections.abc import Sequence

from agentctl_core.decide.tools import results
from agentctl_core.decide.transition import Move
from agentctl_core.effects import Ask
from agentctl_core.facts import Reviewed, ReviewReason, ReviewRequested
from agentctl_core.inputs import Decide
from agentctl_core.messages import Result
from agentctl_core.permissions.rules import judge, rule_for
from agentctl_core.settings import SUBMIT_PLAN
from agentctl_core.state import Agent, Call, Review, State, Ticket

NOBODY = "Nobody is there to approve it."


def _preview(call: Call) -> str:
    return call.preparation.preview if call.preparation else ""


def request(move: Move, agent: Agent, questions: Sequence[tuple[Call, ReviewReason]]) -> None:
    for call, reason in questions:
        if not call.review or call.review.reason != reason:
            move.abort_work_on(agent, call.id)
            move.record(ReviewRequested(agent.id, call.id, call.name, call.input, reason, _preview(call)))
    if move.live.reviewer == "nobody":
        for call, _ in questions:
            _settle(move, agent, call, approved=False, reason=NOBODY)


def withdraw(move: Move, agent: Agent, call: Call, *, approved: bool, reason: str) -> None:
    """Close an open review that events have overtaken."""
    if call.review:
        move.abort_work_on(agent, call.id)
        move.record(Reviewed(agent.id, call.id, approved, reason, by_rule=approved))


def decide(move: Move, decision: Decide) -> None:
    for agent in move.state.agents.values():
        call = agent.call(decision.call_id)
        if call and call.review and call.review.seq == decision.review:
            _settle(move, agent, call, approved=decision.approved, reason=decision.reason, always=decision.always)


def _settle(move: Move, agent: Agent, call: Call, *, approved: bool, reason: str, always: str | None = None) -> None:
    move.abort_work_on(agent, call.id)
    move.record(Reviewed(agent.id, call.id, approved, reason, always if approved else None))
    if not approved:
        verb = "chose not to run it again" if call.lost else "denied this call"
        results.refuse(move, agent, call, Result(f"The user {verb}. {reason}".strip(), "denied"))


def ask_reviewer(move: Move) -> None:
    """Put the first open review to the person at hand, one at a time."""
    if move.live.reviewer != "present" or move.live.halt or any(t.kind == "ask" for t in move.live.tickets.values()):
        return
    for agent in move.state.agents.values():
        for call in agent.calls:
            if review := call.review:
                always = _always(move.state, call, review)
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
                return move.start(ask, Ticket("ask", agent.id, call.id))


def _always(state: State, call: Call, review: Review) -> str | None:
    """An allow rule helps only where no rule, and no doubt, demands the question."""
    spec, path = state.tools.get(call.name), call.preparation.path if call.preparation else None
    if not spec or review.reason != "policy" or spec.name == SUBMIT_PLAN:
        return None
    if judge(state.settings.rules, spec, call.input, path, state.settings.workspace):
        return None
    return rule_for(spec, call.input, path, state.settings.workspace)

"""Cancellation: stop what is in flight, and leave every call with a result, so that the session resumes.

A shutdown or a deadline is no answer to a question, so there the calls of a turn that awaits a decision stay pending.
"""

from agentctl_core.decide import hooks, runs
from agentctl_core.decide.model import finish_gate, streams, turns
from agentctl_core.decide.tools import dispatch, results, reviews
from agentctl_core.decide.transition import Transition
from agentctl_core.effects import Sleep
from agentctl_core.facts import Ending
from agentctl_core.inputs import CancelCause
from agentctl_core.messages import ToolResult
from agentctl_core.state import ROOT, AgentState, CallState, State, Ticket
from agentctl_core.state.call import Done, Held, Pending, Running

NOT_RUN = ToolResult("The run was cancelled before this call started.", "cancelled")
UNCHECKED = ToolResult("The call ran, but the run was cancelled before a hook had checked its result.", "cancelled")


def cancel(transition: Transition, cause: CancelCause) -> None:
    is_shutdown = cause in transition.state.settings.policy.shutdown_causes
    _stop(transition, Ending("cancelled", cause=cause), keeps_reviews=is_shutdown)


def at_deadline(transition: Transition) -> None:
    _stop(transition, Ending("limit", limit="deadline"), keeps_reviews=True)


def _stop(transition: Transition, ending: Ending, *, keeps_reviews: bool) -> None:
    if transition.volatile.cancelling:
        return
    state = transition.state
    grace_ms = state.settings.policy.grace_ms if any(hook.on == "after_run" for hook in state.settings.hooks) else 0
    # An after_run hook that is telling of an ending which stands may go on, or it would tell of it twice.
    is_telling = bool(grace_ms and state.root.ending and hooks.is_running(state, "after_run"))
    transition.set_volatile(halt=ending, cancelling=True, keeps_reviews=keeps_reviews)
    for name, ticket in transition.volatile.tickets.items():
        if ticket.kind not in ("run", "recover", "check", "chore") and not (is_telling and ticket.kind == "hook"):
            transition.abort(name)
    if grace_ms:
        transition.start(Sleep(runs.GRACE, grace_ms), Ticket("timer", ROOT))
    for agent in transition.state.agents.values():
        if agent.message:
            streams.close_message(transition, agent.message, "cancelled")


def wind_down(transition: Transition, agent: AgentState) -> None:
    stays = transition.volatile.keeps_reviews and _awaits_decision(transition.state, agent)
    for call in agent.calls:
        match call.progress:
            case Pending() if not stays:
                reviews.withdraw(transition, agent, call, approved=False, reason=NOT_RUN.output)
                results.refuse(transition, agent, call, NOT_RUN)
            case Running():
                dispatch.follow(transition, agent, call)
                transition.interrupt(dispatch.run_ticket(call))
            case Held() as held if agent.phase == "executing":
                _release(transition, agent, call, held)
    if agent.turn and agent.turn.checks.running:
        return finish_gate.stop(transition, agent.turn.checks)
    if any(not isinstance(call.progress, Done) for call in agent.calls) or agent.ending:
        return
    if agent.id != ROOT:
        turns.conclude(transition, agent, Ending("cancelled"))
    elif agent.calls or not agent.has_answer:
        turns.close_turn(transition, agent)


def _awaits_decision(state: State, agent: AgentState) -> bool:
    """Whether it does, or a sub-agent below it."""
    tree = (each for each in state.agents.values() if agent.id == ROOT or f"{each.id}/".startswith(f"{agent.id}/"))
    return any(call.review for each in tree for call in each.calls)


def _release(transition: Transition, agent: AgentState, call: CallState, held: Held) -> None:
    if held.ran and hooks.progress(transition.state, agent, "after_tool", call.id)[1]:
        results.complete(transition, agent, call, UNCHECKED, held.duration_ms, cached=held.cached)
    else:
        results.release(transition, agent, call, held)

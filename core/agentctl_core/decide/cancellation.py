"""Cancellation: stop what is in flight, and leave every call with a result, so that the session resumes."""

from attrs import evolve

from agentctl_core.decide import hooks
from agentctl_core.decide.model import streams, turns
from agentctl_core.decide.tools import dispatch, results, reviews
from agentctl_core.decide.transition import Transition
from agentctl_core.effects import Abort
from agentctl_core.facts import Ending
from agentctl_core.inputs import CancelCause
from agentctl_core.messages import ToolResult
from agentctl_core.state import ROOT, AgentState, CallState

NOT_RUN = ToolResult("The run was cancelled before this call started.", "cancelled")
UNCHECKED = ToolResult("The call ran, but the run was cancelled before a hook had checked its result.", "cancelled")


def cancel(transition: Transition, cause: CancelCause) -> None:
    if transition.volatile.cancelling:
        return
    transition.set_volatile(halt=Ending("cancelled", cause=cause))
    for name, ticket in transition.volatile.tickets.items():
        if ticket.kind not in ("run", "recover"):  # those answer with what they have
            transition.abort(name)
    for agent in transition.state.agents.values():
        if agent.attempt:
            streams.close_message(transition, agent.attempt, "cancelled")


def wind_down(transition: Transition, agent: AgentState) -> None:
    for call in agent.calls:
        if call.stage == "pending":
            reviews.withdraw(transition, agent, call, approved=False, reason=NOT_RUN.output)
            results.refuse(transition, agent, call, NOT_RUN)
        elif call.stage == "running":
            _stop(transition, agent, call)
        elif call.stage == "held" and agent.phase == "executing":
            _release(transition, agent, call)
    if any(call.stage != "done" for call in agent.calls) or agent.ending:
        return
    if agent.id != ROOT:
        turns.conclude(transition, agent, Ending("cancelled"))
    elif agent.calls or not agent.has_answer:
        turns.close_turn(transition, agent)


def _stop(transition: Transition, agent: AgentState, call: CallState) -> None:
    dispatch.follow(transition, agent, call)
    name = dispatch.run_ticket(call)
    if (ticket := transition.volatile.tickets.get(name)) and not ticket.aborted:
        transition.set_volatile(tickets={**transition.volatile.tickets, name: evolve(ticket, aborted=True)})
        transition.emit(Abort(name))


def _release(transition: Transition, agent: AgentState, call: CallState) -> None:
    if results.has_run(call) and hooks.progress(transition.state, agent, "after_tool", call.id)[1]:
        results.complete(transition, agent, call, UNCHECKED)
    else:
        results.release(transition, agent, call)

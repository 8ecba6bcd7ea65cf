"""Cancellation: stop what is in flight, and leave every call with a result, so that the session resumes."""

from agentctl_core.decide import hooks
from agentctl_core.decide.model import streams, turns
from agentctl_core.decide.tools import dispatch, results, reviews
from agentctl_core.decide.transition import Move
from agentctl_core.effects import Abort
from agentctl_core.facts import Ending
from agentctl_core.inputs import CancelCause
from agentctl_core.messages import Result
from agentctl_core.state import ROOT, Agent, Call

NOT_RUN = Result("The run was cancelled before this call started.", "cancelled")
UNCHECKED = Result("The call ran, but the run was cancelled before a hook had checked its result.", "cancelled")


def cancel(move: Move, cause: CancelCause) -> None:
    if move.live.cancelling:
        return
    move.set_live(halt=Ending("cancelled", cause=cause))
    for name, ticket in move.live.tickets.items():
        if ticket.kind not in ("run", "recover"):  # those answer with what they have
            move.abort(name)
    for agent in move.state.agents.values():
        if agent.attempt:
            streams.close_message(move, agent.attempt, "cancelled")


def wind_down(move: Move, agent: Agent) -> None:
    for call in agent.calls:
        if call.stage == "pending":
            reviews.withdraw(move, agent, call, approved=False, reason=NOT_RUN.output)
            results.refuse(move, agent, call, NOT_RUN)
        elif call.stage == "running":
            _stop(move, agent, call)
        elif call.stage == "held" and agent.phase == "executing":
            _release(move, agent, call)
    if any(call.stage != "done" for call in agent.calls) or agent.ending:
        return
    if agent.id != ROOT:
        turns.conclude(move, agent, Ending("cancelled"))
    elif agent.calls or not agent.has_answer:
        turns.close_turn(move, agent)


def _stop(move: Move, agent: Agent, call: Call) -> None:
    dispatch.follow(move, agent, call)
    name = dispatch.run_ticket(call)
    if (ticket := move.live.tickets.get(name)) and not ticket.aborted:
        move.set_live(tickets={**move.live.tickets, name: ticket._replace(aborted=True)})
        move.emit(Abort(name))


def _release(move: Move, agent: Agent, call: Call) -> None:
    if results.has_run(call) and hooks.progress(move.state, agent, "after_tool", call.id)[1]:
        results.complete(move, agent, call, UNCHECKED)
    else:
        results.release(move, agent, call)

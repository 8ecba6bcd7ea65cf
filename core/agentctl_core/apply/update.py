"""Updates deep inside the state."""

from collections.abc import Callable
from typing import Any

from attrs import evolve

from agentctl_core.state import AgentState, CallState, State
from agentctl_core.state.agent import Turn

Appliers = dict[type, Callable[[State, Any, int], State]]


def with_agent(state: State, agent: AgentState) -> State:
    return state.advanced({**state.agents, agent.id: agent}, state.seq, state.volatile)


def open_turn(agent: AgentState) -> Turn:
    if agent.turn:
        return agent.turn
    raise LookupError(f"agent {agent.id!r} has no open turn")


def with_turn(state: State, agent: AgentState, turn: Turn) -> State:
    return with_agent(state, evolve(agent, turn=turn))


def with_call(state: State, agent_id: str, call: CallState) -> State:
    turn = open_turn(agent := state.agents[agent_id])
    return with_turn(state, agent, turn.with_call(call))


def find_call(state: State, agent_id: str, call_id: str) -> CallState:
    if call := state.agents[agent_id].call(call_id):
        return call
    raise LookupError(f"no open call {call_id!r}")

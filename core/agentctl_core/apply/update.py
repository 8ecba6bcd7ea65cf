"""Updates deep inside the state."""

from collections.abc import Callable
from typing import Any

from attrs import evolve

from agentctl_core.state import AgentState, CallState, State

Appliers = dict[type, Callable[[State, Any, int], State]]


def with_agent(state: State, agent: AgentState) -> State:
    return evolve(state, agents={**state.agents, agent.id: agent})


def with_call(state: State, agent_id: str, call: CallState) -> State:
    agent = state.agents[agent_id]
    return with_agent(state, evolve(agent, calls=tuple(call if each.id == call.id else each for each in agent.calls)))


def find_call(state: State, agent_id: str, call_id: str) -> CallState:
    if call := state.agents[agent_id].call(call_id):
        return call
    raise LookupError(f"no open call {call_id!r}")

"""`apply(state, fact, at)`: the only way that lasting state changes.

It decides nothing. Resume folds it over the journal's facts, so a later reducer can't rewrite history.
"""

from attrs import evolve

from agentctl_core.apply import calls, conversation, session
from agentctl_core.facts import Fact, MessageCompleted, MessageStarted, RunFinished, ToolCompleted, ToolStarted
from agentctl_core.state import State

_APPLIERS = session.APPLIERS | conversation.APPLIERS | calls.APPLIERS
# Only a running process records these, so the time up to them is running time.
_TIMED = {MessageStarted, MessageCompleted, ToolStarted, ToolCompleted, RunFinished}


def apply(state: State, fact: Fact, at: int) -> State:
    if fact.public:
        state = evolve(state, seq=state.seq + 1)
    if type(fact) in _TIMED:
        running_ms = state.exchange.running_ms + max(at - state.clock, 0)
        state = evolve(state, clock=at, exchange=evolve(state.exchange, running_ms=running_ms))
    applier = _APPLIERS.get(type(fact))
    return applier(state, fact, at) if applier else state

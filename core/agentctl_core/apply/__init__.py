"""`apply(state, fact, at)`: the only way that lasting state changes.

It decides nothing. Resume folds it over the journal's facts, so a later reducer can't rewrite history.
It may import `state` and all below that. Read `conversation` first.
"""

from agentctl_core import facts as f
from agentctl_core.apply import calls, conversation, session
from agentctl_core.state import State

_APPLIERS = session.APPLIERS | conversation.APPLIERS | calls.APPLIERS


def apply(state: State, fact: f.Fact, at: int) -> State:
    if fact.public:
        state = state.advanced(state.agents, state.seq + 1, state.volatile)
    state = session.count_time(state, fact, at)
    applier = _APPLIERS.get(type(fact))
    return applier(state, fact, at) if applier else state

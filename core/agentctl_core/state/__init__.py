"""What a session knows.

All of it is lasting, a fold of `apply` over the facts, except `State.volatile`: what this process has in flight.
It may import `facts` and all below that. Read `session` first, then `agent` and `call`.
"""

from agentctl_core.state.agent import ROOT, AgentState
from agentctl_core.state.call import CallState, Review
from agentctl_core.state.session import State
from agentctl_core.state.volatile import Ticket, Volatile

__all__ = ["ROOT", "AgentState", "CallState", "Review", "State", "Ticket", "Volatile"]

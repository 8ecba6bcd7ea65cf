"""The functional core: `state, effects = step(state, input)`.

It has no I/O, clock, randomness or environment, and imports nothing of the shell. Read `step` first.
The names here are public, and docs/step.md shows them at work. All else in this package is internal.
"""

from agentctl_core.effects import CallModel, Execute, Record
from agentctl_core.inputs import Begin, Returned, Streamed
from agentctl_core.messages import Prompt, ToolResult
from agentctl_core.pieces import CallClosed, CallOpened, Delta, Stopped
from agentctl_core.policy import CURRENT as CURRENT_POLICY
from agentctl_core.settings import Rules, Settings, ToolSpec
from agentctl_core.state import State
from agentctl_core.step import step

__all__ = [
    "CURRENT_POLICY", "Begin", "CallClosed", "CallModel", "CallOpened", "Delta", "Execute", "Prompt", "Record",
    "Returned", "Rules", "Settings", "State", "Stopped", "Streamed", "ToolResult", "ToolSpec", "step",
]  # fmt: skip

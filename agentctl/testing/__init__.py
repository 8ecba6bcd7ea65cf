"""For tests of agents: a scripted model, and the reducer driven by hand. Neither needs a network or a key.

It may import the core and the shell's `models`. Read docs/testing.md first.
"""

from agentctl.testing.scenario import Scenario
from agentctl_shell.models.script import Call, Script

__all__ = ["Call", "Scenario", "Script"]

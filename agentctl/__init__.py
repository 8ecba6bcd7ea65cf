"""Run LLM agents that survive kills and replay exactly.

This package holds the front ends, which may import the shell and the core. Read `api.agent` first.
"""

# The command starts through this file, so it imports nothing, not even typing, until a name is asked for.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from agentctl._version import __version__
    from agentctl.api.agent import Agent
    from agentctl.api.events import Event, Result, coalesce, collect
    from agentctl.api.replay import Diverged, replay
    from agentctl.api.session import Session
    from agentctl.batch.pool import ItemResult
    from agentctl.evals.report import Report
    from agentctl.flows.run import FlowResult
    from agentctl_shell.errors import AgentctlError, SessionBusy, UsageError
    from agentctl_shell.tools.python.decorators import hook, tool
    from agentctl_shell.tools.python.signatures import ToolContext

__all__ = [
    "Agent",
    "AgentctlError",
    "Diverged",
    "Event",
    "FlowResult",
    "ItemResult",
    "Report",
    "Result",
    "Session",
    "SessionBusy",
    "ToolContext",
    "UsageError",
    "__version__",
    "coalesce",
    "collect",
    "hook",
    "replay",
    "tool",
]

_HOMES = {
    "agentctl._version": ("__version__",),
    "agentctl.api.agent": ("Agent",),
    "agentctl.api.events": ("Event", "Result", "coalesce", "collect"),
    "agentctl.api.replay": ("Diverged", "replay"),
    "agentctl.api.session": ("Session",),
    "agentctl.batch.pool": ("ItemResult",),
    "agentctl.evals.report": ("Report",),
    "agentctl.flows.run": ("FlowResult",),
    "agentctl_shell.errors": ("AgentctlError", "SessionBusy", "UsageError"),
    "agentctl_shell.tools.python.decorators": ("hook", "tool"),
    "agentctl_shell.tools.python.signatures": ("ToolContext",),
}


def __dir__() -> list[str]:
    return list(__all__)


if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelt name

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'agentctl' has no attribute {name!r}")

"""A flow file may have come from anyone. Until it is trusted, its steps get no more than the command line gives."""

from pathlib import Path
from typing import Any

from agentctl.flows.file import Step
from agentctl_shell.config import Options
from agentctl_shell.config.options import OPTIONS, TABLES

# These only say what the task is, as the prompt does, or hold a run back. Tools are compared once they are known.
_HARMLESS = frozenset({"note", "output_schema", "temperature", "agent", "critic", "tools", "on_ask"})
_ONLY_ADDED = frozenset({"ask", "deny", "secret", "label"})
# The user wrote the profiles, or they ship with agentctl, so a step may pick their words and models.
_OF_A_PROFILE = frozenset({"system", "model", "fallback_model", "effort", "base_url"})


def needing_trust(step: Step, asked: Options, given: Options, folder: Path) -> list[str]:
    """What the step's options, with its profile's, grant beyond those that are `given` without the step."""
    exempt = _HARMLESS | (_OF_A_PROFILE - step.options.keys()) | ({"model", "context_window"} if step.tool else set())
    names = [name for name in OPTIONS if name not in exempt and not _is_within(name, asked, given, step)]
    names += [name for name in TABLES if name in step.options]
    # Any JSON file is a schema, and its content would be sent to the provider.
    is_outside = step.schema_file and not any(map(step.schema_file.is_relative_to, (folder, given.workspace)))
    return [*names, "output_schema"] if is_outside else names


def _is_within(name: str, asked: Options, given: Options, step: Step) -> bool:
    value: Any = getattr(asked, name)
    current: Any = getattr(given, name)
    if name in _ONLY_ADDED:
        return name == "label" or set(value) >= set(current)
    if name == "allow":
        return set(value) <= set(current)
    if value is None and step.tool and not OPTIONS[name].stricter:
        return True
    return bool(value == current or (value is not None and OPTIONS[name].only_restricts(value, current)))

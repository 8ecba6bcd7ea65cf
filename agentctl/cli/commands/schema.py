"""`agentctl schema`."""

import json

from agentctl.terminal.console import put
from agentctl_core.events.schema import json_schema


def schema() -> None:
    """Print the JSON Schema of the events."""
    put(json.dumps(json_schema(), indent=2) + "\n")

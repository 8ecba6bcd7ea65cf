"""`agentctl schema`."""

import json
from typing import Annotated

import typer

from agentctl.terminal.console import put
from agentctl_shell.config.validators import one_of


def schema(
    of: Annotated[str, typer.Argument(metavar="[events|flow]", help="Which schema.", show_default=False)] = "events",
) -> None:
    """Print the JSON Schema of the events, or of a flow file."""
    if one_of("events", "flow")(of, "The schema") == "flow":
        from agentctl.flows.schema import json_schema
    else:
        from agentctl_core.events.schema import json_schema
    put(json.dumps(json_schema(), indent=2) + "\n")

"""`agentctl tools`."""

from typing import Annotated

import typer

from agentctl.cli.context import Given, with_sessions
from agentctl.cli.options import with_run_options
from agentctl.terminal.console import put
from agentctl.views.formats import jsonl
from agentctl.views.text.escape import one_line

JsonLines = Annotated[bool, typer.Option("--json", help="One JSON object a line.")]
CONFIG_OPTIONS = ("config", "workspace", "trust", "agent")


@with_run_options(only=(*CONFIG_OPTIONS, "tools", "mcp_config", "tools_from", "output_dir", "plan"))
def tools(
    *,
    every: Annotated[bool, typer.Option("--all", help="Also those that are offered only when named.")] = False,
    json: JsonLines = False,
    given: Given,
) -> None:
    """List the tools that a run with these options would offer."""
    specs = with_sessions(given, lambda sessions: sessions.tools({**given, **({"tools": ["*"]} if every else {})}))
    if json:
        fields = ("name", "category", "effect", "description", "schema")
        return put(jsonl.encode({name: getattr(spec, name) for name in fields} for spec in specs))
    names, categories = (max((len(getattr(spec, name)) for spec in specs), default=0) for name in ("name", "category"))
    for spec in specs:
        category = one_line(spec.category, 64)
        put(f"{spec.name:<{names}}  {category:<{categories}}  {spec.effect:<10}  {one_line(spec.description, 100)}\n")

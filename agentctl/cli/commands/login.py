"""`agentctl login`."""

import asyncio
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from attrs import evolve

from agentctl.cli.context import Given, working_folder
from agentctl.cli.options import with_run_options
from agentctl.terminal.console import tell
from agentctl.views.text.phrases import counted
from agentctl_shell.config import load_options
from agentctl_shell.errors import import_extra

if TYPE_CHECKING:
    from agentctl_shell.tools.mcp.login import Login

ServerName = Annotated[str, typer.Argument(metavar="SERVER", help="The MCP server's name.", show_default=False)]
ServerUrl = Annotated[str | None, typer.Option("--url", metavar="URL", help="Its address, in place of its config.")]
with_server_options = with_run_options(only=("config", "workspace", "trust", "mcp_config"))


def login_for(server: str, url: str | None, given: Given, scopes: Sequence[str] = ()) -> "Login":
    import_extra("mcp", "mcp")
    from agentctl_shell.tools.mcp.login import Login

    options = load_options(given, env=os.environ, cwd=working_folder(), notify=tell)
    return Login(
        server, evolve(options, mcp_servers={server: {"url": url}}) if url else options, os.environ, tell, scopes
    )


@with_server_options
def login(
    server: ServerName,
    *,
    url: ServerUrl = None,
    scope: Annotated[
        list[str] | None, typer.Option("--scope", metavar="SCOPE", help="Also ask for this permission. Repeatable.")
    ] = None,
    given: Given,
) -> None:
    """Sign in to a remote MCP server in a browser. Later runs use and refresh the token."""
    count = asyncio.run(login_for(server, url, given, scope or ()).sign_in())
    tell(f"Signed in to `{server}`, which has {counted(count, 'tool')}.")

"""`agentctl logout`."""

import asyncio

from agentctl.cli.commands.login import ServerName, ServerUrl, login_for, with_server_options
from agentctl.cli.context import Given
from agentctl.terminal.console import tell


@with_server_options
def logout(server: ServerName, *, url: ServerUrl = None, given: Given) -> None:
    """Delete the tokens of a remote MCP server, and ask that they be revoked."""
    match asyncio.run(login_for(server, url, given).sign_out()):
        case None:
            tell(f"You were not signed in to `{server}`.")
        case True:
            tell(f"Signed out of `{server}`.")
        case False:
            tell(f"Signed out of `{server}`. The tokens are deleted here, but their issuer did not revoke them.")

"""Starts a run's servers, all at once."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from agentctl_shell.config import Options
from agentctl_shell.errors import AgentctlError, import_extra
from agentctl_shell.ports import Tool
from agentctl_shell.redaction import Redactor
from agentctl_shell.tools.mcp import names as tool_names
from agentctl_shell.tools.mcp.variables import check_needs_no_editor, editor_variables, expanded

if TYPE_CHECKING:
    from mcp import types


async def open_servers(
    options: Options, env: Mapping[str, str], redactor: Redactor, notify: Callable[[str], None], stack: AsyncExitStack
) -> list[Tool]:
    """Their tools, in the order of the config. The servers stop when the stack closes."""
    import_extra("mcp", "mcp")
    from agentctl_shell.tools.mcp.connection import Server
    from agentctl_shell.tools.mcp.tool import McpTool, unmatched_effects

    servers: list[Server] = []

    async def start(name: str) -> list[tuple[Server, "types.Tool"]]:
        table = options.mcp_servers[name]
        tool_names.check_server_name(name)
        try:
            check_needs_no_editor(name, table)
            filled = expanded(name, table, {**editor_variables(options.workspace, options.home), **env})
            servers.append(server := Server(name, filled, env, options.workspace))
            link = server.link()
            await link.ready()
        except AgentctlError as error:
            if not table.get("optional"):
                raise type(error)(redactor.text(str(error))) from None
            notify(redactor.text(f"Going on without an optional server. {error}"))
            return []
        for glob in unmatched_effects(link.tools, table):
            notify(f"`{glob}` in the `effects` of the MCP server `{name}` matches no tool. Use the server's own names.")
        return [(server, tool) for tool in link.tools]

    async def stop() -> None:
        for task in starting:
            task.cancel()
        await asyncio.gather(*(server.close() for server in servers))

    starting = [asyncio.create_task(start(name)) for name in options.mcp_servers]
    stack.push_async_callback(stop)
    found = [each for tools in await asyncio.gather(*starting) for each in tools]
    names = tool_names.tool_names([(server.name, tool.name) for server, tool in found])
    return [McpTool(name, *each) for name, each in zip(names, found, strict=True)]

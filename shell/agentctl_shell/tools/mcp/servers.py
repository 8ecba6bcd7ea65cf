"""Starts a run's servers, all at once, and gives their tools names that every provider accepts."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from agentctl_core.util.text import derive
from agentctl_shell.config import Options
from agentctl_shell.errors import AgentctlError, Notice, UsageError, import_extra
from agentctl_shell.ports import Tool
from agentctl_shell.redaction import Redactor

if TYPE_CHECKING:
    from mcp import types

MAX_NAME = 64
DIGEST_LENGTH = 8
MAX_SERVER_NAME = MAX_NAME - len("mcp____") - len("_") - DIGEST_LENGTH


async def open_servers(
    options: Options, env: Mapping[str, str], redactor: Redactor, notify: Callable[[str], None], stack: AsyncExitStack
) -> list[Tool]:
    """Their tools, in the order of the config. The servers stop when the stack closes."""
    import_extra("mcp", "mcp")
    from agentctl_shell.tools.mcp.connection import Server
    from agentctl_shell.tools.mcp.tool import McpTool, offered_tools, unmatched_effects

    servers: list[Server] = []

    async def start(name: str) -> list[tuple[Server, "types.Tool"]]:
        check_server_name(name)
        try:
            servers.append(server := Server(name, options, env, redactor, notify))
            link = server.link()
            client = await link.ready()
        except AgentctlError as error:
            text, hint = redactor.text(error.notice.text), error.notice.hint
            if not options.mcp_servers[name].get("optional"):
                raise type(error)(text, hint) from None
            notify(Notice(f"Going on without an optional server. {text}", hint))
            return []
        for tool in link.malformed:
            notify(
                redactor.text(f"Left out a tool. The MCP server `{name}` describes {tool} in a way that MCP forbids.")
            )
        tools = offered_tools(link.tools, client)
        for glob in unmatched_effects(tools, server.table):
            notify(f"`{glob}` in the `effects` of the MCP server `{name}` matches no tool. Use the server's own names.")
        return [(server, tool) for tool in tools]

    async def stop() -> None:
        for task in starting:
            task.cancel()
        await asyncio.gather(*(server.close() for server in servers))

    starting = [asyncio.create_task(start(name)) for name in options.mcp_servers]
    stack.push_async_callback(stop)
    found = [each for tools in await asyncio.gather(*starting) for each in tools]
    names = tool_names([(server.name, tool.name) for server, tool in found])
    return [McpTool(name, *each) for name, each in zip(names, found, strict=True)]


def check_server_name(server: str) -> None:
    """A rule such as mcp__SERVER__* must match every tool of its server, so that part is never cut."""
    if len(server) > MAX_SERVER_NAME:
        raise UsageError(f"The MCP server `{server}` needs a shorter name: up to {MAX_SERVER_NAME} characters.")


def tool_names(tools: Sequence[tuple[str, str]]) -> list[str]:
    """For distinct (server, tool) pairs, whatever their order. In a clash, one that needed no change keeps its name."""
    exact = [f"mcp__{server}__{tool}" for server, tool in tools]
    portable = [re.sub(r"[^A-Za-z0-9_-]", "_", name) for name in exact]
    exact_count, portable_count = Counter(exact), Counter(portable)

    def choose(pair: tuple[str, str], given: str, name: str) -> str:
        is_alone = portable_count[name] == 1 or (name == given and exact_count[name] == 1)
        if is_alone and len(name) <= MAX_NAME:
            return name
        return f"{name[: MAX_NAME - DIGEST_LENGTH - 1]}_{derive(*pair)[:DIGEST_LENGTH]}"

    return [choose(*each) for each in zip(tools, exact, portable, strict=True)]

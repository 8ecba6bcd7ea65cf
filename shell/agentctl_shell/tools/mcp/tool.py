"""A server's tool as one of the runner's."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from agentctl_core.effects import Execute
from agentctl_core.messages import ToolResult
from agentctl_core.settings import ToolEffect, ToolSpec
from agentctl_core.util.json import Json
from agentctl_shell.errors import AgentctlError
from agentctl_shell.ports import CallContext, Tool
from agentctl_shell.tools.mcp.connection import Server, never_arrived, root_cause
from agentctl_shell.tools.mcp.results import as_result

KEY_FIELD = "agentctl/idempotencyKey"  # in a request's _meta


def effect_of(tool: types.Tool, table: Json) -> ToolEffect:
    """The user's word, by name and then by glob; the server's only if the user trusts it."""
    effects: dict[str, ToolEffect] = table.get("effects", {})
    matching = (effect for glob, effect in effects.items() if fnmatchcase(tool.name, glob))
    if effect := effects.get(tool.name) or next(matching, None):
        return effect
    hints = tool.annotations if table.get("trust_hints") else None
    return "read" if hints and hints.read_only_hint else "idempotent" if hints and hints.idempotent_hint else "write"


def unmatched_effects(tools: Sequence[types.Tool], table: Json) -> list[str]:
    return [
        glob
        for glob in table.get("effects", {})
        if not any(tool.name == glob or fnmatchcase(tool.name, glob) for tool in tools)
    ]


def _is_lost(error: MCPError, table: Json) -> bool:
    """Servers use the code of a closed connection for errors of their own. Only stdio tells the two apart."""
    if error.code == types.CONNECTION_CLOSED and "url" not in table:
        return isinstance(error, ConnectionClosedError) or error.message == "Connection closed"  # as it shuts down
    return error.code in (types.CONNECTION_CLOSED, types.PARSE_ERROR)


class McpTool(Tool):
    def __init__(self, name: str, server: Server, tool: types.Tool) -> None:
        self._server, self._remote_name = server, tool.name
        table, effect = server.table, effect_of(tool, server.table)
        self.spec = ToolSpec(
            name,
            tool.description or tool.title or "",
            {"type": "object", "properties": {}} | tool.input_schema,
            effect,
            "mcp",
            timeout=table.get("timeout"),
            breaker=server.name,
            rate_limit=table.get("rate_limit"),
            cache_seconds=table.get("cache_seconds") if effect == "read" else None,
        )

    async def run(self, call: Execute, context: CallContext) -> ToolResult:
        try:
            try:
                return await self._call(call, context)
            except SessionNotFoundError:  # the server restarted, and turned the call away
                return await self._call(call, context)
        except (AgentctlError, SessionNotFoundError) as error:
            return ToolResult(f"The call was not made. {error}", "error")

    async def _call(self, call: Execute, context: CallContext) -> ToolResult:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            context.progress(message or (f"{progress:g} of {total:g}" if total else f"{progress:g}"))

        link = self._server.link()
        client = await link.ready()
        meta: Any = {KEY_FIELD: call.key}
        try:
            answer = await client.call_tool(self._remote_name, call.input, progress_callback=on_progress, meta=meta)
        except SessionNotFoundError:
            link.is_usable = False
            raise
        except MCPError as error:
            if not _is_lost(error, self._server.table):
                return ToolResult(f"The MCP server answered with error {error.code}: {error.message}", "error")
            link.is_usable = False
            if never_arrived(error):
                return ToolResult(
                    f"The call was not made. The MCP server can't be reached: {root_cause(error)}", "error"
                )
            return ToolResult(f"The MCP server `{self._server.name}` was lost during the call.", "unknown")
        except ValueError:  # the SDK's validation
            return ToolResult(f"The answer of the MCP server `{self._server.name}` can't be read.", "unknown")
        return as_result(answer)

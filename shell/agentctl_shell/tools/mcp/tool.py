"""A server's tool as one of the runner's. Its resources are one more tool, so the same rules and limits bind them."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from attrs import evolve
from mcp import Client, InputRequiredRoundsExceededError, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from agentctl_core.effects import Execute
from agentctl_core.messages import ToolResult
from agentctl_core.settings import ToolEffect, ToolSpec
from agentctl_core.util.json import Json
from agentctl_shell.errors import AgentctlError
from agentctl_shell.ports import CallContext, Tool
from agentctl_shell.tools.mcp.connection import Link, Server, never_arrived, root_cause
from agentctl_shell.tools.mcp.results import as_contents, as_listing, as_result

KEY_FIELD = "agentctl/idempotencyKey"  # in a request's _meta
RESOURCES = types.Tool(
    name="resources",
    description="Read this server's resource at `uri`, such as a link in a result. Without `uri`, list its resources.",
    input_schema={
        "type": "object",
        "properties": {"uri": {"type": "string"}, "cursor": {"type": "string", "description": "Where a list goes on"}},
        "additionalProperties": False,
    },
    annotations=types.ToolAnnotations(read_only_hint=True),
)


def offered_tools(listed: Sequence[types.Tool], client: Client) -> list[types.Tool]:
    has_resources = client.server_capabilities.resources is not None
    is_name_free = all(tool.name != RESOURCES.name for tool in listed)
    return [*listed, RESOURCES] if has_resources and is_name_free else [*listed]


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
        self._server, self._tool = server, tool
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
        with self._server.questions.during(context) as asked:
            try:
                try:
                    result = await self._call(call, context)
                except SessionNotFoundError:  # The server has restarted, and turned the call away.
                    result = await self._call(call, context)
            except (AgentctlError, SessionNotFoundError) as error:
                result = ToolResult(f"The call was not made. {error}", "error")
        return evolve(result, output="\n".join([*asked.notes, result.output]))

    async def _call(self, call: Execute, context: CallContext) -> ToolResult:
        link = self._server.link()
        client = await link.ready()
        meta: Any = {KEY_FIELD: call.key} | ({"traceparent": context.traceparent} if context.traceparent else {})

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            context.progress(message or (f"{progress:g} of {total:g}" if total else f"{progress:g}"))

        try:
            if self._tool is RESOURCES:
                return await _resources(client, call.input, meta)
            answer = await client.call_tool(self._tool.name, call.input, progress_callback=on_progress, meta=meta)
        except SessionNotFoundError:
            link.is_usable = False
            raise
        except Exception as error:
            if refusal := self._server.sign_in_error(error):
                self._server.tell_once(refusal.notice)
                raise refusal from None
            return self._failed(error, link)
        return as_result(answer)

    def _failed(self, error: Exception, link: Link) -> ToolResult:
        server = f"MCP server `{self._server.name}`"
        match error:
            case MCPError() if not _is_lost(error, self._server.table):
                told = f"The {server} answered with error {error.code}: {error.message}{_pages_to_open(error)}"
                return ToolResult(told, "error", answered=True)
            case MCPError():
                link.is_usable = False
                if never_arrived(error):
                    return ToolResult(
                        f"The call was not made. The {server} can't be reached: {root_cause(error)}", "error"
                    )
                return self._unanswered(f"The {server} was lost during a call.")
            case InputRequiredRoundsExceededError():
                return ToolResult(f"The {server} kept asking questions, so the call was given up.", "error")
        return self._unanswered(f"An answer of the {server} can't be read ({type(error).__name__}).")

    def _unanswered(self, why: str) -> ToolResult:
        """The core words an unknown outcome itself, so its cause goes in a notice."""
        self._server.tell_once(why)
        # To read a resource changes nothing, so nobody need decide whether it happened.
        return ToolResult(why, "error" if self._tool is RESOURCES and self.spec.effect == "write" else "unknown")


def _pages_to_open(error: MCPError) -> str:
    """A server may refuse a call until the user has visited a page of its own."""
    wanted = error.data.get("elicitations") if isinstance(error.data, dict) else None
    if error.code != types.URL_ELICITATION_REQUIRED or not isinstance(wanted, list):
        return ""
    return "".join(f"\nThe user must first open {each.get('url')}" for each in wanted if isinstance(each, dict))


async def _resources(client: Client, input: Json, meta: Any) -> ToolResult:
    if uri := input.get("uri"):
        return as_contents(await client.read_resource(uri, meta=meta))
    cursor = input.get("cursor") or None
    page, templates = await client.list_resources(cursor=cursor, meta=meta), []
    try:
        templates = [] if cursor else (await client.list_resource_templates(meta=meta)).resource_templates
    except MCPError as error:
        if error.code != types.METHOD_NOT_FOUND:
            raise
    return as_listing(page, templates)

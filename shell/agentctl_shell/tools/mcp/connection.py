"""One server for the length of a run: started, asked for its tools, started again if it dies, and stopped."""

import asyncio
import logging
from collections.abc import Mapping
from pathlib import Path

import anyio
import httpx2
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from agentctl_core.util.json import Json
from agentctl_shell.config.validators import printable
from agentctl_shell.errors import AgentctlError, Unavailable, UsageError
from agentctl_shell.tools.mcp.transports import Refused, Stderr, over_http, over_stdio

START_S = 60.0
MAX_PAGES = 1_000
MAX_TOOLS = 10_000
MAX_STARTS = 100  # of one server in one run
MAX_STDERR_LINES = 40  # in an error

# Without a handler, what the SDK logs would reach stderr raw, and it quotes servers.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Link:
    """One connection. It lives in a task of its own, because the SDK must be left by the task that entered it."""

    def __init__(self, server: "Server") -> None:
        self.client: Client | None = None
        self.tools: list[types.Tool] = []
        self.is_usable = True
        self._server, self._stderr, self._scope = server, Stderr(), anyio.CancelScope()
        self._settled = asyncio.Event()
        self._failure: BaseException = TimeoutError(f"no answer in {START_S:g} s")
        self.task = asyncio.create_task(self._live())

    async def ready(self) -> Client:
        await self._settled.wait()
        if not self.client:
            raise self._start_error()
        return self.client

    def close(self) -> None:
        self.is_usable = False
        self._scope.cancel()

    def _on_end(self) -> None:
        if self.client:  # before that, the SDK's own error says more
            self.close()

    async def _live(self) -> None:
        server = self._server
        if "url" in server.table:
            transport = over_http(server.table, self._on_end)
        else:
            transport = over_stdio(server.table, server.env, server.workspace, self._stderr, self._on_end)
        try:
            self._scope.deadline = anyio.current_time() + START_S
            with self._scope:
                # A result that misses its own schema is still the result of a call that ran.
                async with Client(transport, cache=None, validate_tool_results=False) as client:
                    self.tools = await _list_tools(client)
                    self.client, self._scope.deadline = client, float("inf")
                    self._settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self._failure = root_cause(error)
        finally:
            self.is_usable = False
            self._settled.set()

    def _start_error(self) -> AgentctlError:
        failure, lines = self._failure, self._stderr.text().splitlines()[-MAX_STDERR_LINES:]
        is_passing = isinstance(failure, TimeoutError | httpx2.NetworkError | httpx2.TimeoutException)
        cause = printable(_cause(failure, self._server.table)).rstrip(".")
        remedy = "" if self._server.table.get("optional") else " Mend it, or mark it `optional`."
        words = f"The MCP server `{self._server.name}` did not start: {cause}.{remedy}"
        stderr = "".join(f"\n  {printable(line)}" for line in lines)
        return (Unavailable if is_passing else UsageError)(f"{words} Its stderr:{stderr}" if lines else words)


class Server:
    def __init__(self, name: str, table: Json, env: Mapping[str, str], workspace: Path) -> None:
        self.name, self.table, self.env, self.workspace = name, table, env, workspace
        self._links: list[Link] = []

    def link(self) -> Link:
        """The connection to use now. An older one stays open for the calls that are still on it."""
        if not self._links or not self._links[-1].is_usable:
            if len(self._links) == MAX_STARTS:
                raise Unavailable(f"The MCP server `{self.name}` has been lost {MAX_STARTS} times in this run.")
            self._links.append(Link(self))
        return self._links[-1]

    async def close(self) -> None:
        for link in self._links:
            link.close()
        if self._links:
            await asyncio.wait([link.task for link in self._links])


def _cause(failure: BaseException, table: Json) -> str:
    said = str(failure).strip().partition("\n")[0] or type(failure).__name__  # the rest is the SDK's own detail
    if "url" in table:
        is_elsewhere = isinstance(failure, MCPError | httpx2.HTTPStatusError)
        return f'{said.rstrip(".")}. Check its `url`, and whether `type` should be "sse"' if is_elsewhere else said
    if isinstance(failure, ConnectionClosedError):
        return f"`{table['command']}` ended without an answer"
    if isinstance(failure, OSError) and isinstance(failure.filename, Path):
        return f"its `cwd` {failure.filename} can't be entered: {failure.strerror}"
    if isinstance(failure, OSError) and failure.strerror:
        advice = ". Put its arguments in `args`" if " " in table["command"] else ""
        return f"`{table['command']}` can't be run: {failure.strerror}{advice}"
    return said


async def _list_tools(client: Client) -> list[types.Tool]:
    if client.server_capabilities.tools is None:
        return []
    tools: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if len(tools) > MAX_TOOLS:
            break
        if not (cursor := page.next_cursor):
            return list(tools.values())
    raise ValueError(f"its list of tools goes beyond {MAX_TOOLS:,} tools or {MAX_PAGES:,} pages")


def root_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error.__cause__ if isinstance(error.__cause__, httpx2.RequestError) else error


def never_arrived(error: BaseException) -> bool:
    """Only a POST carries a call. A GET that fails was picking up the answer to one that had arrived."""
    cause = root_cause(error)
    return isinstance(cause, Refused | httpx2.ConnectError | httpx2.ConnectTimeout) and cause.request.method == "POST"

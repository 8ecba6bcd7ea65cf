"""One server, for the runs that share it: started, asked for its tools, started again if it dies, and stopped."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
import httpx2
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types.methods import validate_server_result

from agentctl_core.util.json import Json
from agentctl_shell.config import Options
from agentctl_shell.config.validators import printable, quoted
from agentctl_shell.errors import AgentctlError, Unavailable, UsageError
from agentctl_shell.redaction import Redactor
from agentctl_shell.tools.mcp.elicitation import Questions
from agentctl_shell.tools.mcp.transports import Refused, Stderr, over_http, over_stdio
from agentctl_shell.tools.mcp.variables import OAUTH_KEYS, check_needs_no_editor, editor_variables, expanded

if TYPE_CHECKING:
    from mcp.client.oauth import AuthorizationHandler

    from agentctl_shell.tools.mcp.oauth import Account

START_S = 60.0
MAX_PAGES = 1_000
MAX_TOOLS = 10_000
MAX_OLD_LINKS = 100  # of one server, which a worker may keep for months
MAX_STDERR_LINES = 40  # in an error

# Without a handler, what the SDK logs would reach stderr raw, and it quotes servers.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Link:
    """One connection. It lives in a task of its own, because the SDK must be left by the task that entered it."""

    def __init__(self, server: "Server", start_s: float) -> None:
        self.client: Client | None = None
        self.tools: list[types.Tool] = []
        self.malformed: list[str] = []  # These are the quoted names of the tools that were left out.
        self.is_usable = True
        self._server, self._stderr, self._scope = server, Stderr(), anyio.CancelScope()
        self._settled = asyncio.Event()
        self._failure: BaseException = TimeoutError(f"no answer in {start_s:g} s")
        self.task = asyncio.create_task(self._live(start_s))

    async def ready(self) -> Client:
        await self._settled.wait()
        if not self.client:
            raise self._start_error()
        return self.client

    def close(self) -> None:
        self.is_usable = False
        self._scope.cancel()

    def _on_end(self) -> None:
        if self.client:  # Before that, the SDK's own error says more.
            self.close()

    async def _live(self, start_s: float) -> None:
        server = self._server
        try:
            self._scope.deadline = anyio.current_time() + start_s
            with self._scope:
                try:
                    await self._connect()
                except* ConnectionClosedError:
                    # A server on an old SDK dies of the request that asks for its revision, so it gets a second start.
                    if self.client or server.is_old or "url" in server.table:
                        raise
                    server.is_old, self._stderr = True, Stderr()
                    await self._connect()
        except Exception as error:
            self._failure = root_cause(error)
        finally:
            self.is_usable = False
            self._settled.set()

    async def _connect(self) -> None:
        server = self._server
        if "url" in server.table:
            transport = over_http(server.table, server.env, server.account, self._on_end)
        else:
            transport = over_stdio(server.table, server.env, server.workspace, self._stderr, self._on_end)
        async with Client(
            transport,
            mode="legacy" if server.is_old else "auto",
            cache=None,
            validate_tool_results=False,  # A result that misses its own schema is still the result of a call that ran.
            elicitation_callback=server.questions.answer,
            middleware=[self._sift_tools],
        ) as client:
            self.tools = await _list_tools(client)
            self.client, self._scope.deadline = client, float("inf")
            self._settled.set()
            await anyio.sleep_forever()

    async def _sift_tools(self, message: Any, call_next: Any) -> Json:
        """The SDK refuses a whole list for one tool that breaks the rules."""
        page: Json = await call_next(message)
        if message.method != "tools/list" or not isinstance(page.get("tools"), list):
            return page
        kept = []
        for tool in map(_mended, page["tools"]):
            try:
                validate_server_result(message.method, message.context.protocol_version, page | {"tools": [tool]})
                kept.append(tool)
            except ValueError:
                self.malformed.append(quoted(tool.get("name", "")))
        return page | {"tools": kept}

    def _start_error(self) -> AgentctlError:
        if refusal := self._server.sign_in_error(self._failure):
            return refusal
        failure, lines = self._failure, self._stderr.text().splitlines()[-MAX_STDERR_LINES:]
        is_passing = isinstance(failure, TimeoutError | httpx2.NetworkError | httpx2.TimeoutException)
        cause = printable(_cause(failure, self._server.table)).rstrip(".")
        remedy = "" if self._server.table.get("optional") else " Mend it, or make it `optional`."
        words = f"The MCP server `{self._server.name}` did not start: {cause}.{remedy}"
        stderr = "".join(f"\n  {printable(line)}" for line in lines)
        return (Unavailable if is_passing else UsageError)(f"{words} Its stderr:{stderr}" if lines else words)


class Server:
    """With a `browser`, it signs in when it is asked to. Without one, that is an error."""

    def __init__(
        self,
        name: str,
        options: Options,
        env: Mapping[str, str],
        redactor: Redactor,
        notify: Callable[[str], None],
        browser: "AuthorizationHandler | None" = None,
    ) -> None:
        check_needs_no_editor(name, written := options.mcp_servers[name])
        self.name, self.env, self.workspace = name, env, options.workspace
        self.table = table = expanded(name, written, {**editor_variables(options.workspace, options.home), **env})
        self.is_old = table.get("type") == "sse"  # An old server must be greeted with `initialize`.
        accepts_defaults = table.get("accept_defaults", False)
        self.questions = Questions(name, may_ask=options.on_ask != "deny", accepts_defaults=accepts_defaults)
        self.account: Account | None = None
        if "url" in table and not _has_own_key(table):
            from agentctl_shell.tools.mcp import oauth

            self.account = oauth.Account(name, table, env, redactor, _login_options(table, options, redactor), browser)
        self._links: list[Link] = []
        self._notify, self._told = notify, set[str]()

    def link(self, extra_s: float = 0) -> Link:
        """The connection to use now. An older one stays open for the calls that are still on it."""
        if not self._links or not self._links[-1].is_usable:
            self._links = [link for link in self._links if not link.task.done()]
            for link in self._links[:-MAX_OLD_LINKS]:
                link.close()
            self._links.append(Link(self, START_S + extra_s))
        return self._links[-1]

    def sign_in_error(self, error: BaseException) -> AgentctlError | None:
        return self.account.explain(error) if self.account else None

    def tell_once(self, notice: str) -> None:
        if notice not in self._told:
            self._told.add(notice)
            self._notify(notice)

    async def close(self) -> None:
        for link in self._links:
            link.close()
        if self._links:
            await asyncio.wait([link.task for link in self._links])


def _has_own_key(table: Json) -> bool:
    has_login = "@" in table["url"].partition("://")[2].partition("/")[0]
    return has_login or any(name.lower() == "authorization" for name in table.get("headers", ()))


def _login_options(table: Json, options: Options, redactor: Redactor) -> list[str]:
    """A server that is only an address is found by that, wherever it was configured."""
    url = table["url"].strip()
    is_plain = (
        not table.keys() & {"headers", "skip_issuer_check", *OAUTH_KEYS}
        and table.get("type") != "sse"
        and redactor.text(url) == url
    )
    return ["--url", url] if is_plain else [word for file in options.mcp_config for word in ("--mcp-config", str(file))]


def _mended(tool: object) -> Json:
    """Only what agentctl uses of a tool, and with the type that its input has in any case."""
    given = tool if isinstance(tool, dict) else {}
    used = {key: given[key] for key in ("name", "title", "description", "annotations") if given.get(key) is not None}
    schema = given.get("inputSchema") or {}
    return used | {"inputSchema": {"type": "object"} | schema if isinstance(schema, dict) else schema}


def _cause(failure: BaseException, table: Json) -> str:
    said = str(failure).strip().partition("\n")[0] or type(failure).__name__  # The rest is the SDK's own detail.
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

"""The SDK's transports, with what a run must know of them: a server's last words, and whether it is still there."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import DEFAULT_INHERITED_ENV_VARS, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from agentctl_core.util.json import Json
from agentctl_shell.http.client import tls_context
from agentctl_shell.http.proxy import proxy_for

if TYPE_CHECKING:
    from agentctl_shell.tools.mcp.oauth import Account

MAX_STDERR_BYTES = 64 * 1024  # the end of it is kept
CONNECT_S = 30.0

# A server that `npx` or `uvx` starts must first be downloaded, so it needs the way out that this process has.
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_AUTHORITIES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_INHERITED = (*DEFAULT_INHERITED_ENV_VARS, "LANG", "TMPDIR", *_PROXIES, *map(str.lower, _PROXIES), *_AUTHORITIES)


class Refused(httpx2.RequestError):
    """The server turned the request away unread."""


class Stderr:
    """The end of what a server wrote there. None of it goes to ours."""

    def __init__(self) -> None:
        self._tail = b""

    def text(self) -> str:
        is_cut = len(self._tail) == MAX_STDERR_BYTES  # perhaps inside a key, which the redactor would then miss
        return (self._tail.partition(b"\n")[2] if is_cut else self._tail).decode(errors="replace").strip()

    @contextmanager
    def pipe(self) -> Iterator[TextIO]:
        loop, (reading, writing) = asyncio.get_running_loop(), os.pipe()
        os.set_blocking(reading, False)
        loop.add_reader(reading, self._read, reading)
        try:
            with open(writing, "w") as file:
                yield file
        finally:
            loop.remove_reader(reading)
            self._read(reading)
            os.close(reading)

    def _read(self, descriptor: int) -> None:
        with suppress(BlockingIOError):
            self._tail = (self._tail + os.read(descriptor, MAX_STDERR_BYTES))[-MAX_STDERR_BYTES:]


@asynccontextmanager
async def over_stdio(
    server: Json, env: Mapping[str, str], workspace: Path, stderr: Stderr, on_end: Callable[[], None]
) -> AsyncIterator[Any]:
    inherited = {name: env[name] for name in _INHERITED if name in env}
    parameters = StdioServerParameters(
        command=os.path.expanduser(server["command"]),
        args=server.get("args", []),
        env=inherited | server.get("env", {}),
        cwd=workspace / server.get("cwd", "."),
    )
    with stderr.pipe() as errlog:
        async with _watched(stdio_client(parameters, errlog), on_end) as streams:
            yield streams


class _Routes(httpx2.AsyncBaseTransport):
    """Chooses the proxy for each request as for a model's, since a server may name another host for its tokens."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._transports: dict[str | None, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if (proxy := proxy_for(str(request.url), self._env)) not in self._transports:
            address = proxy and (proxy if "://" in proxy else f"http://{proxy}")
            self._transports[proxy] = httpx2.AsyncHTTPTransport(verify=tls_context(self._env), proxy=address)
        return await self._transports[proxy].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()


def http_client(env: Mapping[str, str], **named: Any) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(transport=_Routes(env), trust_env=False, **named)


@asynccontextmanager
async def over_http(
    server: Json, env: Mapping[str, str], account: "Account | None", on_end: Callable[[], None]
) -> AsyncIterator[Any]:
    # A variable that was filled from a file often ends in a newline.
    url, headers = server["url"].strip(), {name: value.strip() for name, value in server.get("headers", {}).items()}
    auth = account.auth if account else None
    if server.get("type") == "sse":
        older = sse_client(url, headers, CONNECT_S, httpx_client_factory=partial(http_client, env), auth=auth)
        async with _watched(older, on_end) as streams:
            yield streams
        return
    timeout = httpx2.Timeout(None, connect=CONNECT_S)  # The runner times each call.
    hooks = {"response": [partial(_check_status, account)]}
    async with (
        http_client(env, headers=headers, timeout=timeout, auth=auth, event_hooks=hooks) as http,
        streamable_http_client(url, http_client=http, keep_open_on_network_error=True) as streams,
    ):
        yield streams


async def _check_status(account: "Account | None", response: httpx2.Response) -> None:
    """The SDK gives one error for every status, but a gateway's means that the call may have run."""
    status, request = response.status_code, response.request
    if request.method == "POST" and status in (401, 403) and not (account and account.answers(response)):
        raise Refused(f"HTTP {status}: check the credentials in its `headers`", request=request)
    if request.method == "POST" and status >= 502:
        raise httpx2.ReadError(f"HTTP {status}", request=request)


@asynccontextmanager
async def _watched(transport: Any, on_end: Callable[[], None]) -> AsyncIterator[Any]:
    """A call to a server that left earlier would look like one during which it died."""
    sending, receiving = anyio.create_memory_object_stream[Any]()

    async def relay(messages: Any) -> None:
        with sending, suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            async for message in messages:
                await sending.send(message)
        on_end()

    with sending, receiving:
        async with transport as (read, write), anyio.create_task_group() as group:
            group.start_soon(relay, read)
            yield receiving, write
            group.cancel_scope.cancel()

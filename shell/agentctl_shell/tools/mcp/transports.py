"""The SDK's transports, with what a run must know of them: a server's last words, and whether it is still there."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import DEFAULT_INHERITED_ENV_VARS, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from agentctl_core.util.json import Json
from agentctl_shell.http.proxy import is_loopback

MAX_STDERR_BYTES = 64 * 1024  # the end of it is kept
CONNECT_S = 30.0

_NO_PROXY = {"http://": None, "https://": None, "all://": None}  # These replace the routes that variables name.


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
    inherited = {name: env[name] for name in (*DEFAULT_INHERITED_ENV_VARS, "LANG", "TMPDIR") if name in env}
    parameters = StdioServerParameters(
        command=os.path.expanduser(server["command"]),
        args=server.get("args", []),
        env=inherited | server.get("env", {}),
        cwd=workspace / server.get("cwd", "."),
    )
    with stderr.pipe() as errlog:
        async with _watched(stdio_client(parameters, errlog), on_end) as streams:
            yield streams


@asynccontextmanager
async def over_http(server: Json, on_end: Callable[[], None]) -> AsyncIterator[Any]:
    # A variable that was filled from a file often ends in a newline.
    url, headers = server["url"].strip(), {name: value.strip() for name, value in server.get("headers", {}).items()}
    client = partial(httpx2.AsyncClient, mounts=_NO_PROXY if is_loopback(httpx2.URL(url).host) else None)
    if server.get("type") == "sse":
        async with _watched(sse_client(url, headers, CONNECT_S, httpx_client_factory=client), on_end) as streams:
            yield streams
        return
    timeout = httpx2.Timeout(None, connect=CONNECT_S)  # the runner times each call
    async with (
        client(headers=headers, timeout=timeout, event_hooks={"response": [_check_status]}) as http,
        streamable_http_client(url, http_client=http, keep_open_on_network_error=True) as streams,
    ):
        yield streams


async def _check_status(response: httpx2.Response) -> None:
    """The SDK gives one error for every status, but a gateway's means that the call may have run."""
    status, request = response.status_code, response.request
    if request.method == "POST" and status in (401, 403):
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

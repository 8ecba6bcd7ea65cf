"""Sends requests, directly or through the proxy that the environment names.

Requests go straight to a transport. Without an httpx client there is nothing to follow a redirect or keep a cookie.
"""

import asyncio
import contextlib
import functools
import ssl
import time
import zlib
from collections.abc import AsyncGenerator, Mapping
from typing import Any

import httpx

from agentctl_core.wire.endpoint import HttpRequest
from agentctl_shell.http.proxy import proxy_for
from agentctl_shell.http.transport import (
    CONNECT_SECONDS,
    IDLE_SECONDS,
    MAX_IDLE_CONNECTIONS,
    STALE_SECONDS,
    DirectTransport,
    keep_alive,
)

LINGER_SECONDS = 1.0  # how long a body may take to end after its last event, for its connection to be kept
INFLATE_STEP_BYTES = 256 * 1024
MAX_INFLATED_BYTES = 256 * 1024 * 1024
CA_FILE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")

Body = AsyncGenerator[bytes, None]


class BadSetting(httpx.TransportError):
    """A proxy or certificate variable can't be used."""


class Network:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._tls = functools.cache(lambda: tls_context(env))
        self._direct = DirectTransport(self._tls)
        self._proxied: dict[str, httpx.AsyncBaseTransport] = {}
        self._route = functools.lru_cache(maxsize=64)(self._find_route)
        self._lingering: set[asyncio.Task[None]] = set()

    def _find_route(self, address: str) -> tuple[httpx.URL, str | None]:
        try:
            url, proxy = httpx.URL(address), proxy_for(address, self._env)
        except (httpx.InvalidURL, ValueError) as error:
            raise httpx.LocalProtocolError(str(error)) from error
        return url, proxy

    async def send(self, request: HttpRequest, *, address: str | None = None) -> httpx.Response:
        """The response, with its body unread. Raises httpx.RequestError.

        A direct connection goes to `address`, if given, in place of what the URL's host resolves to.
        """
        url, proxy = self._route(request.url)
        headers = {"user-agent": "agentctl", "accept-encoding": "gzip"}
        headers.update((name.lower(), value) for name, value in dict(request.headers).items())
        outgoing = httpx.Request(
            request.method, url, headers=headers, content=request.body or None, extensions={"address": address}
        )
        if not proxy:
            return await self._direct.handle_async_request(outgoing)
        if proxy not in self._proxied:
            self._proxied[proxy] = self._proxy_transport(proxy)
        return await _send_by_proxy(self._proxied[proxy], outgoing)

    def _proxy_transport(self, address: str) -> httpx.AsyncBaseTransport:
        limits = httpx.Limits(max_keepalive_connections=MAX_IDLE_CONNECTIONS, keepalive_expiry=IDLE_SECONDS)
        try:
            url = httpx.URL(address if "://" in address else f"http://{address}")
            if not url.host or not 0 < (url.port or 80) < 65536:
                raise ValueError
            proxy = httpx.Proxy(url, ssl_context=self._tls() if url.scheme == "https" else None)
            return httpx.AsyncHTTPTransport(verify=self._tls(), proxy=proxy, limits=limits)
        except ImportError:
            raise BadSetting("a SOCKS proxy needs one more package: pip install socksio") from None
        except (ValueError, httpx.InvalidURL):  # their text may hold the proxy's password
            raise BadSetting("HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not a URL like http://HOST:PORT") from None

    def linger(self, response: httpx.Response, body: Body) -> None:
        """Let the body end in the background, so that its connection can serve again."""
        task = asyncio.create_task(_drain(response, body))
        self._lingering.add(task)
        task.add_done_callback(self._lingering.discard)

    async def aclose(self) -> None:
        for task in self._lingering:
            task.cancel()
        await asyncio.gather(*self._lingering, return_exceptions=True)
        for transport in (self._direct, *self._proxied.values()):
            await transport.aclose()


async def _send_by_proxy(transport: httpx.AsyncBaseTransport, request: httpx.Request) -> httpx.Response:
    steps: list[str] = []

    async def trace(step: str, details: Mapping[str, Any]) -> None:
        steps.append(step)
        if step.endswith("connect_tcp.complete"):  # httpx does not pass socket options on to a proxy's connections.
            keep_alive(details["return_value"].get_extra_info("socket"))

    request.extensions = {"timeout": {"connect": CONNECT_SECONDS}, "trace": trace}
    sent = time.monotonic()
    try:
        return await transport.handle_async_request(request)
    except (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError):
        was_kept = not any("connect_tcp" in step for step in steps)
        if not was_kept or time.monotonic() - sent > STALE_SECONDS:
            raise
    return await transport.handle_async_request(request)


async def _drain(response: httpx.Response, body: Body) -> None:
    try:
        with contextlib.suppress(httpx.RequestError, OSError):
            async with asyncio.timeout(LINGER_SECONDS):
                await anext(body, None)
    finally:
        await drop(response, body)


async def drop(response: httpx.Response, body: Body) -> None:
    await response.aclose()
    await body.aclose()


async def read_body(response: httpx.Response) -> Body:
    """What each network read brought, inflated in bounded steps. Raises httpx.RequestError."""
    assert isinstance(response.stream, httpx.AsyncByteStream)
    encoding = response.headers.get("content-encoding", "").strip().lower()
    if encoding not in ("", "identity", "gzip", "x-gzip", "deflate"):
        raise httpx.DecodingError(f"the reply is compressed with {encoding[:40]!r}, which was not asked for")
    inflater, size = None if encoding in ("", "identity") else zlib.decompressobj(zlib.MAX_WBITS | 32), 0
    async for data in response.stream:
        if not inflater:
            yield data
            continue
        try:
            while inflated := inflater.decompress(data, INFLATE_STEP_BYTES):
                if (size := size + len(inflated)) > MAX_INFLATED_BYTES:
                    raise httpx.DecodingError(f"the reply inflates to more than {MAX_INFLATED_BYTES} bytes")
                yield inflated
                data = inflater.unconsumed_tail
            if inflater.unused_data:
                raise httpx.DecodingError("the reply goes on after its compressed data")
        except zlib.error as error:
            raise httpx.DecodingError(f"the reply's compression is damaged ({error})") from error


async def read_at_most(body: Body, limit: int, into: bytearray) -> None:
    """Fills `into`, so that the caller keeps what came before a fault."""
    async for data in body:
        into += data[: limit - len(into)]
        if len(into) >= limit:
            return


def tls_context(env: Mapping[str, str]) -> ssl.SSLContext:
    variable = next((name for name in CA_FILE_VARIABLES if env.get(name)), None)
    file, folder = env[variable] if variable else None, env.get("SSL_CERT_DIR") or None
    if not file and not folder:
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return ssl.create_default_context(cafile=file, capath=folder)
    except OSError as error:
        raise BadSetting(f"{variable} names {file}, which is not a readable PEM file ({error})") from None

"""An httpx transport for direct HTTP/1.1, on an asyncio protocol and httptools.

httpx's own transport parses in Python and wakes its reader for every chunk, which is once a token.
This one hands over all that has arrived as one bytes object.
"""

import asyncio
import re
import socket
import ssl
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any, cast

import httptools
import httpx

from agentctl_shell.timeouts import awake_timeout

CONNECT_SECONDS = 30.0
IDLE_SECONDS = 60.0  # routers forget a quiet connection without telling either end
STALE_SECONDS = 2.0  # a kept connection that fails later than this may have delivered its request
MAX_IDLE_CONNECTIONS = 32  # for each origin
READ_BYTES = 64 * 1024
MAX_HEAD_BYTES = 256 * 1024
MAX_UNREAD_BYTES = 256 * 1024  # beyond this the socket is left unread, and the server waits

_Origin = tuple[str, str, int, str]  # scheme, host, port, and the name or address to connect to


def keep_alive(connection: socket.socket) -> None:
    """Have TCP probe a quiet connection, or a router may drop it while a model thinks."""
    idle = "TCP_KEEPIDLE" if hasattr(socket, "TCP_KEEPIDLE") else "TCP_KEEPALIVE"  # as macOS calls it
    with suppress(OSError):  # The connection may be gone already.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in ((idle, 60), ("TCP_KEEPINTVL", 60), ("TCP_KEEPCNT", 5)):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


class _Exchange(httpx.AsyncByteStream):
    """One response as it arrives: the parser's callbacks on one side, the body's reader on the other."""

    def __init__(self, socket: asyncio.Transport) -> None:
        self.status = 0  # until the final head is whole
        self.headers: list[tuple[bytes, bytes]] = []
        self.began = False
        self.complete = False
        self.reusable = False
        self._socket = socket
        self._chunks: list[bytes] = []
        self._unread = 0
        self._bodiless = 0  # bytes since the last byte of body: heads, chunk extensions and trailers
        self._error: httpx.TransportError | None = None
        self._news = asyncio.Event()
        self.on_body = self._chunks.append  # so that a chunk runs no Python code
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)

    def on_message_begin(self) -> None:
        if self.complete:
            raise httpx.RemoteProtocolError("a second response to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers.append((name, value))

    def on_headers_complete(self) -> None:
        assert self._parser
        status = self._parser.get_status_code()
        if status < 200:
            self.headers.clear()
        else:
            self.status = status

    def on_message_complete(self) -> None:
        assert self._parser
        if self.status:
            self.complete, self.reusable = True, self._parser.should_keep_alive()

    def feed(self, data: memoryview) -> None:
        if not self._parser:
            return
        self.began, chunks, had_head = True, len(self._chunks), bool(self.status)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.reusable = False
            self.end(httpx.RemoteProtocolError(f"the reply is not valid HTTP/1.1 ({error})"))
            return
        self._bodiless = 0 if len(self._chunks) > chunks else self._bodiless + len(data)
        self._unread += len(data)
        if self._bodiless > MAX_HEAD_BYTES or (not had_head and self._head_size() > MAX_HEAD_BYTES):
            self.status, self.complete = 0, False
            self.end(httpx.RemoteProtocolError(f"the reply's headers exceed {MAX_HEAD_BYTES} bytes"))
            return
        if self.complete:
            self._parser = None  # it refers back to this object
        elif self._chunks and self._unread > MAX_UNREAD_BYTES:
            self._socket.pause_reading()
        self._news.set()

    def _head_size(self) -> int:
        return sum(len(name) + len(value) for name, value in self.headers)

    def lost(self, error: Exception | None) -> None:
        framed = any(
            name.lower() == b"content-length" or (name.lower() == b"transfer-encoding" and b"chunked" in value.lower())
            for name, value in self.headers
        )
        if self._parser and self.status and not framed and not error:
            self.complete = True
        cause = "the server closed the connection" + (" mid-reply" if self.began else " without a reply")
        self.end(httpx.ReadError(str(error or "") or cause))

    def end(self, error: httpx.TransportError) -> None:
        """Nothing more will be read. The error counts unless the response is already whole."""
        self._parser = None
        self._error = self._error or error
        self._socket.abort()
        self._news.set()

    async def _wait(self) -> None:
        if self._error:
            raise self._error
        self._news.clear()
        await self._news.wait()

    async def response(self) -> httpx.Response:
        while not self.status:
            await self._wait()
        return httpx.Response(self.status, headers=self.headers, stream=self)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._chunks or not self.complete:
            if not self._chunks:
                await self._wait()
                continue
            data = b"".join(self._chunks)
            self._chunks.clear()
            self._unread = 0
            if not self.complete:  # or else the socket may be another exchange's by now
                self._socket.resume_reading()
            yield data

    async def aclose(self) -> None:
        if not self.complete:
            self.end(httpx.ReadError("the response was closed"))


class _Connection(asyncio.BufferedProtocol):
    """Joins `idle` as soon as a response is whole, whether or not that has been read."""

    socket: asyncio.Transport

    def __init__(self, idle: "list[_Connection]", everyone: "set[_Connection]", buffer: memoryview) -> None:
        self._buffer = buffer
        self._idle = idle
        self._everyone = everyone
        self._exchange: _Exchange | None = None
        self.idle_since = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.socket = cast(asyncio.Transport, transport)  # asyncio has set TCP_NODELAY
        keep_alive(transport.get_extra_info("socket"))
        self._everyone.add(self)

    def send(self, message: bytes) -> _Exchange:
        self._exchange = exchange = _Exchange(self.socket)
        self.socket.write(message)
        return exchange

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        exchange = self._exchange
        if not exchange:
            self.socket.abort()
            return
        exchange.feed(self._buffer[:nbytes])
        if not exchange.complete:
            return
        self._exchange = None
        # An early reply can overtake the request, whose rest would then be taken for the next one.
        if not exchange.reusable or self.socket.get_write_buffer_size() or len(self._idle) >= MAX_IDLE_CONNECTIONS:
            self.socket.abort()
            return
        self.idle_since = asyncio.get_running_loop().time()
        self.socket.resume_reading()
        self._idle.append(self)

    def eof_received(self) -> None:
        self.connection_lost(None)  # at once: a graceful close would wait for unsent bytes

    def connection_lost(self, exc: Exception | None) -> None:
        self._everyone.discard(self)
        if self in self._idle:
            self._idle.remove(self)
        if exchange := self._exchange:
            self._exchange = None
            exchange.lost(exc)


class DirectTransport(httpx.AsyncBaseTransport):
    """For requests whose body is in memory. `tls` is called only when an https URL needs it."""

    def __init__(self, tls: Callable[[], ssl.SSLContext]) -> None:
        self._tls = tls
        self._idle: dict[_Origin, list[_Connection]] = {}
        self._connections: set[_Connection] = set()
        # Each read is parsed at once, so all share one buffer. Otherwise asyncio maps new memory for every token.
        self._buffer = memoryview(bytearray(READ_BYTES))

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, message = request.url, _serialise(request)
        host, port = url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)
        origin = (url.scheme, host, port, request.extensions.get("address") or host)
        if connection := self._take_idle(origin):
            exchange, sent = connection.send(message), time.monotonic()
            try:
                return await _response_of(exchange)
            except httpx.ReadError:
                if exchange.began or time.monotonic() - sent > STALE_SECONDS:
                    raise
        return await _response_of((await self._connect(origin)).send(message))

    def _take_idle(self, origin: _Origin) -> _Connection | None:
        idle, now = self._idle.setdefault(origin, []), asyncio.get_running_loop().time()
        while idle:
            connection = idle.pop()
            if now - connection.idle_since < IDLE_SECONDS and not connection.socket.is_closing():
                return connection
            connection.socket.abort()
        return None

    async def _connect(self, origin: _Origin) -> _Connection:
        scheme, host, port, address = origin
        loop = asyncio.get_running_loop()
        can_race = isinstance(loop, asyncio.BaseEventLoop) and not address.replace(".", "").isdigit()  # uvloop can't.
        racing: dict[str, Any] = {"happy_eyeballs_delay": 0.25} if can_race else {}
        tls = self._tls() if scheme == "https" else None
        try:
            async with awake_timeout(CONNECT_SECONDS):
                _, connection = await loop.create_connection(
                    lambda: _Connection(self._idle[origin], self._connections, self._buffer),
                    address,
                    port,
                    ssl=tls,
                    server_hostname=host if tls else None,
                    **racing,
                )
        except TimeoutError as error:
            raise httpx.ConnectTimeout(f"no connection within {CONNECT_SECONDS:g} s") from error
        except (OSError, UnicodeError) as error:
            raise httpx.ConnectError(str(error) or type(error).__name__) from error
        return connection

    async def aclose(self) -> None:
        for connection in list(self._connections):
            connection.socket.abort()
        await asyncio.sleep(0)  # asyncio closes a socket on its next turn


async def _response_of(exchange: _Exchange) -> httpx.Response:
    try:
        return await exchange.response()
    except BaseException:
        await exchange.aclose()
        raise


def _serialise(request: httpx.Request) -> bytes:
    lines = [b"%b %b HTTP/1.1" % (request.method.encode(), request.url.raw_path)]
    lines += map(b": ".join, request.headers.raw)
    if re.search(rb"[\r\n\0]", b"".join(lines)):
        raise httpx.LocalProtocolError("a header holds a line break")
    return b"\r\n".join((*lines, b"", request.content))

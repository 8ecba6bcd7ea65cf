"""One request and its reply, from the socket to pieces."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable
from typing import TypeVar

import httpx
from attrs import evolve

from agentctl_core.effects import CallModel
from agentctl_core.pieces import Failure, Piece
from agentctl_core.wire.decoder import Decoder
from agentctl_core.wire.endpoint import HttpRequest
from agentctl_core.wire.errors import classify
from agentctl_core.wire.limits import MAX_ERROR_BYTES
from agentctl_shell.http.client import Body, Network, drop, read_at_most, read_body
from agentctl_shell.http.errors import FAULTS, network_failure, not_found_failure, redirect_failure
from agentctl_shell.redaction import Redactor
from agentctl_shell.timeouts import awake_timeout, tick_seconds

ERROR_BODY_SECONDS = 5.0
THINKING_SECONDS = 3600.0  # how long keep-alives alone may stand for hidden thinking

Read = tuple[list[Piece], bytes]  # what one network read decoded to, and its bytes
T = TypeVar("T")


class _Patience:
    """What is left of the idle timeout. Only waiting spends it: not a slow consumer, nor a suspension.

    It counts the ticks that find it waiting, so that a read sets no timer of its own.
    """

    def __init__(self, seconds: float) -> None:
        self._tick_seconds = tick_seconds(seconds)
        self._seconds = seconds + self._tick_seconds  # The first tick may come at once.
        self._waiting: asyncio.Timeout | None = None
        self._is_ticking = False
        self.renew()

    def renew(self) -> None:
        self.left, self._thinking_left = self._seconds, THINKING_SECONDS

    def extend(self) -> None:
        """Take a keep-alive as a sign of life, though not for ever."""
        self._thinking_left -= self._seconds - self.left
        self.left = self._seconds if self._thinking_left > 0 else 0

    async def wait(self, work: Awaitable[T]) -> T:
        if not self._is_ticking:
            self._tick_later()
        try:
            async with asyncio.timeout(None) as self._waiting:
                return await work
        finally:
            self._waiting = None

    def _tick_later(self) -> None:
        self._is_ticking = True
        asyncio.get_running_loop().call_later(self._tick_seconds, self._tick)

    def _tick(self) -> None:
        self._is_ticking = False
        if self._waiting and not self._waiting.expired():
            self.left -= self._tick_seconds
            self._tick_later() if self.left > 0 else self._waiting.reschedule(0)


async def attempt(
    network: Network, redactor: Redactor, decoder: Decoder, http: HttpRequest, request: CallModel
) -> AsyncGenerator[Read, None]:
    """The last piece of the last read is a Stopped or a Failure."""
    patience = _Patience(request.idle_timeout)
    try:
        response = await patience.wait(network.send(http))
    except FAULTS as error:
        yield [network_failure(error, http.url, idle_timeout=request.idle_timeout)], b""
        return
    body, hang_up = read_body(response), True
    try:
        if not response.is_success:
            failure, raw = await rejection(response, body, http.url, redactor)
            yield [not_found_failure(failure, http.url) if response.status_code == 404 else failure], raw
            return
        while not decoder.done:
            progress, fault = decoder.progress, None
            try:
                data = await patience.wait(anext(body, None))
            except FAULTS as error:
                data, fault = None, error
            pieces = decoder.close() if data is None else decoder.feed(data)
            if request.stream and decoder.progress > progress:
                patience.renew()
            elif request.stream and decoder.is_thinking:
                patience.extend()
            if patience.left <= 0 and not decoder.done:  # a flood of keep-alives never leaves the read waiting
                pieces, fault = pieces + decoder.close(), TimeoutError()
            if fault and isinstance(last := pieces[-1], Failure) and last.broke_stream:
                pieces[-1] = network_failure(
                    fault, http.url, idle_timeout=request.idle_timeout, streaming=request.stream
                )
            if fault and isinstance(last := pieces[-1], Failure) and response.headers.get("x-should-retry") == "false":
                pieces[-1] = evolve(last, retryable=False)
            if decoder.done and not fault:
                hang_up = False
                network.linger(response, body)
            yield pieces, data or b""
    finally:
        if hang_up:
            await drop(response, body)


async def rejection(response: httpx.Response, body: Body, url: str, redactor: Redactor) -> tuple[Failure, bytes]:
    """What a reply other than 2xx means, and its body."""
    if 300 <= response.status_code < 400:
        return redirect_failure(response, url), b""
    received = bytearray()
    try:
        async with awake_timeout(ERROR_BODY_SECONDS):
            await read_at_most(body, MAX_ERROR_BYTES, received)
    except FAULTS:
        pass  # the status says enough
    raw = redactor.data(bytes(received))  # now, because a shortened message could end in half a key
    return classify(response.status_code, dict(response.headers), raw, time.time()), raw

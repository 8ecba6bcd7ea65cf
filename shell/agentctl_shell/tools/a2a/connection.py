"""The official client, confined to the origin that the user configured."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import httpx
from a2a.client import A2ACardResolver, AgentCardResolutionError, Client, ClientConfig, ClientFactory
from a2a.types import a2a_pb2 as pb
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH

from agentctl_core.wire.endpoint import HttpRequest
from agentctl_shell.errors import UsageError
from agentctl_shell.http.client import Network
from agentctl_shell.tools.a2a.protocol import REPEATABLE

MAX_RESPONSE_BYTES = 256 * 2**20
REQUEST_S = 30.0  # for whatever is not a stream

logging.getLogger("a2a").addHandler(logging.NullHandler())  # or its warnings would land on the user's terminal


def _origin(address: str | httpx.URL) -> tuple[str, str, int | None] | None:
    try:
        url = httpx.URL(address)
    except httpx.InvalidURL:
        return None
    return url.scheme, url.host, url.port


class _Bounded(httpx.AsyncByteStream):
    def __init__(self, response: httpx.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._response.aiter_raw():
            if (size := size + len(chunk)) > MAX_RESPONSE_BYTES:
                raise httpx.ReadError(f"the response is larger than {MAX_RESPONSE_BYTES >> 20} MiB")
            yield chunk

    async def aclose(self) -> None:
        await self._response.aclose()


class _Transport(httpx.AsyncBaseTransport):
    """Uses the proxies and certificates that models do. The token is added here, past the check of the origin."""

    def __init__(self, url: str, token: str, env: Mapping[str, str]) -> None:
        self._origin, self._network = _origin(url), Network(env)
        self._headers = {"accept-encoding": "identity"} | ({"authorization": f"Bearer {token}"} if token else {})

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if _origin(request.url) != self._origin:
            raise httpx.ConnectError(f"{request.url.host} is not the configured origin")
        headers = {name: value for name, value in request.headers.items() if name not in ("host", "content-length")}
        outgoing = HttpRequest(
            method=request.method, url=str(request.url), headers=headers | self._headers, body=await request.aread()
        )
        response = await self._network.send(outgoing)
        response.headers.pop("content-encoding", None)  # none was accepted, and inflating would pass the bound
        return httpx.Response(response.status_code, headers=response.headers, stream=_Bounded(response))

    async def aclose(self) -> None:
        await self._network.aclose()


class Remote:
    client: Client  # once `discover` has returned

    def __init__(self, url: str, http: httpx.AsyncClient) -> None:
        self.url, self._http = url.removesuffix(AGENT_CARD_WELL_KNOWN_PATH), http
        self.is_discovered = self.streams = self.is_repeatable = False

    async def discover(self) -> None:
        """Raises UsageError for what waiting won't mend."""
        if self.is_discovered:
            return
        try:
            async with asyncio.timeout(REQUEST_S):
                card = await A2ACardResolver(self._http, self.url).get_agent_card()
        except AgentCardResolutionError as error:
            if error.status_code in (401, 403):
                raise UsageError(f"{self.url} refused access. Check the variable that `token_env` names.") from None
            raise
        self._keep_own_interfaces(card)
        self.streams = card.capabilities.streaming
        self.is_repeatable = any(each.uri == REPEATABLE for each in card.capabilities.extensions)
        bindings = ["JSONRPC", "HTTP+JSON"]
        config = ClientConfig(httpx_client=self._http, polling=not self.streams, supported_protocol_bindings=bindings)
        try:
            self.client = ClientFactory(config).create(card)
        except ValueError:
            raise UsageError(f"The card of {self.url} offers neither JSONRPC nor HTTP+JSON.") from None
        self.is_discovered = True

    def _keep_own_interfaces(self, card: pb.AgentCard) -> None:
        own = [each for each in card.supported_interfaces if _origin(each.url) == _origin(self.url)]
        if card.supported_interfaces and not own:
            raise UsageError(
                f"The card of {self.url} points to another origin, {card.supported_interfaces[0].url[:200]}. "
                "If you trust that one, make it the agent's `url`."
            )
        card.ClearField("supported_interfaces")
        card.supported_interfaces.extend(own)


@asynccontextmanager
async def connect(url: str, token: str, env: Mapping[str, str], traceparent: str) -> AsyncIterator[Remote]:
    transport, headers = _Transport(url, token, env), {"traceparent": traceparent} if traceparent else {}
    async with httpx.AsyncClient(transport=transport, headers=headers, timeout=None, trust_env=False) as http:
        yield Remote(url, http)

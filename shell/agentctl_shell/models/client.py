"""The real `ports.Models`."""

import asyncio
import functools
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import AsyncExitStack, aclosing
from pathlib import Path
from typing import Self

import attrs
from attrs import astuple, evolve

from agentctl_core.effects import CallModel
from agentctl_core.pieces import Failure, Metered, Piece, Stopped
from agentctl_core.util.json import Json
from agentctl_core.wire.decoder import Decoder
from agentctl_core.wire.encoder import Encoder, models_request, parse_models
from agentctl_core.wire.endpoint import Endpoint, HttpRequest
from agentctl_shell.errors import AgentctlError, Unavailable
from agentctl_shell.http.client import Network, drop, read_at_most, read_body
from agentctl_shell.http.errors import FAULTS, network_failure, shown_url, with_remedy
from agentctl_shell.models import prices as price_list
from agentctl_shell.models.attempt import attempt, rejection
from agentctl_shell.models.cache import MAX_REPLY_BYTES, ReplyCache
from agentctl_shell.models.presets import PRESETS, Preset
from agentctl_shell.models.prices import Tariff
from agentctl_shell.models.providers import LOCAL, is_local, key_remedy, resolve, resolve_provider, secrets
from agentctl_shell.models.stream_redaction import Scrubber
from agentctl_shell.ports import Received
from agentctl_shell.redaction import Redactor
from agentctl_shell.timeouts import awake_timeout

MAX_ENCODERS = 64  # conversations whose encoded history is kept
LIST_SECONDS = 30.0  # for each page of a model list
MAX_LIST_BYTES = 32 * 1024 * 1024
MAX_LIST_PAGES = 100

_CLEAN_ENDS = (Stopped("end_turn"), Stopped("tool_use"), Stopped("stop_sequence"))


class NoModelList(AgentctlError):
    """The server answers, but has no route that lists its models."""


class ModelClient:
    """Calls any model. `base_url` belongs to the provider of `model`, and to no other."""

    def __init__(
        self,
        *,
        model: str,
        base_url: str | None,
        providers: Mapping[str, Json],
        prices: Mapping[str, Json],
        env: Mapping[str, str],
        redactor: Redactor,
        notify: Callable[[str], None],
        keep_raw: bool = False,
        cache_folder: Path | None = None,
    ) -> None:
        self._base_urls = {model.partition("/")[0]: base_url}
        self._providers = providers
        self._prices = prices
        self._env = env
        self._redactor = redactor
        self._notify = notify
        self._keep_raw = keep_raw
        self._cache_folder = cache_folder
        self._network = Network(env)
        self._servers = AsyncExitStack()
        self._starting = asyncio.Lock()
        self._endpoints: dict[str, Endpoint] = {}
        self._tariffs: dict[str, asyncio.Future[Tariff]] = {}
        self._local_windows: dict[str, int] = {}
        self._encoder = functools.lru_cache(MAX_ENCODERS)(lambda model, conversation: Encoder(self._endpoints[model]))
        redactor.add(*secrets(env, providers))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        async with self._servers:
            await self._network.aclose()

    def check(self, model: str) -> None:
        """Raises UsageError if the model can't be called. No I/O."""
        self._endpoint(model)

    def _endpoint(self, model: str) -> Endpoint:
        if model not in self._endpoints:
            base_url = self._base_urls.get(model.partition("/")[0])
            self._endpoints[model] = resolve(model, base_url=base_url, providers=self._providers, env=self._env)
        return self._endpoints[model]

    async def warm(self, model: str) -> None:
        """Start the model's server, if it is a local one. Raises AgentctlError."""
        endpoint = self._endpoint(model)
        if endpoint.base_url:
            return
        from agentctl_shell.models.local.serve import serve

        async with self._starting:
            if model not in self._local_windows:
                server = serve(model.partition("/")[2], self._env, self._notify)
                started = await self._servers.enter_async_context(server)
                self._local_windows[model] = started.context_window
                self._redactor.add(started.key)
                self._endpoints[model] = evolve(endpoint, base_url=started.base_url, key=started.key)

    def has_price(self, model: str) -> bool:
        known, look_up = self._pricing(model)
        return bool(known.cost or (look_up and look_up().cost))

    def _pricing(self, model: str) -> tuple[Tariff, Callable[[], Tariff] | None]:
        """What is known at once, and the slow way to learn the rest, if there is one."""
        known = price_list.configured(self._prices.get(model, {}))
        provider, _, name = model.partition("/")
        if provider == LOCAL:
            return known.over(Tariff(price_list.free, self._local_windows.get(model))), None
        preset, url = PRESETS.get(provider, Preset()), self._endpoint(model).base_url
        if (
            all(astuple(known, recurse=False))
            or preset.self_hosted
            or (url != preset.base_url and not price_list.is_known_family(name))
        ):
            return known, None
        return known, lambda: known.over(price_list.listed(name, preset.seller, url))

    def _tariff(self, model: str) -> asyncio.Future[Tariff]:
        if model not in self._tariffs:
            loop, (known, look_up) = asyncio.get_running_loop(), self._pricing(model)
            self._tariffs[model] = loop.run_in_executor(None, look_up) if look_up else loop.create_future()
            if not look_up:
                self._tariffs[model].set_result(known)
        return self._tariffs[model]

    async def call(self, request: CallModel) -> AsyncGenerator[Received, None]:
        """One attempt. Raises nothing: the last piece is a Stopped or a Failure. Closing it drops the connection."""
        model = request.model
        try:
            await self.warm(model)
        except AgentctlError as error:
            yield Received((Failure("invalid_request", self._redactor.text(str(error))),))
            return
        dialect, tariff = self._endpoints[model].dialect, self._tariff(model)
        scrubber, cache = Scrubber(self._redactor, self._keep_raw), self._cache(request)
        if cache and (stored := await asyncio.to_thread(cache.load)):
            decoder = Decoder(dialect)
            pieces = decoder.feed(stored) + decoder.close()
            if pieces[-1] in _CLEAN_ENDS:
                yield scrubber.scrub(
                    _priced(pieces, Tariff(price_list.free).over(await asyncio.shield(tariff))), stored
                )
                return
        http, body = self._encoder(model, request.conversation).encode(request), bytearray()
        reads = attempt(self._network, self._redactor, dialect, http, request)
        async with aclosing(reads):
            async for pieces, raw in reads:
                if Metered in map(type, pieces):
                    pieces = _priced(pieces, await asyncio.shield(tariff))
                if pieces and isinstance(failure := pieces[-1], Failure):
                    pieces[-1] = self._advised(failure, model.partition("/")[0])
                received = scrubber.scrub(pieces, raw)
                if cache and len(body) <= MAX_REPLY_BYTES:
                    body += raw
                    is_whole = pieces and pieces[-1] in _CLEAN_ENDS and len(body) <= MAX_REPLY_BYTES
                    if is_whole and scrubber.is_clean(bytes(body)):
                        await asyncio.to_thread(cache.store, bytes(body))
                if received.pieces or received.raw:
                    yield received

    def _advised(self, failure: Failure, provider: str) -> Failure:
        if failure.kind != "auth" or provider == LOCAL:
            return failure
        return with_remedy(failure, key_remedy(provider, self._providers, self._env))

    def _cache(self, request: CallModel) -> ReplyCache | None:
        if not (request.cache and self._cache_folder):
            return None
        # The conversation's key and the local server's port differ from run to run, and don't change the reply.
        http = self._encoder(request.model, "").encode(attrs.evolve(request, conversation=""))
        return ReplyCache(self._cache_folder, request.model if is_local(request.model) else http.url, http.body)

    async def list_models(self, provider: str) -> list[str]:
        """The provider's names for its models. Raises AgentctlError."""
        if provider == LOCAL:
            raise AgentctlError("`local` has no list: use local, local/PATH.gguf or local/REPO:FILE.")
        base_url = self._base_urls.get(provider)
        endpoint = resolve_provider(provider, base_url=base_url, providers=self._providers, env=self._env)
        names: list[str] = []
        cursor = None
        for _ in range(MAX_LIST_PAGES):
            try:
                body = await self._fetch(models_request(endpoint, cursor), provider)
                page, cursor = parse_models(endpoint.dialect, body)
            except ValueError as error:
                raise AgentctlError(f"Can't list the models of {provider}: {error}. Check its base URL.") from None
            names += map(self._redactor.text, page)
            if not cursor:
                return list(dict.fromkeys(names))
        raise AgentctlError(f"The model list of {provider} did not end after {MAX_LIST_PAGES} pages. Check the server.")

    async def _fetch(self, http: HttpRequest, provider: str) -> bytes:
        try:
            async with awake_timeout(LIST_SECONDS):
                response = await self._network.send(http)
                body, page = read_body(response), bytearray()
                try:
                    if response.is_success:
                        await read_at_most(body, MAX_LIST_BYTES, page)
                        return bytes(page)
                    if response.status_code in (404, 405, 501):
                        url = self._redactor.text(shown_url(http.url))
                        raise NoModelList(f"{url} lists no models (HTTP {response.status_code}). Check the base URL.")
                    failure, _ = await rejection(response, body, http.url, self._redactor)
                finally:
                    await drop(response, body)
        except TimeoutError:
            failure = Failure("timeout", f"No model list came within {LIST_SECONDS:g} s. Try again.", retryable=True)
        except FAULTS as error:
            failure = network_failure(error, http.url, idle_timeout=LIST_SECONDS)
        message = self._redactor.text(self._advised(failure, provider).message)
        raise (Unavailable if failure.retryable else AgentctlError)(message)


def _priced(pieces: list[Piece], tariff: Tariff) -> list[Piece]:
    return [tariff.meter(piece.usage) if isinstance(piece, Metered) else piece for piece in pieces]

"""The real `ports.Models`."""

import asyncio
import functools
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Self

from attrs import astuple, evolve

from agentctl_core.effects import CallModel
from agentctl_core.pieces import Failure, Metered, Piece, Stopped
from agentctl_core.util.json import Json
from agentctl_core.wire.encoder import Encoder, embeddings_request, models_request, parse_models
from agentctl_core.wire.endpoint import Endpoint, HttpRequest
from agentctl_shell.errors import AgentctlError, Unavailable, UsageError
from agentctl_shell.http.client import Network, drop, read_at_most, read_body
from agentctl_shell.http.errors import FAULTS, network_failure, shown_url, with_remedy
from agentctl_shell.models import prices as price_list
from agentctl_shell.models.attempt import attempt, rejection
from agentctl_shell.models.builtin import BuiltIn, built_in, check_built_in
from agentctl_shell.models.cache import MAX_REPLY_BYTES, ReplyCache
from agentctl_shell.models.prices import Tariff
from agentctl_shell.models.providers import (
    LOCAL,
    is_local,
    key_command,
    key_remedy,
    preset_of,
    resolve,
    resolve_provider,
    secrets,
)
from agentctl_shell.models.stream_redaction import ReplyRedactor
from agentctl_shell.ports import Received
from agentctl_shell.redaction import Redactor
from agentctl_shell.timeouts import awake_timeout

if TYPE_CHECKING:
    from agentctl_shell.models.key_command import KeyCommand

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
        self._model = model
        self._key_commands: dict[str, KeyCommand] = {}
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
        """Raises UsageError if the model can't be called. It needs no network."""
        if self._built_in(model):
            check_built_in(model)
        else:
            self._endpoint(model)

    def _built_in(self, model: str) -> BuiltIn | None:
        """A user's own provider may have the same name, and keeps its models."""
        provider, _, name = model.partition("/")
        return None if name and provider in self._providers else built_in(model)

    def _endpoint(self, model: str) -> Endpoint:
        if model not in self._endpoints:
            base_url = self._base_urls.get(model.partition("/")[0])
            self._endpoints[model] = resolve(model, base_url=base_url, providers=self._providers, env=self._env)
        return self._endpoints[model]

    async def warm(self, model: str) -> None:
        """Start the model's server, if it is a local one. Raises AgentctlError."""
        if self._built_in(model) or (endpoint := self._endpoint(model)).base_url:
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
        if self._built_in(model):
            return True
        known, look_up = self._pricing(model)
        return bool(known.cost or self._reports_cost(model) or (look_up and look_up().cost))

    def _reports_cost(self, model: str) -> bool:
        return "reported_cost" in self._endpoint(model).quirks

    def _pricing(self, model: str) -> tuple[Tariff, Callable[[], Tariff] | None]:
        """What is known at once, and the slow way to learn the rest, if there is one."""
        known = price_list.configured(self._prices.get(model, {}))
        provider, _, name = model.partition("/")
        if provider == LOCAL:
            return known.over(Tariff(price_list.free, self._local_windows.get(model))), None
        preset, url = preset_of(model, self._providers), self._endpoint(model).base_url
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
        if reply := self._built_in(request.model):
            yield Received(reply(request))
            return
        try:
            await self.warm(request.model)
            cache = self._cache(request)
            if cache and (stored := await self._stored(request, cache)):
                yield stored
                return
            key = await self._key(request.model)
            for may_renew in (key is not None, False):  # A command's key may have expired, which is no failure yet.
                async with aclosing(self._ask(request, key, cache)) as reads:
                    async for received in reads:
                        is_refused = may_renew and _is_unauthorised(received)
                        if is_refused and key != (key := await self._key(request.model, refused=key)):
                            break
                        may_renew = False
                        yield received
                    else:
                        return
        except AgentctlError as error:
            message = self._redactor.text(str(error))
            is_passing = isinstance(error, Unavailable)
            yield Received((Failure("network" if is_passing else "invalid_request", message, is_passing),))

    async def _key(self, model: str, refused: str | None = None) -> str | None:
        """The key, if a command gives it. Raises AgentctlError."""
        provider = model.partition("/")[0]
        if provider not in self._key_commands:
            if not (command := key_command(model, self._providers)):
                return None
            from agentctl_shell.models.key_command import KeyCommand

            self._key_commands[provider] = KeyCommand(provider, command, self._env, self._redactor)
        return await self._key_commands[provider].key(refused)

    async def _stored(self, request: CallModel, cache: ReplyCache) -> Received | None:
        if not (stored := await asyncio.to_thread(cache.load)):
            return None
        encoder = self._encoder(request.model, "")
        encoder.encode(request)
        decoder = encoder.decoder()
        pieces = decoder.feed(stored) + decoder.close()
        if pieces[-1] not in _CLEAN_ENDS:
            return None
        tariff = Tariff(price_list.free).over(await asyncio.shield(self._tariff(request.model)))
        return ReplyRedactor(self._redactor, self._keep_raw).redact(_priced(pieces, tariff, is_reported=False), stored)

    async def _ask(
        self, request: CallModel, key: str | None, cache: ReplyCache | None
    ) -> AsyncGenerator[Received, None]:
        model, encoder = request.model, self._encoder(request.model, request.conversation)
        tariff, redactor = self._tariff(model), ReplyRedactor(self._redactor, self._keep_raw)
        http, decoder, body = encoder.encode(request, key), encoder.decoder(), bytearray()
        async with aclosing(attempt(self._network, self._redactor, decoder, http, request)) as reads:
            async for pieces, raw in reads:
                if Metered in map(type, pieces):
                    pieces = _priced(pieces, await asyncio.shield(tariff), is_reported=self._reports_cost(model))
                if pieces and isinstance(failure := pieces[-1], Failure):
                    pieces[-1] = evolve(self._advised(failure, model), repair=encoder.repair(request, failure))
                received = redactor.redact(pieces, raw)
                if pieces and isinstance(pieces[-1], Stopped | Failure):
                    origin = {"url": shown_url(http.url), **decoder.names}
                    received = evolve(received, origin=self._redactor.json(origin))
                if cache and len(body) <= MAX_REPLY_BYTES:
                    body += raw
                    is_whole = pieces and pieces[-1] in _CLEAN_ENDS and len(body) <= MAX_REPLY_BYTES
                    if is_whole and redactor.is_clean(bytes(body)):
                        await asyncio.to_thread(cache.store, bytes(body))
                if received.pieces or received.raw:
                    yield received

    def _advised(self, failure: Failure, model: str) -> Failure:
        if failure.kind != "auth" or is_local(model):
            return failure
        return with_remedy(failure, key_remedy(model, self._providers, self._env))

    def _cache(self, request: CallModel) -> ReplyCache | None:
        if not (request.cache and self._cache_folder):
            return None
        # The conversation's key and the local server's port differ from run to run, and don't change the reply.
        http = self._encoder(request.model, "").encode(evolve(request, conversation=""))
        return ReplyCache(self._cache_folder, request.model if is_local(request.model) else http.url, http.body)

    async def list_models(self, provider: str) -> list[str]:
        """The provider's names for its models. Raises AgentctlError."""
        if provider == LOCAL:
            raise AgentctlError("`local` has no list: use local, local/PATH.gguf or local/REPO:FILE.")
        base_url = self._base_urls.get(provider)
        model = self._model if self._model.partition("/")[0] == provider else provider  # A cloud has several routes.
        endpoint = resolve_provider(model, base_url=base_url, providers=self._providers, env=self._env)
        endpoint = evolve(endpoint, key=await self._key(model) or endpoint.key)
        if not preset_of(model, self._providers).lists_models:
            raise NoModelList(f"{provider} has no list of these models here. Its console shows them.")
        names: list[str] = []
        cursors: list[str | None] = [None]
        for _ in range(MAX_LIST_PAGES):
            try:
                body = await self._fetch(models_request(endpoint, cursors[-1]), model)
                page, cursor = parse_models(endpoint.dialect, body)
            except ValueError as error:
                raise AgentctlError(f"Can't list the models of {provider}: {error}. Check its base URL.") from None
            names += map(self._redactor.text, page)
            if cursor in cursors:  # There is no next page, or the server ignores cursors.
                return list(dict.fromkeys(names))
            cursors.append(cursor)
        raise AgentctlError(f"The model list of {provider} did not end after {MAX_LIST_PAGES} pages. Check the server.")

    async def embeddings(self, model: str, texts: Sequence[str]) -> bytes:
        """The body of the provider's reply. Raises AgentctlError."""
        endpoint = self._endpoint(model)
        if not endpoint.dialect.startswith("openai") or is_local(model):
            raise UsageError(f"{model} can't embed. Name a model of a provider that has OpenAI's /embeddings.")
        endpoint = evolve(endpoint, key=await self._key(model) or endpoint.key)
        return await self._fetch(embeddings_request(endpoint, model.partition("/")[2], texts), model)

    async def _fetch(self, http: HttpRequest, model: str) -> bytes:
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
            failure = Failure("timeout", f"No reply came within {LIST_SECONDS:g} s. Try again.", retryable=True)
        except FAULTS as error:
            failure = network_failure(error, http.url, idle_timeout=LIST_SECONDS)
        message = self._redactor.text(self._advised(failure, model).message)
        raise (Unavailable if failure.retryable else AgentctlError)(message)


def _is_unauthorised(received: Received) -> bool:
    return any(isinstance(piece, Failure) and piece.kind == "auth" for piece in received.pieces[:1])


def _priced(pieces: list[Piece], tariff: Tariff, *, is_reported: bool) -> list[Piece]:
    """Other servers' `cost` may be in any currency."""
    return [
        tariff.meter(piece.usage, piece.cost_usd if is_reported else None) if isinstance(piece, Metered) else piece
        for piece in pieces
    ]

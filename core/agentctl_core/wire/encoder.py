"""From a `CallModel` to an HTTP request."""

from collections.abc import Mapping, Sequence
from itertools import compress, count
from operator import is_not, ne
from typing import Any
from urllib.parse import urlencode

from attrs import evolve
from orjson import Fragment

from agentctl_core.effects import CallModel
from agentctl_core.messages import Message, Prompt, Reply
from agentctl_core.pieces import Failure
from agentctl_core.settings import ToolSpec
from agentctl_core.util.json import Json, dumps, loads
from agentctl_core.wire.decoder import Decoder
from agentctl_core.wire.dialect import load
from agentctl_core.wire.endpoint import Endpoint, HttpRequest
from agentctl_core.wire.fields import Garbled, as_object
from agentctl_core.wire.repairs import InForce, candidates, signed
from agentctl_core.wire.writer import BaseWriter


class Encoder:
    """Encodes the requests of one conversation. Each message is encoded once, however many requests hold it."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._adopt(())

    def _adopt(self, repairs: tuple[str, ...]) -> None:
        self._repairs, self._in_force = repairs, InForce((*load(self._endpoint.dialect).repairs, *repairs))
        self._writer = _writer(evolve(self._endpoint, quirks=self._endpoint.quirks | self._in_force.names))
        self._history: _History | None = None
        self._tools: tuple[tuple[ToolSpec, ...], Fragment | None] | None = None
        self._original_names: dict[str, dict[str, str]] = {}

    def encode(self, request: CallModel, key: str | None = None) -> HttpRequest:
        """`key` takes the place of the endpoint's."""
        request = self._repaired(request)
        writer, history = self._writer, self._history
        if history is None or (history.model, history.system) != (request.model, request.system):
            history = self._history = _History(writer, request.model, request.system)
        history.update(writer.conversation(request))
        fields = _overlaid(writer.fields(request), self._endpoint.extra_body)
        fields |= {"tools": self._encoded_tools(request.tools), writer.CONVERSATION: None}
        fields = {name: value for name, value in fields.items() if value is not None}
        head = dumps({**fields, writer.CONVERSATION: []}).removesuffix(b"]}")
        headers = _headers(writer, {"content-type": "application/json"}, key)
        body = b"".join([head, *history.chunks, b"]}"])
        return HttpRequest("POST", _url(self._endpoint, *writer.path(request)), headers, body)

    def decoder(self) -> Decoder:
        """For the reply to the request that was encoded last."""
        return Decoder(self._endpoint.dialect, self._original_names)

    def repair(self, request: CallModel, failure: Failure) -> str:
        """The first repair that fits the refusal and changes the request's bytes, or "" if there is none."""
        if failure.kind not in ("invalid_request", "context_overflow", "server"):
            return ""
        sent, trial = self._repaired(request), Encoder(self._endpoint)
        for repair in candidates(sent, failure.message):
            mended = evolve(request, repairs=(*request.repairs, repair))
            if trial.encode(mended).body == self.encode(request).body:
                continue
            messages = trial._repaired(mended).messages
            if not messages or not _loses_the_question(sent.messages[-1], messages[-1]):
                # Signatures bind all that came before them, so those after a change would be refused next.
                void = signed(messages[self._kept_prefix(sent, messages, trial) :])
                return f"{repair} drop_reasoning:{void}" if void else repair
        return ""

    def _kept_prefix(self, sent: CallModel, messages: tuple[Message, ...], trial: "Encoder") -> int:
        if any(self._in_force.schema(tool.schema) != trial._in_force.schema(tool.schema) for tool in sent.tools):
            return 0
        return next(compress(count(), map(ne, sent.messages, messages)), len(messages))

    def _repaired(self, request: CallModel) -> CallModel:
        if request.repairs != self._repairs:
            self._adopt(request.repairs)
        return self._in_force.request(request)

    def _encoded_tools(self, tools: tuple[ToolSpec, ...]) -> Fragment | None:
        if self._tools is None or self._tools[0] != tools:
            offered = tuple(evolve(tool, schema=self._in_force.schema(tool.schema)) for tool in tools)
            declared = self._writer.tools(offered) if tools else []
            extra = self._endpoint.extra_body.get("tools") or []
            declared += extra if isinstance(extra, list) else [extra]
            self._tools = tools, Fragment(dumps(declared)) if declared else None
            self._original_names = {tool.name: self._in_force.original_names(tool.schema) for tool in tools}
        return self._tools[1]


def _loses_the_question(before: Message, after: Message) -> bool:
    """Whether what the user has just attached would go unseen, so that an answer would only look like a success."""
    if not (isinstance(before, Prompt) and isinstance(after, Prompt)):
        return False
    return any(image not in after.images and not image.text.strip() for image in before.images)


class _History:
    """A conversation's encoded items, kept as long as its messages stay the same objects."""

    def __init__(self, writer: BaseWriter, model: str, system: str) -> None:
        self.model, self.system = model, system
        self.chunks: list[bytes] = []  # one for each item, with the comma before it
        self._writer = writer
        self._messages: tuple[Message, ...] = ()
        self._last: Json | None = None
        # The state before each message and after the last. A later message can be merged into the last chunk.
        self._marks: list[tuple[int, Json | None, list[bytes]]] = []
        self._add(writer.opening(system))

    def update(self, messages: tuple[Message, ...]) -> None:
        changed = compress(count(), map(is_not, self._messages, messages))
        kept = next(changed, min(len(self._messages), len(messages)))
        length, self._last, tail = self._marks[kept]
        self.chunks[length - len(tail) :] = tail
        del self._marks[kept + 1 :]
        self._messages = messages[:kept]
        for message in messages[kept:]:
            self._add(self._items(message))
        self._messages = messages

    def _items(self, message: Message) -> list[Json]:
        writer = self._writer
        if isinstance(message, Prompt):
            return writer.prompt(message)
        if isinstance(message, Reply):
            return writer.reply(message, writer.native(message, self.model))
        return writer.results(message)

    def _add(self, items: list[Json]) -> None:
        for item in items:
            if self._last and (merged := self._writer.merged(self._last, item)):
                self.chunks.pop()
                item = merged
            elif self._last and (filler := self._writer.between(self._last, item)):
                self._append(filler)
            self._append(item)
        self._marks.append((len(self.chunks), self._last, self.chunks[-1:]))

    def _append(self, item: Json) -> None:
        self.chunks.append(b"," + dumps(item) if self.chunks else dumps(item))
        self._last = item


def models_request(endpoint: Endpoint, cursor: str | None = None) -> HttpRequest:
    writer = _writer(endpoint)
    return HttpRequest("GET", _url(endpoint, *writer.models_path(cursor)), _headers(writer, {}), b"")


def embeddings_request(endpoint: Endpoint, model: str, texts: Sequence[str]) -> HttpRequest:
    """Only OpenAI's dialects have this route."""
    headers = _headers(_writer(endpoint), {"content-type": "application/json"})
    return HttpRequest("POST", _url(endpoint, "/embeddings", {}), headers, dumps({"model": model, "input": [*texts]}))


def parse_models(dialect: str, body: bytes) -> tuple[list[str], str | None]:
    """The ids on one page of a model list, and the cursor of the next. Raises ValueError if it is no such list."""
    try:
        page = loads(body)
        ids, cursor = load(dialect).writer.read_models({"data": page} if isinstance(page, list) else as_object(page))
    except (ValueError, KeyError, Garbled):
        raise ValueError("the reply is not a list of models") from None
    return [each for each in ids if each], cursor


def _writer(endpoint: Endpoint) -> BaseWriter:
    dialect = load(endpoint.dialect)
    return dialect.writer(endpoint, dialect.subset)


def _url(endpoint: Endpoint, path: str, query: dict[str, str]) -> str:
    base, _, given = endpoint.base_url.partition("?")
    whole_query = "&".join(filter(None, (given, urlencode({**query, **endpoint.query}))))
    return base.rstrip("/") + path + (f"?{whole_query}" if whole_query else "")


def _headers(writer: BaseWriter, own: dict[str, str], key: str | None = None) -> dict[str, str]:
    endpoint = writer.endpoint
    headers = {"accept": "application/json", **own, **writer.headers()}
    if key := key or endpoint.key:
        headers |= (
            dict.fromkeys(endpoint.key_header.lower().split(), key) if endpoint.key_header else writer.key_headers(key)
        )
    headers |= {name.lower(): value for name, value in endpoint.headers.items()}
    return {name: value for name, value in headers.items() if value}


def _overlaid(fields: Json, extra: Mapping[str, Any]) -> Json:
    result = dict(fields)
    for name, value in extra.items():
        if value is None:
            result.pop(name, None)
        elif isinstance(value, dict) and isinstance(result.get(name), dict):
            result[name] = _overlaid(result[name], value)
        else:
            result[name] = value
    return result

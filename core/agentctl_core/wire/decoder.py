"""From the bytes of a 2xx body to pieces."""

from collections.abc import Mapping
from typing import Any

from agentctl_core.pieces import Failure, Piece
from agentctl_core.util.json import Json, strict_loads
from agentctl_core.wire import limits
from agentctl_core.wire.dialect import load
from agentctl_core.wire.errors import excerpt, in_stream, is_error_report
from agentctl_core.wire.fields import Garbled, Oversized, as_objects, dig
from agentctl_core.wire.sse import BOM, Event, Framer

_KEEP_ALIVES = ("ping", "keepalive", "keep-alive", "keep_alive", "heartbeat")
_KEEP_ALIVE_BYTES = frozenset(word.encode() for word in _KEEP_ALIVES)
_SPECIAL = _KEEP_ALIVE_BYTES | {b"error"}
_LEADING = b" \t\r\n" + BOM
_NAMING_EVENTS = 3  # Azure's first chunk has an empty id.
_SHOWN = 200  # characters of what could not be read
_KEPT = 4 * _SHOWN + 1  # bytes that hold more than that many characters


class Decoder:
    """Reads one attempt's reply. Servers ignore `stream`, so the first byte tells SSE from plain JSON.

    No input raises. The last piece is the only `Stopped` or `Failure`, and `close` ensures that there is one.
    """

    def __init__(self, dialect: str, original_names: Mapping[str, Mapping[str, str]] | None = None) -> None:
        self.names = {"id": "", "model": ""}  # what the provider calls this reply, and the model that gave it
        self._events = 0  # so far, keep-alives aside
        self._reader = load(dialect).reader()
        self._reader.original_names = original_names or {}
        self._framer = Framer(limits.MAX_EVENT_BYTES)
        self._plain: bytearray | None = None
        self._opening = b""
        self._size = 0
        self._is_recognised = False  # some event was of this dialect

    @property
    def done(self) -> bool:
        return self._reader.done

    @property
    def progress(self) -> int:
        """Grows with whatever adds to the reply. Any other event is a keep-alive."""
        return self._reader.progress

    @property
    def is_thinking(self) -> bool:
        """Whether thinking is open, during which a provider may send only keep-alives."""
        return self._reader.is_thinking()

    def feed(self, data: bytes) -> list[Piece]:
        return self._advance(data)

    def close(self) -> list[Piece]:
        return self._advance(None)

    def _advance(self, data: bytes | None) -> list[Piece]:
        reader = self._reader
        if reader.done:
            return []
        try:
            self._read_end() if data is None else self._read_more(data)
        except Garbled as error:
            reader.finish(Failure("protocol", f"the provider sent {error}", retryable=True, broke_stream=True))
        except Oversized as limit:
            reader.finish(Failure("protocol", f"the reply is over the limit of {limit}"))
        pieces, reader.pieces = reader.pieces, []
        return pieces

    def _read_more(self, data: bytes) -> None:
        if len(self._opening) < _KEPT:
            data = self._sniff(data)
        if self._plain is None:
            self._read_events(self._framer.feed(data))
        else:
            self._plain += data
            self._events += bool(data.strip())
            self._reader.progress += bool(data.strip())
        too_long = self._framer.overflowed or len(self._plain or b"") > limits.MAX_EVENT_BYTES
        if too_long:
            raise Oversized(f"{limits.MAX_EVENT_BYTES:,} bytes for one event or plain body")

    def _sniff(self, data: bytes) -> bytes:
        if not self._opening:
            data = data.lstrip(_LEADING)
            if data.startswith((b"{", b"[")):
                self._plain = bytearray()
        self._opening += data[: _KEPT - len(self._opening)]
        return data

    def _read_end(self) -> None:
        if self._plain is not None:
            self._read_plain(bytes(self._plain))
        else:
            self._read_events(self._framer.close(), cut=True)
        if self.done:
            return
        if not self._events and self._opening and not self._opening.startswith((b"data", b"event", b":")):
            raise Garbled(f"neither events nor JSON (is the base URL right?): {_shown(self._opening)}")
        self._require_dialect()
        self._reader.read_end()

    def _require_dialect(self) -> None:
        if self._events and not self._is_recognised:
            raise Garbled(f"no reply that was expected (are the base URL and dialect right?): {_shown(self._opening)}")

    def _read_plain(self, body: bytes) -> None:
        try:
            value = self._parse(body)
        except ValueError:
            raise Garbled(f"a body that is cut short or is not JSON: {_shown(body)}") from None
        for each in as_objects(value if isinstance(value, list) else [value]):  # Gemini's list, unless asked for SSE
            if self.done:
                return
            if self._reader.recognises(each):
                self._is_recognised = True
                self._read_names(each)
                self._reader.read_body(each)
            elif is_error_report(each):
                self._reader.finish(in_stream(each))

    def _read_events(self, events: list[Event], cut: bool = False) -> None:
        reader, most = self._reader, limits.MAX_STREAM_BYTES
        for name, data in events:
            if reader.done:
                return
            self._size += len(data)
            if self._size > most:
                raise Oversized(f"{most:,} bytes")
            try:
                event = strict_loads(data)
            except ValueError:
                event = None
            if (
                type(event) is dict
                and name not in _SPECIAL
                and ("type" not in event or event["type"] not in _KEEP_ALIVES)
            ):
                self._read_event(event, name)
            elif event is None:
                self._read_loose(name, data, cut)
            else:
                self._read_value(name, event)

    def _read_value(self, name: bytes, event: object) -> None:
        if name == b"error":
            self._reader.finish(in_stream(event))
        elif not isinstance(event, dict):
            self._reject(name, type(event).__name__.encode())
        elif name not in _KEEP_ALIVE_BYTES and event.get("type") not in _KEEP_ALIVES:
            self._read_event(event, name)

    def _read_event(self, event: Json, name: bytes) -> None:
        self._events += 1
        if self._events <= _NAMING_EVENTS:
            self._read_names(event)
        self._is_recognised = self._is_recognised or self._reader.recognises(event, name)
        self._reader.read_event(event, name)

    def _read_names(self, event: Json) -> None:
        envelope = event.get(self._reader.ENVELOPE, event)
        for name, field in zip(self.names, self._reader.ID_FIELDS, strict=True):
            if isinstance(value := dig(envelope, field), str) and value:
                self.names[name] = excerpt(value, _SHOWN)

    def _read_loose(self, name: bytes, data: bytes, cut: bool) -> None:
        """Read event data that is not one strict JSON value."""
        try:
            event = self._parse(data)
        except ValueError:
            self._read_text(name, data.strip(), cut)
        else:
            if event is not None:
                self._read_value(name, event)

    def _read_text(self, name: bytes, text: bytes, cut: bool) -> None:
        if text == b"[DONE]":
            self._require_dialect()
            self._reader.read_sentinel()
        elif name == b"error":
            self._reader.finish(in_stream(text.decode(errors="replace")))
        elif b"\n" in text:  # events with no blank line between them
            self._read_events([(name, line) for line in text.split(b"\n")], cut)
        elif cut and b'"error"' in text[:_SHOWN]:
            raise Garbled(f"an error that was cut short: {_shown(text)}")
        elif text and not cut and text.lower() not in _KEEP_ALIVE_BYTES:
            self._reject(name, text)

    def _reject(self, name: bytes, what: bytes) -> None:
        if name in (b"", b"message") or name.startswith(self._reader.EVENT_NAMES):
            raise Garbled(f"an event that is not a JSON object: {_shown(what)}")

    def _parse(self, data: bytes) -> Any:
        """Parse JSON and keep its lone surrogates: the other half may be in the next event."""
        try:
            return strict_loads(data)
        except ValueError:
            if not data.lstrip().startswith((b"{", b"[{", b"[\n")):
                raise
        import json

        try:
            value = json.loads(data.decode(errors="replace"))
        except RecursionError:
            raise ValueError("the JSON is nested too deeply") from None
        self._reader.has_surrogates = True
        return value


def _shown(data: bytes) -> str:
    return excerpt(data[:_KEPT].decode(errors="replace"), _SHOWN)

"""Takes keys out of a reply as it streams, wherever the deltas and the network cut them."""

import re
from collections.abc import Hashable, Iterator
from typing import Generic, Literal, TypeVar

import attrs

from agentctl_core.pieces import CallClosed, CallOpened, Delta, Failure, Metered, NativeBlock, Piece, Stopped
from agentctl_core.util.json import MAX_DEPTH, loads
from agentctl_core.wire.sse import Framer
from agentctl_shell.ports import Received
from agentctl_shell.redaction import MASK, Redactor

LEAD = 4  # The sieve holds text that ends in this many leading characters of a secret. With fewer, a delta waits whole.
MAX_HELD_RAW_BYTES = 64 * 1024 * 1024
MAX_RAW_FIELDS = 100_000  # that are followed from event to event; beyond them, no raw bytes are kept
DROPPED = f": {MASK}\n\n".encode()  # an SSE comment, in place of the events that carried a secret

_Stream = tuple[Literal["text", "reasoning", "input"], int]  # a delta's kind and index
_Name = TypeVar("_Name", bound=Hashable)


class _Sieve(Generic[_Name]):
    """Masks secrets in texts that come in fragments, each text under its own name."""

    def __init__(self, secrets: list[str]) -> None:
        self.maskings = 0
        self.held: dict[_Name, str] = {}
        self.passed: dict[_Name, str] = {}  # the end of what went out, in which a secret may have begun
        self._secrets = secrets  # longest first
        self._find_lead = re.compile("|".join(sorted({re.escape(each[:LEAD]) for each in secrets}))).search

    def add(self, name: _Name, text: str) -> str:
        """What may go out now."""
        window = self.passed.get(name, "") + text
        if name in self.held or self._find_lead(window):
            return self._sift(name, text, flush=False)
        self.passed[name] = window[1 - LEAD :]
        return text

    def flush(self, name: _Name) -> str:
        return self._sift(name, "", flush=True)

    def _sift(self, name: _Name, text: str, *, flush: bool) -> str:
        """Mask the secrets in the held and the new text, and hold an ending that may be the start of one."""
        passed = self.passed.get(name, "")
        window = passed + self.held.pop(name, "") + text
        out, done, at = [], len(passed), 0  # window[:done] has gone out, and window[:at] starts no more secrets
        while lead := self._find_lead(window, at):
            at = lead.start()
            rest = window[at : at + len(self._secrets[0])]
            size = next((len(each) for each in self._secrets if rest.startswith(each)), 0)
            if begun := [each for each in self._secrets if each.startswith(rest) and each != rest]:
                if not flush:
                    break
                if 2 * len(rest) > len(begun[-1]):  # most of a key, cut off, is as good as the key
                    size = len(rest)
            if size:
                out += [window[done:at], MASK]
                done = max(done, at + size)
                self.maskings += 1
            at += size or 1
        cut = max(done, at) if lead else len(window)
        self.passed[name] = window[at:cut] if lead else window[max(at, cut + 1 - LEAD) :]
        if lead:
            self.held[name] = window[cut:]
        return "".join(out) + window[done:cut]


class ReplyRedactor:
    """For one attempt."""

    def __init__(self, redactor: Redactor, keep_raw: bool) -> None:
        self._redactor = Redactor(form for secret in redactor.secrets for form in _forms(secret))
        self._deltas: _Sieve[_Stream] = _Sieve(self._redactor.secrets)
        self._fields: _Sieve[Hashable] = _Sieve(self._redactor.secrets)  # of the raw events, whatever they decode to
        self._starts = tuple({secret[:size] for secret in self._redactor.secrets for size in range(1, LEAD)})
        self._leads = {secret[:LEAD] for secret in self._redactor.secrets}
        self._waiting: dict[_Stream, Delta] = {}
        self._framer = Framer()
        self._masked_pieces = 0
        self._keep_raw = keep_raw
        self._raw = bytearray()
        self._whole = 0  # how much of `_raw` is whole events
        self._maskings_dropped = 0

    @property
    def _maskings(self) -> int:
        return self._deltas.maskings + self._fields.maskings + self._masked_pieces

    def redact(self, pieces: list[Piece], raw: bytes) -> Received:
        """`pieces` are what `raw` decoded to."""
        if not self._redactor.secrets:
            return Received(tuple(pieces), raw if self._keep_raw else b"")
        clean: list[Piece] = []
        for piece in self._paired(pieces):
            if type(piece) is Delta:
                if text := self._deltas.add((piece.kind, piece.index), piece.text):
                    clean.append(piece if text is piece.text else Delta(piece.kind, text, piece.index))
                continue
            for kind, index in [stream for stream in self._deltas.held if _ends(piece, stream)]:
                if text := self._deltas.flush((kind, index)):
                    clean.append(Delta(kind, text, index))
            clean.append(self._whole_piece(piece))
        last = bool(pieces) and isinstance(pieces[-1], Stopped | Failure)
        return Received(tuple(clean), self._release_raw(raw, last) if self._keep_raw else b"")

    def _paired(self, pieces: list[Piece]) -> Iterator[Piece]:
        """A delta that ends as a secret begins waits for the next piece, and is joined to it if the secret goes on."""
        for piece in pieces:
            stream = (piece.kind, piece.index) if type(piece) is Delta else None
            for name, earlier in list(self._waiting.items()) if self._waiting else ():
                if name == stream and type(piece) is Delta and self._goes_on(earlier.text, piece.text):
                    piece = Delta(piece.kind, self._waiting.pop(name).text + piece.text, piece.index)
                # The arguments of several calls may be interleaved, but text keeps its place among the pieces.
                elif name == stream or _ends(piece, name) or (name[0] != "input" and type(piece) is not Metered):
                    yield self._waiting.pop(name)
            if stream and type(piece) is Delta and piece.text.endswith(self._starts):
                self._waiting[stream] = piece
            else:
                yield piece

    def _goes_on(self, earlier: str, later: str) -> bool:
        joints = ((earlier[-size:] + later[:LEAD])[:LEAD] for size in range(1, LEAD))
        return any(joint in self._leads or joint in self._starts for joint in joints)

    def is_clean(self, body: bytes) -> bool:
        """Whether the reply, which has been redacted to its end, held no secret."""
        if self._redactor.secrets and not self._keep_raw:
            self._search_fields(body, last=True)
        return not self._maskings and self._redactor.data(body) == body

    def _whole_piece(self, piece: Piece) -> Piece:
        text, json = self._redactor.text, self._redactor.json
        clean: Piece
        match piece:
            case Metered() | Stopped() | Delta():
                return piece
            case CallOpened(index, name, wire_id):
                clean = CallOpened(index, text(name), wire_id and text(wire_id))
            case CallClosed(index, input, problem):
                clean = CallClosed(index, input and json(input), text(problem))
            case NativeBlock(block):
                clean = NativeBlock(json(block))
            case Failure():
                clean = attrs.evolve(piece, message=text(piece.message))
        self._masked_pieces += clean != piece
        return clean

    def _search_fields(self, raw: bytes, last: bool) -> None:
        """A field's values in one event after another count as one text."""
        fields = self._fields
        for _, data in self._framer.feed(raw) + (self._framer.close() if last else []):
            for name, text in _texts(_parsed(data), ()):
                if len(fields.passed) < MAX_RAW_FIELDS:
                    fields.add(name, text)
        fields.maskings += len(fields.passed) >= MAX_RAW_FIELDS
        for name in list(fields.held) if last else ():
            fields.flush(name)

    def _release_raw(self, raw: bytes, last: bool) -> bytes:
        """Bytes wait until their events are decoded and no text is held, and are dropped if anything was masked."""
        searched = max(len(self._raw) - 3, 0)
        self._raw += raw
        for blank in (b"\n\n", b"\r\n\r\n", b"\r\r"):
            if (found := self._raw.rfind(blank, searched)) >= 0:
                self._whole = max(self._whole, found + len(blank))
        overflow = len(self._raw) > MAX_HELD_RAW_BYTES
        self._search_fields(raw, last)
        if (self._waiting or self._deltas.held or self._fields.held) and not overflow:
            return b""
        end = len(self._raw) if last or overflow else self._whole
        released = bytes(self._raw[:end])
        del self._raw[:end]
        self._whole = 0
        if overflow or self._maskings > self._maskings_dropped:
            self._maskings_dropped = self._maskings
            return DROPPED
        return self._redactor.data(released)


def _parsed(data: bytes) -> list[object]:
    """An event's JSON; failing that, each line's JSON or text."""
    try:
        return [loads(data)]
    except ValueError:
        lines = data.split(b"\n")
        return [data.decode(errors="replace")] if len(lines) == 1 else [each for x in lines for each in _parsed(x)]


def _texts(value: object, path: tuple[str, ...]) -> Iterator[tuple[Hashable, str]]:
    """Each string, with the keys that lead to it and the indexes that tell interleaved calls apart."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list) and len(path) < MAX_DEPTH:
        for child in value:
            yield from _texts(child, (*path, ""))
    elif isinstance(value, dict) and len(path) < MAX_DEPTH:
        index = value.get("index", value.get("output_index"))
        for key, child in value.items():
            yield from _texts(child, (*path, f"{index}.{key}" if isinstance(index, int) else key))


def _forms(secret: str) -> set[str]:
    """As it is, and as JSON may spell it in a call's arguments."""
    escaped = secret.replace("\\", "\\\\").replace('"', '\\"')
    return {secret, escaped, escaped.replace("/", "\\/")}


def _ends(piece: Piece, stream: _Stream) -> bool:
    """Whether held text has to go out before this piece. The reader may hang up after any closed call."""
    kind, index = stream
    if isinstance(piece, CallClosed):
        return kind != "input" or index == piece.index
    return isinstance(piece, Stopped | Failure)

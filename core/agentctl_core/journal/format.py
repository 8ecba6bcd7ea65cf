"""Journals and fixtures as lines: a header, then one line for each step, with its input and the facts that it caused.

A line is written whole or is torn, so a crash never parts a decision from its cause. A journal's lines carry chained
checksums; a fixture's don't, so that it can be edited, merged and saved on any system.
"""

import re
from binascii import a2b_base64, b2a_base64
from codecs import BOM_UTF8
from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import Any, Literal

from attrs import frozen
from orjson import Fragment

from agentctl_core.facts import Fact
from agentctl_core.inputs import Input
from agentctl_core.journal.codec import structure, structure_settings, unstructure
from agentctl_core.settings import Settings
from agentctl_core.util.json import Json, dumps, loads

FORMAT = 2
MAX_LINE_BYTES = 512 * 2**20
LARGE = 200  # characters from which a string is stored once
REMEMBERED = 64  # large strings that a later line may refer to
REFERENCE = "@@"

_SUM_END = len('{"sum":"0123456789abcdef')
_LAST_TIME = 253_402_300_799_999  # the end of the year 9999, after which no event has a timestamp


@frozen
class Header:
    kind: Literal["journal", "fixture"]
    session: str
    prompt: str = ""  # digests of what the session began with, for a repeated `run --id`
    context: str = ""
    trace: str = ""  # the traceparent that the session began under


@frozen
class Entry:
    input: Input
    facts: tuple[Fact, ...]
    seq: int  # of the last event so far
    raw: bytes | None = None  # the provider's bytes; such an entry also has its deltas unmerged


class Unreadable(ValueError):
    def __init__(self, why: Literal["damaged", "newer", "events", "foreign"], line: int, detail: str = "") -> None:
        super().__init__(detail)
        self.why, self.line, self.detail = why, line, detail


@frozen
class Position:
    """What a writer must know to go on after the lines so far."""

    checksum: bytes = b""
    values: int = 0


def _checksum(previous: bytes, rest: bytes) -> bytes:
    return blake2b(previous + rest, digest_size=8).hexdigest().encode()


class LineWriter:
    def __init__(self, kind: Literal["journal", "fixture"], position: Position | None = None) -> None:
        self._kind = kind
        position = position or Position()
        self._checksum, self._count = position.checksum, position.values
        self._numbers: dict[str, int] = {}
        self._new: list[str] = []

    @property
    def position(self) -> Position:
        return Position(self._checksum, self._count)

    @property
    def values(self) -> dict[int, str]:
        """The large strings that its next lines may refer to."""
        return {number: text for text, number in self._numbers.items()}

    def header(self, header: Header) -> bytes:
        origin = {"prompt": header.prompt, "context": header.context} if self._kind == "journal" else {}
        origin |= {"trace": header.trace} if origin and header.trace else {}
        return self._line({"agentctl": self._kind, "format": FORMAT, "session": header.session, **origin})

    def entry(self, entry: Entry) -> bytes:
        record: Json = {"seq": entry.seq, "input": unstructure(entry.input, self._store, self._settings)}
        if entry.facts:
            record["facts"] = unstructure(entry.facts, self._store, self._settings)
        if entry.raw is not None:
            try:
                record["raw"] = self._store(entry.raw.decode())
            except UnicodeDecodeError:
                record["raw_base64"] = b2a_base64(entry.raw, newline=False).decode()
        if self._new:
            record["values"], self._new = self._new, []
            self._numbers = {text: n for text, n in self._numbers.items() if n >= self._count - REMEMBERED}
        return self._line(record)

    def _settings(self, settings: Settings) -> Fragment:
        same = _Same(settings)
        return _written(same, tuple([(text, self._store(text)) for text in _stored_strings(same)]))

    def _store(self, text: str) -> str:
        if len(text) < LARGE and not text.startswith(REFERENCE):
            return text
        if text not in self._numbers:
            self._numbers[text] = self._count
            self._count += 1
            self._new.append(text)
        return f"{REFERENCE}{self._numbers[text]}"

    def _line(self, record: Json) -> bytes:
        if self._kind == "fixture":
            return dumps(record) + b"\n"
        rest = b'",' + dumps(record)[1:]
        self._checksum = _checksum(self._checksum, rest)
        return b'{"sum":"%b%b\n' % (self._checksum, rest)


class LineReader:
    """Reads lines in order. After `Unreadable` it is as it was, so that a caller can keep what came before."""

    def __init__(self) -> None:
        self.header: Header | None = None
        self.position = Position()
        self.lines = 0
        self._values: dict[int, str] = {}

    def read(self, line: bytes) -> Entry | None:
        """The line's entry; None for the header and for blank lines."""
        entry = None
        if line := (line if self.header else line.removeprefix(BOM_UTF8)).strip():
            try:
                entry = self._read_entry(line) if self.header else self._read_header(line)
            except Unreadable:
                raise
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
                detail = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
                raise Unreadable("damaged", self.lines + 1, detail) from None
        self.lines += 1
        return entry

    def skim(self, line: bytes, to: Position, values: dict[int, str]) -> bool:
        """Only verify a line, on the way to a position whose state is known. Returns whether it is reached."""
        if not self.header or not line.strip():
            self.read(line)
            return False
        self.position, self.lines = Position(self._verify(self.header, line.strip()), to.values), self.lines + 1
        self._values = values
        return self.position == to

    def _read_header(self, line: bytes) -> Entry | None:
        try:
            record = loads(line)
        except ValueError:
            record = None
        if not isinstance(record, dict) or record.get("agentctl") not in ("journal", "fixture"):
            is_event = isinstance(record, dict) and {"v", "type", "seq"} <= record.keys()
            why: Any = "events" if is_event else "damaged" if line.startswith(b'{"sum"') else "foreign"
            raise Unreadable(why, self.lines + 1, "it is not a header")
        if type(record["format"]) is not int:
            raise ValueError("its format is not a number")
        if record["format"] > FORMAT:
            raise Unreadable("newer", self.lines + 1, f"format {record['format']}")
        origin = (record.get(name, "") for name in ("prompt", "context", "trace"))
        header = Header(record["agentctl"], str(record["session"]), *origin)
        self.header, self.position = header, Position(self._verify(header, line))
        return None

    def _read_entry(self, line: bytes) -> Entry:
        assert self.header
        checksum, record = self._verify(self.header, line), loads(line)
        values, count = self._values, self.position.values
        if new := record.pop("values", None):
            values, count = values | dict(enumerate(new, count)), count + len(new)
        if b'"settings"' in line:
            for part in (record["input"], *record.get("facts", ())):
                if part.get("settings"):
                    part["settings"] = _settings(part["settings"], values)
        if b'"@@' in line:
            record = _resolved(record, values)
        facts = tuple([structure(each, Fact) for each in record.get("facts", ())])
        entry = Entry(structure(record["input"], Input), facts, int(record["seq"]), _raw(record))
        if not 0 <= entry.input.at <= _LAST_TIME:
            raise ValueError("its time is out of range")
        if new:
            self._values = {n: text for n, text in values.items() if n >= count - REMEMBERED}
        self.position = Position(checksum, count)
        return entry

    def _verify(self, header: Header, line: bytes) -> bytes:
        if header.kind == "fixture":
            return b""
        checksum = _checksum(self.position.checksum, line[_SUM_END:])
        if line[:_SUM_END] != b'{"sum":"' + checksum:
            raise ValueError("its checksum does not match")
        return checksum


# Settings are most of a short journal. A line has them twice, as input and as fact, and the sessions of a batch all
# have the same. So the functions that write and read them remember their last result.


class _Same:
    """Makes settings, which have no hash, a key by their identity."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def __hash__(self) -> int:
        return 0  # A cache of one result has nothing to sort its keys into.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.settings is self.settings


@lru_cache(1)
def _stored_strings(same: _Same) -> tuple[str, ...]:
    found: dict[str, str] = {}
    unstructure(same.settings, lambda text: found.setdefault(text, text))
    return tuple(text for text in found if len(text) >= LARGE or text.startswith(REFERENCE))


@lru_cache(1)
def _written(same: _Same, references: tuple[tuple[str, str], ...]) -> Fragment:
    known = dict(references)
    return Fragment(dumps(unstructure(same.settings, lambda text: known.get(text, text))))


def _settings(plain: Any, values: dict[int, str]) -> Settings:
    data = dumps(plain)
    numbers = map(int, re.findall(rb'"@@(\d+)"', data))
    return _read(data, tuple([(number, values[number]) for number in numbers if number in values]))


@lru_cache(1)
def _read(data: bytes, values: tuple[tuple[int, str], ...]) -> Settings:
    return structure_settings(_resolved(loads(data), dict(values)))


def _raw(record: Json) -> bytes | None:
    if "raw" in record:
        return bytes(record["raw"].encode())
    return a2b_base64(record["raw_base64"]) if "raw_base64" in record else None


def _resolved(plain: Any, values: dict[int, str]) -> Any:
    if type(plain) is dict:
        return {name: _resolved(each, values) for name, each in plain.items()}
    if type(plain) is list:
        return [_resolved(each, values) for each in plain]
    return values[int(plain[2:])] if type(plain) is str and plain.startswith(REFERENCE) else plain


def numbered(entry: Entry) -> Sequence[tuple[int, Fact]]:
    """The entry's public facts, each with its seq."""
    public = [fact for fact in entry.facts if fact.public]
    return list(enumerate(public, entry.seq - len(public) + 1))

"""Reads the items of a JSONL, CSV or text file, however a spreadsheet or an editor saved it."""

import csv
import io
import json
import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from agentctl.batch.template import loosely
from agentctl_core.util.json import MAX_DEPTH, is_too_deep, loads, well_formed
from agentctl_shell.config.validators import choices, printable, quoted
from agentctl_shell.errors import UsageError
from agentctl_shell.sessions.request import MAX_MESSAGE_CHARS

STDIN = "-"
DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 50
MAX_COLUMNS = 16_384  # No spreadsheet has more.

Located = tuple[str, Any]  # Where an item stands, in words for a person, and the item.

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


class _Unreadable(Exception):
    def __init__(self, line: int, why: str) -> None:
        self.line, self.why = line, why


def read_items(name: str, fields: Collection[str]) -> Iterator[Located]:
    """`fields` are those that will be asked of each item. In a table they show which row is the header."""
    shown = "stdin" if name == STDIN else printable(name)
    try:
        with _opened(name) as file:
            suffix = Path(name).suffix.lower()
            read = (
                _rows(file, fields) if suffix in (".csv", ".tsv") else _texts(file) if suffix == ".txt" else _json(file)
            )
            for line, item in read:
                yield f"{shown}, line {line}", item
    except _Unreadable as error:
        raise UsageError(f"{shown}, line {error.line}: {error.why}") from None
    except UnicodeError:
        raise UsageError(f"{shown} is not UTF-8. Save it as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"Can't read {shown}: {error.strerror}.") from None


@contextmanager
def _opened(name: str) -> Iterator[IO[str]]:
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(open(0 if name == STDIN else name, "rb", closefd=name != STDIN))
        if not file.seekable() or name == STDIN:
            _spool(file, copy := stack.enter_context(tempfile.TemporaryFile()))
            file = copy
        file.seek(0)
        if (start := file.read(4)) in _WORKBOOKS:
            raise _Unreadable(1, "this is a workbook or an archive. Save the sheet as CSV, in UTF-8.")
        if not start:
            raise _Unreadable(1, "it is empty. Did the command that wrote it fail?")
        file.seek(0)
        yield io.TextIOWrapper(file, json.detect_encoding(start), "surrogateescape")


def _spool(source: IO[bytes], copy: IO[bytes]) -> None:
    """It stops inside a line that `_lines` will refuse, so a stream that has no lines doesn't fill the disk."""
    run = 0  # bytes without a line end
    while run <= 4 * MAX_MESSAGE_CHARS and (chunk := source.read(2**16)):
        copy.write(chunk)
        run = 0 if b"\n" in chunk or b"\r" in chunk else run + len(chunk)


def _lines(file: IO[str]) -> Iterator[str]:
    file.seek(0)
    for number, line in enumerate(iter(lambda: file.readline(MAX_MESSAGE_CHARS), ""), 1):
        if len(line) == MAX_MESSAGE_CHARS:
            raise _Unreadable(number, f"it has over {MAX_MESSAGE_CHARS:,} characters. Put a file's name in the item.")
        if "\0" in line:
            raise _Unreadable(number, "it holds a NUL character, so it is no text. Is it the right file?")
        if well_formed(line) != line:
            raise _Unreadable(number, "this is not UTF-8. Save the file as UTF-8.")
        yield line


def _texts(file: IO[str]) -> Iterator[tuple[int, Any]]:
    return ((number, {"line": line.strip()}) for number, line in enumerate(_lines(file), 1) if line.strip())


def _json(file: IO[str]) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(_lines(file), 1):
        if not line.strip():
            continue
        try:
            item = loads(line)
        except ValueError as error:
            if line.lstrip()[0] == "{":
                raise _Unreadable(number, _json_fault(error)) from None
            item = None
        if line.lstrip()[0] == "[":
            raise _Unreadable(number, "this is a JSON array, and each item needs a line. Convert it: jq -c '.[]'")
        if item is None:
            why = "Each line of JSONL holds one whole item. A table's name must end in .csv, and plain lines' in .txt."
            raise _Unreadable(number, f"{quoted(line.strip())} is not a JSON item. {why}")
        if is_too_deep(item):
            raise _Unreadable(number, f"the item is nested more than {MAX_DEPTH} deep.")
        yield number, item


def _json_fault(error: ValueError) -> str:
    """It quotes the place of the fault, which the beginning of a long line would not show."""
    if not isinstance(error, json.JSONDecodeError):
        return f"the item is not valid JSON: {error}."
    if not (rest := error.doc[error.pos :].strip()):
        return "the item breaks off. Each line of JSONL holds one whole item. If it goes on, convert it: jq -c ."
    if rest.lstrip("-").startswith(("NaN", "Infinity")):  # Python's own writer makes these.
        return f"JSON has no NaN or Infinity, at {quoted(rest)}. Write null instead."
    return f"the item is not valid JSON at {quoted(rest)}: {error.msg.removesuffix(' at')}."


def _records(file: IO[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that aren't empty, each with the line on which it begins."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_MESSAGE_CHARS))
    reader, line = csv.reader(_lines(file), delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            if len(cells) > MAX_COLUMNS:
                raise _Unreadable(line, f"this row has over {MAX_COLUMNS:,} cells. Is it the right file?")
            if any(map(str.strip, cells)):
                yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise _Unreadable(line, f'a quote is misplaced ({error}). Inside a quoted value, write " as "".') from None


def _header(file: IO[str], fields: Collection[str]) -> tuple[str, int, list[str]]:
    """The delimiter, line and names of the row that has most of the fields. Of equals, the first that is no title."""
    wanted, found, fault = set(map(loosely, fields)), [], None
    for delimiter in DELIMITERS:
        try:
            for line, cells in islice(_records(file, delimiter), MAX_TITLE_ROWS):
                named = len(wanted.intersection(map(loosely, cells)))
                filled = sum(map(bool, cells))
                found.append(((named, min(filled, 2), -line), (delimiter, line, cells)))
        except _Unreadable as error:
            fault = fault or error
    if fault and not any(rank[0] or rank[1] > 1 for rank, _ in found):
        raise fault
    return max(found, key=lambda each: each[0])[1] if found else (",", 0, [])


def _rows(file: IO[str], fields: Collection[str]) -> Iterator[tuple[int, Any]]:
    delimiter, header_line, header = _header(file, fields)
    names = [name for name in header if name]
    known = set(map(loosely, names))
    if names and (lacking := [each for each in fields if known.isdisjoint(map(loosely, (each, each.split(".")[0])))]):
        raise _Unreadable(header_line, f"there is no column {quoted(lacking[0])}. {choices(names)}")
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise _Unreadable(header_line, f"two columns are named {quoted(twice)}. Rename one.")
    width = max((at + 1 for at, name in enumerate(header) if name), default=0)
    line, cells = header_line, header
    for line, cells in _records(file, delimiter):
        if line < header_line and not fields:  # With no column to look for, the first row might pass for the header.
            remedy = "Remove what stands above the header, or name a column in the template."
            raise _Unreadable(line, f"this may be a title or the header. {remedy}")
        if line <= header_line or (cells == header and width > 1):  # Files that were joined repeat their header.
            continue
        if len(cells) < width or any(cells[max(width, len(header)) :]):
            remedy = f"Put a value that holds {delimiter!r} in double quotes, and remove what is no row."
            raise _Unreadable(line, f"the header has {width} cells, and this row has {len(cells)}. {remedy}")
        yield line, {name: cell for name, cell in zip(header, cells, strict=False) if name}
    if line > header_line and _is_total(cells):
        raise _Unreadable(line, "this may be a row of totals. Remove it, or if it is an item, put another row last.")


def _is_total(cells: list[str]) -> bool:
    """Whether a row has nothing but a word for a total, and figures."""
    label, *figures = filter(None, cells)
    return bool(_TOTAL.fullmatch(label) and figures) and all(re.search(r"\d", each) for each in figures)

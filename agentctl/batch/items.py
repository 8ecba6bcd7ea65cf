"""A batch's items, each with its session and prompt. All are checked before the first request."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from attrs import frozen

from agentctl.batch.files import Located, read_items
from agentctl.batch.template import Missing, Template, as_text, look_up
from agentctl_core.util.json import dumps, loads
from agentctl_core.util.text import derive
from agentctl_shell.config.validators import choices, quoted
from agentctl_shell.errors import AgentctlError, UsageError
from agentctl_shell.sessions.request import check_text, session_id

WHOLE = "item"  # the name of the item itself, unless a field has it
MAX_KEY_CHARS = 64


@frozen
class Item:
    value: Any
    session: str
    prompt: str
    options: Mapping[str, Any] | None = None  # in place of those that all items share


def labelled(options: Mapping[str, Any], labels: Mapping[str, str]) -> dict[str, Any]:
    return {**options, "label": [*options.get("label", ()), *(f"{key}={value}" for key, value in labels.items())]}


class Items:
    """They wait in a temporary table on disk, so memory stays flat, and a later change to the file changes nothing."""

    def __init__(self, table: sqlite3.Connection, template: Template) -> None:
        self._table, self._template = table, template
        table.execute("CREATE TABLE items (session TEXT UNIQUE, place TEXT, value BLOB)")

    def __len__(self) -> int:
        return int(self._table.execute("SELECT count(*) FROM items").fetchone()[0])

    def __iter__(self) -> Iterator[Item]:
        for session, data in self._table.execute("SELECT session, value FROM items ORDER BY rowid"):
            value = loads(data)
            yield Item(value, session, self._template.text(_fields(value)))

    def add(self, session: str, place: str, value: Any) -> None:
        check_text(self._template.text(_fields(value)))
        try:
            self._table.execute("INSERT INTO items VALUES (?, ?, ?)", (session_id(session), place, dumps(value)))
        except sqlite3.IntegrityError:
            (earlier,) = self._table.execute("SELECT place FROM items WHERE session = ?", (session,)).fetchone()
            raise UsageError(f"Its key repeats that of {earlier}. Each item needs its own.") from None


@contextmanager
def checked_items(source: str | Iterable[Any], text: str, batch: str, key: str | None) -> Iterator[Items]:
    """`source` is a file's name, or the values themselves. Raises UsageError, which says where the fault stands."""
    template = Template.parse(text)
    if not template.names:
        raise UsageError('The template names no field, so every item would get the same prompt. Write "… {{FIELD}}".')
    needed = [name for name in (*template.names, key) if name and name.partition(".")[0] != WHOLE]
    located = read_items(source, needed) if isinstance(source, str) else _numbered(source)
    with closing(sqlite3.connect("")) as table:
        items = Items(table, template)
        for number, (place, value) in enumerate(located, 1):
            try:
                items.add(f"{batch}.{_key_of(value, key) if key else number}", place, value)
            except Missing as error:
                raise UsageError(f"{place}: there is no field {quoted(error.name)}. {choices(error.known)}") from None
            except UsageError as error:
                raise UsageError(f"{place}: {error}") from None
            except sqlite3.Error as error:
                raise AgentctlError(f"Can't keep the items in the temporary folder: {error}.") from None
        yield items


def _numbered(values: Iterable[Any]) -> Iterator[Located]:
    for number, value in enumerate(values, 1):
        try:
            yield f"Item {number}", loads(dumps(value))
        except (TypeError, ValueError, RecursionError) as error:
            raise UsageError(f"Item {number} can't be written as JSON: {error}.") from None


def _fields(value: Any) -> Mapping[str, Any]:
    return {WHOLE: value} | value if isinstance(value, dict) else {WHOLE: value}


def _key_of(value: Any, field: str) -> str:
    """A key that no session's id could hold, such as an address, is told from similar ones by a digest."""
    found = look_up(_fields(value), field)
    if found is None or not (key := as_text(found)).strip():
        raise UsageError(f"Its key {quoted(field)} is empty. Each item needs its own.")
    plain = re.sub(r"[^A-Za-z0-9._-]", "_", key[:MAX_KEY_CHARS])
    return key if plain == key else f"{plain[: MAX_KEY_CHARS - 13]}-{derive(key)[:12]}"

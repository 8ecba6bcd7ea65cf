"""Checks of single values. Each takes a value and the place it came from, and returns it as plain JSON data."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from agentctl_core.util.json import MAX_DEPTH, Json, dumps, is_too_deep, loads, well_formed
from agentctl_shell.errors import UsageError

Check = Callable[[Any, str], Any]

MAX_ITEMS = 10_000  # in one list or table
MAX_TEXT = 1_000_000  # characters
MAX_QUOTED = 60
MAX_CHOICES_SHOWN = 40
NOT_UTF_8 = "Convert it first, for example with: iconv -f WINDOWS-1252 -t UTF-8"


def printable(words: object) -> str:
    """Safe to show on a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(words))


def quoted(words: object) -> str:
    shown = printable(str(words)[: MAX_QUOTED + 1])
    return f"`{shown[:MAX_QUOTED]}…`" if len(shown) > MAX_QUOTED else f"`{shown}`"


def advice(word: object, known: Iterable[str]) -> str:
    """The likely typo, or else the choices."""
    import difflib

    names = list(dict.fromkeys(known))
    close = difflib.get_close_matches(str(word)[:MAX_QUOTED].lower().replace("-", "_"), names, n=1)
    return f"Did you mean `{close[0]}`?" if close else choices(names)


def is_near(typed: str, name: str) -> bool:
    """Whether they differ by one slip at most: a letter more, fewer or other, or two swapped."""
    typed, name = letters(typed), letters(name)
    same = next((at for at, letter in enumerate(typed) if letter != name[at : at + 1]), len(typed))
    typed, name = typed[same:], name[same:]
    is_swap = typed[:2] == name[:2][::-1] and typed[2:] == name[2:]
    return is_swap or typed[1:] in (name, name[1:]) or typed == name[1:]


def letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def choices(names: list[str]) -> str:
    more = ", …" if len(names) > MAX_CHOICES_SHOWN else ""
    return f"Choose from: {printable(', '.join(names[:MAX_CHOICES_SHOWN]))}{more}."


def wrong(value: object, where: str, expected: str) -> UsageError:
    """Names the kind of the value and never the value, which may be a key."""
    kinds = {
        str: "text in quotes",
        bool: "true or false",
        int: "a number",
        float: "a number",
        list: "a list",
        dict: "a table",
        type(None): "null",
    }
    return UsageError(f"{where} must be {expected}, not {kinds.get(type(value), type(value).__name__)}.")


def text(value: Any, where: str) -> str:
    if not isinstance(value, str):
        raise wrong(value, where, "text")
    if "\0" in value or len(value) > MAX_TEXT:
        raise UsageError(f"{where} must be text of at most {MAX_TEXT:,} characters, with no NUL.")
    if well_formed(value) != value:
        raise UsageError(f"{where} is not UTF-8. {NOT_UTF_8}")
    return value


def word(value: Any, where: str) -> str:
    stripped = text(value, where).strip()
    if not stripped or not stripped.isprintable():
        raise UsageError(f"{where} must be one line of text, and not empty.")
    return stripped


def script(value: Any, where: str) -> str:
    """An unset variable in `--until "$CHECK"` must not switch the check off."""
    if not text(value, where).strip():
        raise UsageError(f"{where} must be a command, and not empty.")
    return str(value)


def path(value: Any, where: str) -> str:
    name = os.fspath(value) if isinstance(value, os.PathLike) else value
    if name == "" or (isinstance(name, str) and well_formed(name) != name):
        raise UsageError(f"{where} must be a path in UTF-8, and not empty.")
    return text(name, where)


def url(value: Any, where: str) -> str:
    address = word(value, where)
    if not re.match(r"(?i)https?://[^/\s?#]+\S*$", address):
        raise UsageError(f"{where} must be a URL that begins with http:// or https://.")
    return address


def variable(value: Any, where: str) -> str:
    if not (text(value, where).isidentifier() and value.isascii()):
        raise UsageError(f"{where} must be the name of an environment variable, such as MY_API_KEY, not its value.")
    return str(value)


def boolean(value: Any, where: str) -> bool:
    if not isinstance(value, bool):
        raise wrong(value, where, "true or false")
    return value


def number(low: float, high: float, *, whole: bool = False) -> Check:
    expected = f"a {'whole ' if whole else ''}number from {span(low, high)}"

    def check(value: Any, where: str) -> float:
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise wrong(value, where, expected)
        if not low <= value <= high or (whole and value != int(value)):  # NaN fails the first test
            raise UsageError(f"{where} must be {expected}.")
        return int(value) if whole else float(value)

    return check


def span(low: float, high: float) -> str:
    return " to ".join(f"{bound:,f}".rstrip("0").rstrip(".") for bound in (low, high))


def one_of(*known: str) -> Check:
    def check(value: Any, where: str) -> str:
        if text(value, where) not in known:
            raise UsageError(f"{where} can't be {quoted(value)}. {advice(value, known)}")
        return str(value)

    return check


def rule(value: Any, where: str) -> str:
    from agentctl_core.permissions.rules import problem

    stripped = text(value, where).strip()
    if fault := problem(stripped):
        raise UsageError(f"{where}: {printable(fault)}")
    return stripped


def list_of(item: Check, *, or_one: bool = True) -> Check:
    def check(value: Any, where: str) -> list[Any]:
        if or_one and isinstance(value, str | os.PathLike):
            value = [value]
        if not isinstance(value, list | tuple):
            raise wrong(value, where, "a list")
        _bound(value, where)
        return [item(each, where if len(value) == 1 else f"{where}[{n}]") for n, each in enumerate(value, 1)]

    return check


def names(value: Any, where: str) -> list[str]:
    """A list, whose items may hold several names with commas between."""
    parts = (part.strip() for each in list_of(text)(value, where) for part in each.split(","))
    return list(dict.fromkeys(word(part, where) for part in parts if part))


def labels(value: Any, where: str) -> list[str]:
    """Each as KEY=VALUE. A table of them will do too."""
    if isinstance(value, Mapping):
        value = [f"{key}={each}" for key, each in table_of(scalar_text)(value, where).items()]
    return list(list_of(_label)(value, where))


def _label(value: Any, where: str) -> str:
    key, _, content = (part.strip() for part in word(value, where).partition("="))
    if not re.fullmatch(r"[\w./-]{1,64}", key) or not 0 < len(content) <= 256:
        raise UsageError(
            f"{where} must be KEY=VALUE, such as team=red: up to 64 letters, digits or _./- and up to 256 characters."
        )
    return f"{key}={content}"


def command(value: Any, where: str) -> list[str]:
    if not isinstance(value, list | tuple) or not value:
        raise UsageError(f'{where} must list a program and its arguments, such as ["./check.sh", "--quick"].')
    return [path(value[0], where), *(text(_unwrapped(each), where) for each in value[1:])]


def _unwrapped(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def scalar_text(value: Any, where: str) -> str:
    """People leave the quotes off a port or a switch."""
    if isinstance(value, bool | int | float):
        return str(value).lower()
    return text(_unwrapped(value), where)


def json_table(value: Any, where: str) -> Json:
    value = dict(table(value, where))
    if is_too_deep(value):
        raise UsageError(f"{where} is nested more than {MAX_DEPTH} deep.")
    try:
        copy = loads(dumps(value))
    except TypeError:
        copy = None
    if copy is None or copy != value:
        raise UsageError(f"{where} holds a value that JSON can't, such as a date without quotes, a tuple or NaN.")
    return dict(copy)


def schema(value: Any, where: str) -> Json:
    from agentctl_core.util.json_schema import schema_problem

    if not isinstance(value, Mapping):
        raise UsageError(f'{where} must be a JSON Schema object, such as {{"type": "array"}}.')
    data = json_table(value, where)
    if fault := schema_problem(data):
        raise UsageError(f"{where} is not a valid JSON Schema: {printable(fault)}")
    return data


def table_of(item: Check, key: Check = word) -> Check:
    def check(value: Any, where: str) -> Json:
        entries = table(value, where).items()
        return {key(name, f"{where}: a name"): item(each, f"{where}.{printable(name)}") for name, each in entries}

    return check


def portable_name(value: Any, where: str) -> str:
    """A name that every provider accepts for a tool."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", text(value, where)):
        raise UsageError(
            f"{where} can't be {quoted(value)}. Use up to 64 ASCII letters, digits, _ and -, and begin with a letter."
        )
    return str(value)


def table(value: Any, where: str) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise wrong(value, where, "a table")
    _bound(value, where)
    return value


def _bound(items: Collection[Any], where: str) -> None:
    if len(items) > MAX_ITEMS:
        raise UsageError(f"{where} has more than {MAX_ITEMS:,} items.")

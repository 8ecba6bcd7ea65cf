"""Typed access to a server's JSON. What is absent or null is empty; what has the wrong type is `Garbled`."""

from typing import Any

from agentctl_core.util.json import Json

_MAX_COUNT = 2**40


class Garbled(Exception):
    """The reply makes no sense in its dialect."""


class Oversized(Exception):
    """The reply is over a limit, which the message names."""


def as_object(value: object) -> Json:
    if isinstance(value, dict):
        return value
    _require_empty(value, "an object")
    return {}


def as_list(value: object) -> list[Any]:
    if isinstance(value, list):
        return value
    _require_empty(value, "a list")
    return []


def as_objects(value: object) -> list[Json]:
    return [as_object(each) for each in as_list(value)]


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    _require_empty(value, "a string")
    return ""


def as_key(value: object) -> int | str | None:
    if value is None or isinstance(value, (int, str)):
        return value
    raise Garbled(f"{type(value).__name__} where an index or id belongs")


def dig(value: Any, *path: str) -> Any:
    """The value at the end of the path, or None. For what is not worth failing a reply over."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def tokens(usage: object, *path: str) -> int:
    count = dig(usage, *path)
    return int(count) if isinstance(count, int | float) and 0 < count < _MAX_COUNT else 0


def _require_empty(value: object, wanted: str) -> None:
    if value:
        raise Garbled(f"{type(value).__name__} where {wanted} belongs")

"""From JSON to the values that a function takes, and from what it returns to a result."""

import dataclasses
import json
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Set, ValuesView
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal, InvalidOperation
from enum import Enum
from functools import cache
from typing import TYPE_CHECKING, Any, cast, get_args
from uuid import UUID

import attrs
import orjson

from agentctl_core.messages import ToolResult
from agentctl_core.util.json_schema import violations
from agentctl_shell import images
from agentctl_shell.tools.python.schema import fields_of, is_model, is_record, is_union, schema_of

if TYPE_CHECKING:
    from cattrs import Converter


def _decimal(text: str) -> Decimal:
    with suppress(InvalidOperation):
        if (number := Decimal(text)).is_finite():
            return number
    raise ValueError(f"{text!r} is not a decimal number")


_PARSERS: dict[type, Callable[[str], object]] = {
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
    time: time.fromisoformat,
    UUID: UUID,
    Decimal: _decimal,
}


def structure(value: Any, kind: Any) -> Any:
    """`value` fits the schema of `kind`. Raises what a parser or a record's own validators raise."""
    return _converter().structure(value, kind)


@cache
def _converter() -> "Converter":
    from cattrs import Converter

    converter = Converter(detailed_validation=False)
    for kind, parse in _PARSERS.items():
        converter.register_structure_hook(kind, _parser(parse))
    converter.register_structure_hook_func(lambda kind: kind is object, lambda value, _: value)
    converter.register_structure_hook(type(None), lambda *_: None)
    converter.register_structure_hook_factory(is_union, _union)
    converter.register_structure_hook_factory(is_record, _record)
    # In strict mode, a model takes text for a date or a list for a tuple only from JSON.
    converter.register_structure_hook_func(is_model, lambda value, model: model.model_validate_json(json.dumps(value)))
    return converter


def _parser(parse: Callable[[str], object]) -> Callable[[Any, Any], object]:
    return lambda text, _: parse(text)


def _union(union: Any) -> Callable[[Any, Any], Any]:
    """The first member whose schema the value fits, so that whatever the model was offered can be built."""
    members = [(each, schema_of(each, "A union")) for each in get_args(union)]

    def build(value: Any, _: Any) -> Any:
        if type(value) is int and int in get_args(union):  # a float that comes first would round it
            return value
        *others, last = [member for member, schema in members if not violations(schema, value)]
        for member in others:
            try:
                return structure(value, member)
            except ValueError:  # such as text that is no date
                continue
        return structure(value, last)

    return build


def _record(record: Any) -> Callable[[Any, Any], Any]:
    """From the same fields as its schema, which also resolve for a local class that names itself."""
    kinds = {field.name: field.type for field in fields_of(record)}
    aliases = {each.name: each.alias for each in attrs.fields(record)} if attrs.has(record) else {}
    return lambda table, _: record(**{aliases.get(key, key): structure(table[key], kinds[key]) for key in table})


def as_result(value: object) -> ToolResult:
    """Never fails: the function has run, and an error would invite the model to run it again."""
    if isinstance(value, BaseException):
        return ToolResult(explain(value), "error")
    if isinstance(value, str):
        return ToolResult(str.__str__(value))
    if isinstance(value, bytes | bytearray):
        return _bytes_result(bytes(value))
    return ToolResult(_as_text(value))


def _as_text(value: object) -> str:
    with suppress(TypeError):
        return orjson.dumps(value, _plain, orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY).decode()
    with suppress(Exception):  # slower, but it takes long integers and broken Unicode
        return json.dumps(value, default=_plain, ensure_ascii=False, separators=(",", ":"))
    with suppress(Exception):
        return repr(value)
    return f"A {type(value).__name__} that can't be shown."


def explain(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):  # whose own text only counts them
        return "; ".join(map(explain, error.exceptions))
    with suppress(Exception):
        if type(error).__module__.startswith("pydantic_core"):  # Its own text has links, and repeats the input.
            faults = ((".".join(map(str, each["loc"])), each["msg"]) for each in cast(Any, error).errors())
            return "; ".join(f"{where}: {what}".removeprefix(": ") for where, what in faults)
    with suppress(Exception):
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    return type(error).__name__


def _bytes_result(data: bytes) -> ToolResult:
    if not (kind := images.media_type(data)):
        return ToolResult(data.decode(errors="replace"))
    if len(data) > images.MAX_IMAGE_BYTES:
        return ToolResult(f"The tool returned an image that {images.TOO_LARGE}")
    return ToolResult(f"An image ({kind}).", images=(images.as_image(kind, data),))


def _plain(value: Any) -> Any:
    if attrs.has(type(value)):
        return attrs.asdict(value, recurse=False)
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, Set):
        return sorted(value, key=str)
    if isinstance(value, deque | ValuesView):
        return list(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if hasattr(value, "tolist"):  # an array, whose own text leaves out its middle
        return value.tolist()
    if isinstance(value, Iterator):
        raise TypeError("an iterator may never end")
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)

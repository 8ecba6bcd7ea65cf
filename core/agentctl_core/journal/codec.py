"""Values as plain JSON data, and back. Every run writes; only a reader pays for importing cattrs."""

from collections.abc import Callable
from functools import cache
from typing import Any, get_args

import attrs

from agentctl_core import facts
from agentctl_core.inputs import Input, Letter
from agentctl_core.pieces import Piece
from agentctl_core.settings import Settings

_FACTS = tuple(each for each in vars(facts).values() if isinstance(each, type) and issubclass(each, facts.Fact))
# Members of a union carry their class's name, so those names are part of the format.
_TAGGED: dict[str, type] = {each.__name__: each for each in (*get_args(Input), *get_args(Piece), *_FACTS)}
_SCALARS = frozenset({int, float, bool, type(None)})
_NEVER = object()


@cache
def _layout(cls: type) -> tuple[dict[str, str], tuple[tuple[str, object], ...]]:
    """A class's tag, and for each field the value at which it is left out. A default that is policy never is."""
    fields = [(each.name, _NEVER if each.default or cls is Settings else each.default) for each in attrs.fields(cls)]
    return {"type": cls.__name__} if _TAGGED.get(cls.__name__) is cls else {}, tuple(fields)


def unstructure(value: Any, string: Callable[[str], str] = str) -> Any:
    """The value as plain data, with each string passed through `string`."""
    cls: Any = type(value)
    if cls is str:
        return string(value)
    if cls in _SCALARS:
        return value
    if cls is tuple or cls is list:
        return [unstructure(each, string) for each in value]
    if cls is dict:
        return {name: unstructure(each, string) for name, each in value.items()}
    tag, fields = _layout(cls)
    plain: dict[str, Any] = dict(tag)
    for name, omitted in fields:
        if (each := getattr(value, name)) != omitted:
            plain[name] = unstructure(each, string)
    return plain


@cache
def _converter() -> Any:
    from cattrs import Converter

    converter = Converter(detailed_validation=False)
    converter.register_structure_hook(Piece, structure)
    converter.register_structure_hook(Letter, structure)
    converter.register_structure_hook(str, _as_string)
    return converter


def _as_string(plain: object, _: type) -> str:
    if not isinstance(plain, str):
        raise TypeError(f"expected a string, found {type(plain).__name__}")
    return plain


@cache
def _reader(tag: str, expected: Any) -> Callable[[Any], Any]:
    cls = _TAGGED.get(tag)
    if cls is None or not issubclass(cls, expected):
        raise ValueError(f"unknown type {tag!r}")
    hook = _converter().get_structure_hook(cls)
    return lambda plain: hook(plain, cls)


def structure(plain: Any, expected: Any) -> Any:
    """A member of the `expected` union or base class. Raises ValueError, TypeError or LookupError on other data."""
    return _reader(plain["type"], expected)(plain)

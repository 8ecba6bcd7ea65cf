"""Mappings as values: the core never changes one in place."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, TypeVar

Value = TypeVar("Value")

EMPTY: Mapping[Any, Any] = MappingProxyType({})


def without(mapping: Mapping[str, Value], key: str) -> dict[str, Value]:
    rest = dict(mapping)
    rest.pop(key, None)
    return rest

"""Small pure helpers for text."""

from collections.abc import Callable
from hashlib import blake2b
from typing import Any

import attrs


def grow(rope: tuple[str, ...], more: str) -> tuple[str, ...]:
    """Append to text that is kept in parts of falling size, so that n appends cost n log n and not n squared."""
    while rope and len(rope[-1]) <= 2 * len(more):
        rope, more = rope[:-1], rope[-1] + more
    return (*rope, more)


def clip(text: str, limit: int) -> str:
    """The beginning and the end of a text that is over the limit."""
    if len(text) <= limit:
        return text
    half = max(limit // 2, 1)
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"


def derive(seed: str, *names: object) -> str:
    """32 hex digits that are as random as the seed, and the same for the same names."""
    return blake2b(":".join(map(str, (seed, *names))).encode(errors="replace"), digest_size=16).hexdigest()


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of the value with every string in it changed."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, tuple | list):
        return type(value)(map_strings(each, change) for each in value)
    if isinstance(value, dict):
        return {name: map_strings(each, change) for name, each in value.items()}
    if attrs.has(type(value)):
        return attrs.evolve(value, **map_strings(attrs.asdict(value, recurse=False), change))
    return value

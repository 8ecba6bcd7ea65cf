"""What a dialect is made of, and how to find one by its name."""

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING

from attrs import frozen

if TYPE_CHECKING:
    from agentctl_core.wire.reader import BaseReader
    from agentctl_core.wire.schemas import Subset
    from agentctl_core.wire.writer import BaseWriter

# Each has a folder of that name, with `_` for `-`, whose `__init__` exports its `DIALECT`.
DIALECTS = ("openai-responses", "openai-chat", "anthropic", "gemini")


@frozen(eq=False, repr=False)
class Dialect:
    writer: "type[BaseWriter]"
    reader: "type[BaseReader]"
    subset: "Subset"  # the output schemas that the provider enforces while it generates
    quirks: Mapping[str, str]  # the ways in which a server may depart from it, each with its effect
    repairs: tuple[str, ...] = ()  # those that its providers are known to need, and so are always in force


def load(name: str) -> Dialect:
    dialect: Dialect = import_module(f"{__package__}.{name.replace('-', '_')}").DIALECT
    return dialect


def all_quirks() -> dict[str, str]:
    """This loads every dialect."""
    return {quirk: effect for name in DIALECTS for quirk, effect in load(name).quirks.items()}

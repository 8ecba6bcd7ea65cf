"""Text with `{{name}}` in it. A value is put in once, and is never read as a template itself."""

import re
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from attrs import frozen

from agentctl_core.util.json import dumps
from agentctl_shell.errors import UsageError
from agentctl_shell.sessions.request import MAX_MESSAGE_CHARS

# A name begins with a letter or digit, so JSON and `docker --format {{.Id}}` stay text. {{"{{"}} is two braces.
_PLACEHOLDER = re.compile(r'\{\{[ \t]*+(?:"(\{\{)"|(\w[^{}"\n]{0,200}?))[ \t]*+\}\}')


class Missing(LookupError):
    def __init__(self, name: str, known: Iterable[str]) -> None:
        self.name, self.known = name, list(known)


@frozen
class Template:
    literals: tuple[str, ...]  # one more than the names, which stand between them
    names: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "Template":
        first, *rest = _PLACEHOLDER.split(text)
        literals, names = [[first]], []
        for braces, name, literal in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            if braces:
                literals[-1] += braces, literal
            else:
                names.append(name)
                literals.append([literal])
        return cls(tuple(map("".join, literals)), tuple(names))

    def join(self, texts: Iterable[str]) -> str:
        """With these in the places of the names. The limit is kept on the way, as a name may stand many times."""
        parts, length = list[str](), 0
        for literal, text in zip(self.literals, chain(texts, [""]), strict=True):
            parts += literal, text
            if (length := length + len(literal) + len(text)) > MAX_MESSAGE_CHARS:
                raise UsageError(
                    f"With its values, the text has over {MAX_MESSAGE_CHARS:,} characters. Pass a file's name instead."
                )
        return "".join(parts)

    def text(self, values: Mapping[str, Any]) -> str:
        """Raises Missing."""
        return self.join(as_text(look_up(values, name)) for name in self.names)

    def value(self, values: Mapping[str, Any]) -> Any:
        """A template that is one name and nothing else keeps the value's JSON type."""
        return look_up(values, self.names[0]) if self.is_one_name else self.text(values)

    @property
    def is_one_name(self) -> bool:
        return self.literals == ("", "")


def as_text(value: object) -> str:
    return value if isinstance(value, str) else dumps(value).decode()


def loosely(name: str) -> str:
    """What stays of a header whichever way a person types it."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def look_up(value: Any, name: str) -> Any:
    """The field of that name, or else the one that its dots lead to. Whatever is inside null is null."""
    if value is None:
        return None
    first, _, rest = name.partition(".")
    if isinstance(value, Mapping):
        if (key := _key_for(name, value)) is not None:
            return value[key]
        if rest and (key := _key_for(first, value)) is not None:
            return look_up(value[key], rest)
    elif isinstance(value, list) and first.isdecimal() and int(first) < len(value):
        return look_up(value[int(first)], rest) if rest else value[int(first)]
    raise Missing(name, value if isinstance(value, Mapping) else ())


def _key_for(name: str, fields: Mapping[str, Any]) -> str | None:
    if name in fields:
        return name
    alike = [key for key in fields if loosely(key) == loosely(name)]
    return alike[0] if len(alike) == 1 else None

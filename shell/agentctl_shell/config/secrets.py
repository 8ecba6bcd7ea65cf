"""Keeps what may be a key out of what a session remembers.

As a layer is loaded, each such value is swapped for a pointer to its source. Layers merge with their pointers,
the session remembers the result, and only the pointers that won are followed.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from agentctl_core.util.json import Json
from agentctl_core.util.text import map_strings
from agentctl_shell.config.validators import printable
from agentctl_shell.errors import UsageError

POINTER = "$secret"
Place = tuple[str | int, ...]

_MAY_HOLD_KEYS = ("base_url", "providers", "mcp_servers", "agents", "programs", "hooks")
_ALWAYS_HIDDEN = ("headers", "query", "env")
_PROSE = ("system", "description", "schema", "allow", "ask", "deny", "key_env", "key_header", "token_env", "effects")
_KEY_WORDS = (
    *("key", "token", "secret", "password", "passwd", "passphrase", "pass", "pwd", "credential", "credentials"),
    *("auth", "authorization", "cookie", "signature"),
)
_ABOUT_A_KEY = ("file", "path", "dir", "url", "id", "mode", "type", "limit", "name", "header", "env", "method")
_SCHEME = r"(?i:bearer|basic|token|bot|api-?key|key|oauth) +"
# A name and what parts it from its value. Two plain words after a colon are prose, not a header.
_LABEL = (
    r"(?<![\w-])(?:([\w-]++)(?:=[\"']?|: (?:" + _SCHEME + r"|(?![A-Za-z]+,? [A-Za-z])))"
    r"|(--[\w-]++) +[\"']?(?!-))"
)
_ONLY_A_VARIABLE = r"(\w+ )?\$\{(env:)?\w+\}"


def _is_key_name(name: object) -> bool:
    words = name.lower().replace("_", "-").split("-") if isinstance(name, str) else [""]
    if words[-1] in _ABOUT_A_KEY or "no" in words:
        return False
    return any(word.endswith(_KEY_WORDS) or word in ("pat", "sig") for word in words)


def embedded_keys(text: str) -> list[str]:
    """The credentials inside a URL, `--api-key …`, `TOKEN=…` or `Authorization: …`."""
    if not any(mark in text for mark in ("@", "=", ": ", "--")):
        return []
    logins = re.findall(r"://([^/\s?#]+)@", text)
    found = [login.partition(":")[2] or login for login in logins]
    labelled = re.findall(rf"{_LABEL}(?=([^&#\s\"']+))", text)
    found += [value for name, flag, value in labelled if _is_key_name(name or flag)]
    return [key for key in found if not key.startswith("$")]


def _shape(text: str) -> str:
    """The text without its credentials."""
    for key in embedded_keys(text):
        text = text.replace(key, "…")
    return text


def _children(value: Any) -> Iterator[tuple[str | int, Any, object]]:
    """Each child's key, value and label: its key in a table, the flag before it in a list."""
    if isinstance(value, dict):
        yield from ((key, child, key) for key, child in value.items())
    else:
        for index, child in enumerate(value):
            before = value[index - 1] if index else None
            is_flag = isinstance(before, str) and before.startswith("-") and "=" not in before
            yield index, child, before if is_flag else None


def _rebuilt(original: Any, children: list[Any]) -> Any:
    return dict(zip(original, children, strict=True)) if isinstance(original, dict) else children


def conceal(values: Json, source: str) -> Json:
    """The values, with a pointer in place of each that may be a key."""

    def visit(value: Any, place: Place, label: object) -> Any:
        if len(place) == 3 and place[2] in _PROSE:
            return value
        if isinstance(value, dict | list):
            return _rebuilt(value, [visit(child, (*place, key), name) for key, child, name in _children(value)])
        if not isinstance(value, str) or not value or ("${" in value and re.fullmatch(_ONLY_A_VARIABLE, value)):
            return value
        if _is_key_name(label) or (len(place) == 4 and place[2] in _ALWAYS_HIDDEN):
            return {POINTER: source, "at": list(place), "is_key": _is_key_name(label)}
        return {POINTER: source, "at": list(place), "shape": _shape(value)} if embedded_keys(value) else value

    return {name: visit(value, (name,), None) if name in _MAY_HOLD_KEYS else value for name, value in values.items()}


def reveal(values: Json, read: Callable[[str], Json]) -> tuple[Json, list[str]]:
    """The values with every pointer followed, and those that look like credentials."""
    keys: list[str] = []

    def visit(value: Any) -> Any:
        if isinstance(value, dict) and POINTER in value and "at" in value:
            text = _follow(value, read)
            keys.extend(embedded_keys(text))
            if value.get("is_key"):
                keys.append(re.sub(f"^{_SCHEME}", "", text))
            return text
        if isinstance(value, dict | list):
            return _rebuilt(value, [visit(child) for _, child, _ in _children(value)])
        return value

    return {name: visit(value) if name in _MAY_HOLD_KEYS else value for name, value in values.items()}, keys


def _follow(pointer: Json, read: Callable[[str], Json]) -> str:
    source = pointer[POINTER]
    found: Any
    try:
        found = read(source)
        for step in pointer["at"]:
            found = found[step]
        if isinstance(found, str) and ("shape" not in pointer or _shape(found) == pointer["shape"]):
            return found
        cause = "It has changed there."
    except (LookupError, TypeError):
        cause = "It is not there now."
    except UsageError as error:
        cause = str(error)
    place = printable(".".join(map(str, pointer["at"])))
    raise UsageError(
        f"The session doesn't store {place}, which may hold a key and came from {printable(source)}. "
        f"{cause} Give it again, in the way that it was first given."
    )


def keys_in(values: Json) -> list[str]:
    return reveal(conceal(values, ""), lambda _: values)[1]


def masked(values: Json) -> Json:
    """The values, fit to show: a variable such as NODE_OPTIONS stays, and a credential doesn't."""
    keys = sorted(filter(None, keys_in(values)), key=len, reverse=True)
    if not keys:
        return values
    # Not the redactor, which spares what looks like words: here the place has said that it is a key.
    pattern = re.compile("|".join(map(re.escape, keys)))
    return dict(map_strings(values, lambda text: pattern.sub("…", text)))

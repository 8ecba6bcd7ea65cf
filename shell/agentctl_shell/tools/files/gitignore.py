"""What git ignores. It uses the core's globs, with which no line of an ignore file can make a search hang."""

import json
import os
import re
from collections.abc import Callable

from attrs import frozen

from agentctl_core.util import globs
from agentctl_shell.tools.files.content import open_regular
from agentctl_shell.tools.files.workspace import Refused

MAX_IGNORE_BYTES = 1_000_000
MAX_LINE_LENGTH = 1000

_CLASS = re.compile(r"\\.|\[:([^\]]*):\]")  # or an escape, which opens none


@frozen
class Ignore:
    """One line of an ignore file."""

    base: str  # the folder that it holds for, with a final slash
    parts: tuple[str, ...]  # empty if it holds at any depth
    matches_name: Callable[[str], object]
    only_folders: bool
    negated: bool


Ignores = tuple[Ignore, ...]  # the strongest first


def is_ignored(ignores: Ignores, path: str, name: str, is_folder: bool) -> bool:
    for each in ignores:
        if (
            each.matches_name(name)
            and (is_folder or not each.only_folders)
            and (not each.parts or globs.matches_path(each.parts, path[len(each.base) :].split("/"), or_spelling=False))
        ):
            return not each.negated
    return False


def entering(folder: str, inherited: Ignores) -> Ignores:
    """What is ignored in a folder. A repository of its own inherits nothing."""
    if os.path.lexists(os.path.join(folder, ".git")):
        inherited = _load(folder, ".git/info/exclude")
    return _load(folder, ".gitignore") + inherited


def above(folder: str, workspace: str) -> Ignores:
    """What a folder inherits: from the root of its repository or, outside one, of the workspace."""
    chain = [folder]
    while not os.path.lexists(os.path.join(chain[-1], ".git")):
        if chain[-1] == "/":
            chain = chain[: chain.index(workspace) + 1] if workspace in chain else []
            break
        chain.append(os.path.dirname(chain[-1]))
    ignores: Ignores = ()
    for parent, child in zip(chain[:0:-1], chain[-2::-1], strict=True):
        ignores = entering(parent, ignores)
        if is_ignored(ignores, child, os.path.basename(child), True):
            ignores = ()  # an ignored folder that is asked for by name is searched
    return ignores


def _load(folder: str, name: str) -> Ignores:
    try:
        with open_regular(os.path.join(folder, name), name) as file:
            data = file.read(MAX_IGNORE_BYTES)
    except (OSError, Refused):
        return ()
    lines = re.split("[\r\n]+", data.decode(json.detect_encoding(data), "replace"))
    return tuple(filter(None, (_parse(folder.rstrip("/") + "/", line) for line in reversed(lines))))


def _parse(base: str, line: str) -> Ignore | None:
    trimmed = line.rstrip(" ")
    is_escaped = (len(trimmed) - len(trimmed.rstrip("\\"))) % 2
    line = line[: len(trimmed) + is_escaped]
    pattern = line.removeprefix("!").removesuffix("/")
    if not pattern or line.startswith("#") or len(line) > MAX_LINE_LENGTH:
        return None
    if not (parts := _parts(pattern.removeprefix("/"))):
        return None
    if parts[-1] == "**":
        parts.append("*")  # what is inside the folder, not the folder
    anchored = tuple(parts) if "/" in pattern else ()
    return Ignore(base, anchored, globs.name_matcher(parts[-1]), line.endswith("/"), line.startswith("!"))


def _parts(pattern: str) -> list[str]:
    """The pattern for each name of a path. Git lets a pattern with a broken set or escape match nothing."""
    parts = [""]
    for token in (found[0] for found in globs.TOKEN.finditer(pattern)):
        classes = (each[1] for each in _CLASS.finditer(token, 1) if each[1] is not None)
        if token in ("[", "\\") or any(name not in globs.CLASSES for name in classes):
            return []
        if token in ("/", "\\/"):
            parts.append("")
        else:
            parts[-1] += "**" if token.startswith("**") else token
    return parts

"""Which paths the file tools may touch."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from attrs import frozen

from agentctl_core.messages import Outcome, ToolResult
from agentctl_shell.paths import PROJECT_FILE
from agentctl_shell.redaction import Redactor

MAX_PATH_LENGTH = 4096

Access = Literal["read", "search", "change"]


@frozen(eq=False, repr=False)
class Workspace:
    root: Path
    extra: tuple[Path, ...] = ()  # more folders that every tool may touch
    protected: tuple[Path, ...] = ()  # agentctl's own state and config: never changed or searched
    readable: tuple[Path, ...] = ()  # more folders that only `read` may open
    redactor: Redactor | None = None


class Refused(Exception):
    """The call can't be carried out, and nothing was changed. The message is for the model."""

    def __init__(self, message: str, outcome: Outcome = "error") -> None:
        super().__init__(message)
        self.result = ToolResult(message, outcome)


def is_within(path: str, folders: Iterable[str]) -> bool:
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


class Bounds:
    """A workspace whose folders are resolved once, so that a link made later can't move them."""

    def __init__(self, workspace: Workspace) -> None:
        self.root = os.path.realpath(workspace.root)
        self._folders = (self.root, *map(os.path.realpath, workspace.extra))
        self._readable = tuple(map(os.path.realpath, workspace.readable))
        self._workspace = workspace
        self.redactor = workspace.redactor or Redactor()

    def resolve(self, given: object, access: Access) -> str:
        if not isinstance(given, str) or not given or "\0" in given or len(given) > MAX_PATH_LENGTH:
            raise Refused(f"`path` must be a file name of 1 to {MAX_PATH_LENGTH} characters, with no NUL in it.")
        path = os.path.realpath(os.path.join(self.root, os.path.expanduser(given) if given[:2] == "~/" else given))
        # At a loop of links, realpath gives up and leaves the rest of the path unresolved.
        if ".." in given or os.path.islink(path) or not os.path.exists(os.path.join(self.root, given)):
            path = self._settled(path, given)
        if not is_within(path, self._folders + self._readable if access == "read" else self._folders):
            raise Refused(f"{given} is outside the workspace, {self.root}. Use a path inside it.", "denied")
        is_config = access == "change" and PROJECT_FILE in f"{given}/{path}".casefold().split("/")
        if is_config or (access != "read" and is_within(path.casefold(), self.protected(access))):
            raise Refused(f"{given} is agentctl's own config or state, which this tool may not touch.", "denied")
        if access == "change" and given.endswith("/"):
            raise Refused(f"{given} names a folder. Give the path of a file.")
        return path

    def _settled(self, path: str, given: str) -> str:
        if os.path.realpath(path) != path or os.path.islink(path):
            raise Refused(f"{given} leads through a loop of symbolic links.")
        return path

    def protected(self, access: Access) -> tuple[str, ...]:
        """Resolved, and case-folded because some file systems ignore case."""
        config = (os.path.join(self.root, PROJECT_FILE),) if access == "change" else ()
        return tuple(os.path.realpath(path).casefold() for path in (*self._workspace.protected, *config))

    def shown(self, path: str) -> str:
        """The path as the model should give it back."""
        name = path.removeprefix(self.root.rstrip("/") + "/") if path != self.root else "."
        return os.fsencode(name).decode(errors="replace")

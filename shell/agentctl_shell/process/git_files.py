"""The files from which git takes programs to run: hooks and config. Git runs them outside any sandbox."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agentctl_shell import disk

SET_ASIDE = ".sandboxed"  # git neither runs nor reads a file with this ending

_NAMES = ("hooks", "config", "config.worktree", "commondir")

Entry = tuple[int, bytes]  # the mode, and a file's content or a link's target


def find_git_files(folders: Iterable[Path]) -> list[Path]:
    """Those of the repositories in these folders and directly below them, whether or not each file exists."""
    found = []
    for folder in folders:
        for git in (folder, folder / ".git", *folder.glob("*/.git")):
            if os.path.isfile(git):  # It names the real folder.
                found.append(git)
            elif os.path.isfile(git / "HEAD") and os.path.isdir(git / "objects"):
                with suppress(OSError):  # Only a folder that exists can be made read-only.
                    (git / "hooks").mkdir(exist_ok=True)
                found += _within(git)
    return found


def _within(folder: Path) -> list[Path]:
    """A repository holds further ones for its submodules and linked work trees, under names that may have slashes."""
    if os.path.isfile(folder / "HEAD"):
        own, below = [folder / name for name in _NAMES], [folder / "modules", folder / "worktrees"]
    else:
        own, below = [], list(folder.glob("*/"))
    return own + [path for each in below if not each.is_symlink() for path in _within(each)]


class GitFiles:
    """Takes back a command's changes to these paths, where no mount can prevent them."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths = tuple(paths)
        self._before: dict[Path, Entry | None] = {}
        self._commands = 0

    @contextmanager
    def guarded(self) -> Iterator[list[Path]]:
        """Run a command in this block. Afterwards the list holds the paths that were put back."""
        if not self._commands:  # What a command that still runs has changed must not pass for the original.
            self._before = {path: _entry(path) for path in self._listed()}
        self._commands += 1
        changed: list[Path] = []
        try:
            yield changed
        finally:
            self._commands -= 1
            for path in sorted({*self._before, *self._listed()}):
                with suppress(OSError):
                    if path.parent.resolve() == path.parent and _entry(path) != self._before.get(path):
                        _put_back(path, self._before.get(path))
                        changed.append(path)

    def _listed(self) -> list[Path]:
        inside = (each for path in self._paths if not path.is_symlink() for each in path.glob("*"))
        return [*self._paths, *(each for each in inside if each.suffix != SET_ASIDE)]


def _entry(path: Path) -> Entry | None:
    try:
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            return mode, os.readlink(bytes(path))
        return (mode, path.read_bytes()) if stat.S_ISREG(mode) else (stat.S_IFMT(mode), b"")
    except OSError:
        return None


def _put_back(path: Path, entry: Entry | None) -> None:
    """The changed file is kept beside it, since a person may have made the change at the same time."""
    if os.path.lexists(path):
        path.rename(f"{path}.{os.urandom(3).hex()}{SET_ASIDE}")
    if entry is None:
        return
    mode, content = entry
    if stat.S_ISLNK(mode):
        os.symlink(content, bytes(path))
    elif stat.S_ISDIR(mode):
        path.mkdir()
    else:
        disk.replace(path, [content], mode=stat.S_IMODE(mode))

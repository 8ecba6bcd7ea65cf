"""The files that a search may see, in a stable order."""

import os
import stat
from collections import Counter, defaultdict
from collections.abc import Iterator

from agentctl_core.permissions.rules import is_hidden
from agentctl_shell.tools.files import gitignore
from agentctl_shell.tools.files.content import Watch
from agentctl_shell.tools.files.workspace import Bounds, Refused, is_within

MAX_ENTRIES = 200_000  # files and folders that one search looks at

IGNORED = "ignored by git (give one as `path` to search it)"
LINKS = "symbolic links"


class Walk:
    def __init__(self, bounds: Bounds, top: str, hidden: tuple[str, ...], watch: Watch) -> None:
        self.bounds = bounds
        self.top = top
        self.watch = watch
        self.left_out: Counter[str] = Counter()  # by reason
        self.unsearched: defaultdict[str, list[str]] = defaultdict(
            list
        )  # These are paths that may be named, by reason.
        self._protected = bounds.protected("search")
        # A pattern that catches the top itself was put to a person, who approved this search.
        self._hidden = [pattern for pattern in hidden if not is_hidden((pattern,), top, bounds.root)]
        self._entries = 0

    def entries(self) -> Iterator[tuple[str, bool]]:
        """Each path, and whether it is a folder: depth first, by name. Links are listed and never followed."""
        if not stat.S_ISDIR(os.lstat(self.top).st_mode):
            yield self.top, False
            return
        waiting = self._children(self.top, gitignore.above(self.top, self.bounds.root))
        while waiting:
            self.watch.check()
            entry, ignores = waiting.pop()
            is_folder = entry.is_dir(follow_symlinks=False)
            if entry.name == ".git" or is_within(entry.path.casefold(), self._protected):
                continue
            if self._hidden and is_hidden(self._hidden, entry.path, self.bounds.root):
                self.left_out["hidden by permission rules"] += 1
                continue
            if gitignore.is_ignored(ignores, entry.path, entry.name, is_folder):
                self.unsearched[IGNORED].append(entry.path + "/" * is_folder)
                continue
            if entry.is_symlink() and os.path.isdir(entry.path):
                self.unsearched[LINKS].append(entry.path)
            yield entry.path, is_folder
            if is_folder:
                try:
                    waiting += self._children(entry.path, ignores)
                except OSError:
                    self.left_out["unreadable"] += 1

    def _children(self, folder: str, inherited: gitignore.Ignores) -> list[tuple[os.DirEntry[str], gitignore.Ignores]]:
        ignores = gitignore.entering(folder, inherited)
        children = []
        with os.scandir(folder) as entries:
            for entry in entries:
                self._entries += 1
                if self._entries > MAX_ENTRIES:
                    raise Refused(f"Stopped after {MAX_ENTRIES:,} files. Search a smaller `path`.", "ok")
                children.append((entry, ignores))
        return sorted(children, key=lambda child: child[0].name, reverse=True)

"""What the model probably meant by a path, or by text to replace, that isn't there."""

import json
import os
import re
import unicodedata
from contextlib import suppress
from difflib import SequenceMatcher, get_close_matches
from heapq import nlargest
from itertools import islice

from agentctl_core.permissions.rules import is_hidden
from agentctl_shell.redaction import Redactor
from agentctl_shell.tools.files.content import Watch
from agentctl_shell.tools.files.preview import excerpt
from agentctl_shell.tools.files.walk import Walk
from agentctl_shell.tools.files.workspace import Bounds, Refused

MAX_PATHS = 5000  # that are compared
MAX_LISTED = 20
MAX_COMPARED_BYTES = 2_000_000
MAX_LINES = 30  # that are shown
MAX_WIDTH = 300
NOT_FOUND = "`old` was not found. Read the file and copy the text exactly, with its spaces."


def no_file(path: str, bounds: Bounds, hidden: tuple[str, ...], watch: Watch) -> str:
    """The error for a path that is a folder or doesn't exist. It names only what a search would show.

    It gives an order, because a small model takes "Did you mean…?" for a question to pass on to the user.
    """
    shown, is_folder = bounds.shown, os.path.isdir(path)
    known: list[str] = []
    with suppress(Refused, OSError):
        top = bounds.resolve(path, "search") if is_folder else bounds.root
        for each, has_entries in islice(Walk(bounds, top, hidden, watch).entries(), MAX_PATHS):
            if not is_hidden(hidden, each, bounds.root):  # A walk lets pass the patterns that catch its top.
                known.append(shown(each) + "/" * has_entries)
    if is_folder:
        files = sorted((each for each in known if not each.endswith("/")), key=lambda each: each.count("/"))
        return f"{shown(path)} is a folder, not a file." + _listed(" Call again with one of its files: ", files)
    name = _plain(os.path.basename(path))
    by_name: dict[str, list[str]] = {}
    for each in known:
        by_name.setdefault(_plain(os.path.basename(each.rstrip("/"))), []).append(each)
    names = [name] if name in by_name else [each for each in by_name if each.partition(".")[0] == name]
    close = [each for key in names or get_close_matches(name, by_name, 3, 0.75) for each in by_name[key]]
    if close:
        best = nlargest(3, close[:100], key=lambda each: SequenceMatcher(None, each, shown(path)).ratio())
        which = "the path" if len(best) == 1 else "one of these paths:"
        return f"{shown(path)} doesn't exist. Call again with {which} {', '.join(map(_spelt, best))}."
    at_root = [each for each in known if "/" not in each.rstrip("/")]
    return f"{shown(path)} doesn't exist." + _listed(" The workspace has: ", at_root)


def _listed(opening: str, names: list[str]) -> str:
    return opening + ", ".join(names[:MAX_LISTED]) + ", …" * (len(names) > MAX_LISTED) if names else ""


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _spelt(path: str) -> str:
    """A look-alike character is only seen, and can only be copied, as an escape."""
    return json.dumps(path, ensure_ascii=not (path.isprintable() and unicodedata.is_normalized("NFKC", path)))


def missing_text(text: bytes, old: bytes, redactor: Redactor) -> str:
    """The error for an edit whose text isn't in the file. It shows the lines that are most like it."""
    # Secrets go first, or the choice of lines would tell something about them.
    lines = excerpt(text, 0, MAX_COMPARED_BYTES, redactor).split("\n", 50_000)[:50_000]
    wanted = old.decode().strip("\n").split("\n")[:MAX_LINES]
    offset, anchor = max(enumerate(line.strip()[:MAX_WIDTH] for line in wanted), key=lambda each: len(each[1]))
    words = set(re.findall(r"\w+", anchor.casefold()))

    def shared_words(at: int) -> int:
        return len(words.intersection(re.findall(r"\w+", lines[at][: 10 * MAX_WIDTH].casefold())))

    def likeness(start: int) -> float:
        pairs = list(zip(lines[start : start + len(wanted)], wanted, strict=False))
        matchers = [SequenceMatcher(None, a.strip()[:MAX_WIDTH], b.strip()[:MAX_WIDTH]) for a, b in pairs]
        return sum(matcher.ratio() for matcher in matchers) / len(wanted)

    start = max((max(at - offset, 0) for at in nlargest(20, range(len(lines)), key=shared_words)), key=likeness)
    if likeness(start) < 0.4:
        return NOT_FOUND
    real = "\n".join(line[:MAX_WIDTH] for line in lines[start : start + len(wanted)])
    return f"`old` was not found. The closest text is at line {start + 1}. Copy it exactly, with its spaces:\n{real}"

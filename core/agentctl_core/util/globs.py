"""Wildcard matching that never backtracks: the cost is at most the pattern's length times the text's."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

MAX_ALTERNATIVES = 64  # that the braces of one pattern stand for

# An escaped character, a set, a run of stars, or one character. A `[` or `\` that is a token alone is unfinished.
TOKEN = re.compile(r"\\.|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]])*+\]|\*+|.", re.DOTALL)

CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


def escape(text: str) -> str:
    """The text pattern that matches only this text."""
    return text.replace("\\", "\\\\").replace("*", "\\*")


@lru_cache(maxsize=1024)
def literals(pattern: str) -> tuple[str, ...]:
    """What stands between the stars of a text pattern, in which `\\*` is a star and `\\\\` a backslash."""
    found = [""]
    for token in re.findall(r"\\[\\*]|[^\\*]+|.", pattern, re.DOTALL):
        if token == "*":
            found.append("")
        else:
            found[-1] += token[1] if token in ("\\*", "\\\\") else token
    return tuple(found)


def matches_text(pattern: str, text: str) -> bool:
    first, *rest = literals(pattern)
    if not rest:
        return text == first
    start, end = len(first), len(text) - len(rest[-1])
    if start > end or not text.startswith(first) or not text.endswith(rest[-1]):
        return False
    for literal in rest[:-1]:
        start = text.find(literal, start, end)
        if start < 0:
            return False
        start += len(literal)
    return True


@lru_cache(maxsize=1024)
def alternatives(pattern: str) -> tuple[str, ...]:
    """The patterns that `{a,b}` stands for. Raises ValueError if they are too many."""
    done: list[str] = []
    waiting = [pattern]
    while waiting:
        each = waiting.pop()
        if group := re.search(r"(?<!\\)\{([^{},]*,[^{}]*)\}", each):
            waiting += [each[: group.start()] + choice + each[group.end() :] for choice in group[1].split(",")]
        else:
            done.append(each)
        if len(done) + len(waiting) > MAX_ALTERNATIVES:
            raise ValueError(f"its braces stand for more than {MAX_ALTERNATIVES} patterns")
    return tuple(done)


def _character_set(token: str) -> str:
    negated = token[1] in "!^"
    members = ""
    items = re.findall(r"\[:(\w+):\]|\\?(.)(?:-\\?(.))?", token[1 + negated : -1], re.DOTALL)
    for name, low, high in items:
        if name:
            members += CLASSES.get(name, "")
        else:
            members += re.escape(low) + (f"-{re.escape(high)}" if high > low else "")
    return f"[{'^' * negated}{members}]" if members else "(?!)"


@lru_cache(maxsize=4096)
def name_matcher(pattern: str) -> Callable[[str], object]:
    """A test of one file name against `*`, `?`, `[a-z]` and backslash escapes."""
    if not any(special in pattern for special in "*?[\\"):
        return pattern.__eq__
    runs = [""]
    for token in TOKEN.findall(pattern):
        if token[0] == "*":
            runs.append("")
        elif token[0] == "[" and len(token) > 1:
            runs[-1] += _character_set(token)
        else:
            runs[-1] += "." if token == "?" else re.escape(token[-1])
    middle = "".join(f"(?>.*?{run})" for run in runs[1:-1])
    return re.compile(runs[0] + middle + (f".*{runs[-1]}" if len(runs) > 1 else ""), re.DOTALL).fullmatch


def matches_path(pattern: Sequence[str], names: Sequence[str], *, or_spelling: bool = True) -> bool:
    """Whether a path matches, both being split at `/`. `**` stands for any number of names, or none.

    With `or_spelling` a name also matches itself, so that `app/[id]/**` means the folder that it seems to.
    """
    reached = [0]  # how many names the pattern so far can have used up, ascending
    for part in pattern:
        if part == "**":
            reached = list(range(reached[0], len(names) + 1))
            continue
        matches, spelling = name_matcher(part), part if or_spelling else None
        reached = [at + 1 for at in reached if at < len(names) and (names[at] == spelling or matches(names[at]))]
        if not reached:
            return False
    return reached[-1] == len(names)

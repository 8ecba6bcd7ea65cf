"""The `grep` and `find` tools."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from heapq import nsmallest
from math import prod

from agentctl_core.effects import Execute
from agentctl_core.messages import Outcome, ToolResult
from agentctl_core.util import globs
from agentctl_shell.ports import CallContext
from agentctl_shell.tools.files import content
from agentctl_shell.tools.files.content import MAX_SEARCHED_LINE, Watch
from agentctl_shell.tools.files.walk import IGNORED, LINKS, Walk
from agentctl_shell.tools.files.workspace import Bounds, Refused

MAX_MATCHES = 200
MAX_PATHS = 1000
MAX_BYTES = 50_000
MAX_WIDTH = 300  # characters shown of a matching line
MAX_CONTEXT = 20  # lines on each side
MAX_NAMED = 5  # of the paths that were not searched, for each reason
MAX_PATTERN_LENGTH = 2000
MAX_REPEATS = 100_000  # `regex` unrolls counted repeats when it compiles, which nothing can interrupt
MAX_MATCH_SECONDS = 0.5  # for one line

_BINARY = "binary files"
_UNDECODED = "files that aren't UTF-8, in which only ASCII can match"

_Finder = Callable[[str], int]  # where the first match begins, or -1


def grep(bounds: Bounds, path: str, call: Execute, context: CallContext) -> ToolResult:
    walk = Walk(bounds, path, call.hidden, Watch(call, context))
    pattern = _pattern(call.input.get("pattern"), "pattern")
    finder = _finder(pattern, call.input.get("ignore_case") is True)
    around = min(content.count(call.input, "context"), MAX_CONTEXT)
    wanted = _glob(_pattern(call.input.get("glob") or "*", "glob"), walk)
    files = (each for each, is_folder in walk.entries() if not is_folder and wanted(each))
    found = (line for file in files for line in _grep_file(file, finder, around, pattern.isascii(), walk))
    return _report(found, MAX_MATCHES * (2 if around else 1), walk)


def find(bounds: Bounds, path: str, call: Execute, context: CallContext) -> ToolResult:
    walk = Walk(bounds, path, call.hidden, Watch(call, context))
    pattern = _pattern(call.input.get("pattern") or "*", "pattern")
    wanted, only_folders = _glob(pattern, walk), pattern.endswith("/") and pattern != "./"
    found = (
        bounds.shown(each) + "/" * is_folder
        for each, is_folder in walk.entries()
        if (is_folder or not only_folders) and wanted(each)
    )
    return _report(found, MAX_PATHS, walk)


def _report(found: Iterator[str], limit: int, walk: Walk) -> ToolResult:
    lines: list[str] = []
    notes, size = [], 0
    outcome: Outcome = "ok"
    try:
        for line in found:
            line = line.replace("\n", "\\n")  # in a file's name, it would pass for another result
            size += len(line.encode()) + 1
            if len(lines) == limit or size > MAX_BYTES:
                notes.append(f"Cut after {len(lines)} results. Narrow `pattern` or `path`.")
                break
            lines.append(line)
    except Refused as stopped:
        notes.append(stopped.result.output)
        outcome = stopped.result.outcome
    is_empty = not lines and not notes
    if is_empty:
        lines.append("No matches.")
    for why, paths in sorted(walk.unsearched.items()):
        if is_empty or why not in (IGNORED, _BINARY):  # Nearly every project has those, so they would only be noise.
            names = [walk.bounds.shown(each).replace("\n", "\\n") for each in nsmallest(MAX_NAMED, paths, key=_rank)]
            more = f" and {len(paths) - MAX_NAMED:,} more" * (len(paths) > MAX_NAMED)
            notes.append(f"Not searched: {why}: {', '.join(names)}{more}")
    if walk.left_out:
        notes.append("Left out: " + ", ".join(f"{count} {why}" for why, count in sorted(walk.left_out.items())) + ".")
    return ToolResult("\n".join([*lines, *(f"[{note}]" for note in notes)]), outcome)


def _rank(path: str) -> tuple[int, bool]:
    """What is near the top comes first, and a folder before a file."""
    return path.rstrip("/").count("/"), not path.endswith("/")


def _pattern(value: object, key: str) -> str:
    if not isinstance(value, str) or len(value) > MAX_PATTERN_LENGTH:
        raise Refused(f"`{key}` must be a string of at most {MAX_PATTERN_LENGTH:,} characters.")
    return value


def _glob(pattern: str, walk: Walk) -> Callable[[str], bool]:
    """A bare name matches at any depth; a path, from the searched folder or from the workspace."""
    try:
        choices = globs.alternatives(pattern.removeprefix("!"))
    except ValueError as error:
        raise Refused(f"Can't use this glob: {error}.") from None
    patterns = []
    for choice in choices:
        parts = [part for part in choice.split("/") if part not in ("", ".")] or ["*"]
        patterns.append(parts if "/" in choice.rstrip("/") else ["**", *parts])
    bases = {""} if pattern.startswith("/") else set()
    bases |= {walk.top.rstrip("/"), walk.bounds.root.rstrip("/")}

    def wanted(path: str) -> bool:
        views = [path[len(base) + 1 :].split("/") for base in bases if path.startswith(base + "/")]
        views = views or [[os.path.basename(path)]]
        return any(globs.matches_path(parts, names) for parts in patterns for names in views) != pattern.startswith("!")

    return wanted


def _finder(pattern: str, ignore_case: bool) -> _Finder:
    if not ignore_case and not set(pattern) & set("\\.^$*+?{}[]|()"):
        return lambda line: line.find(pattern)
    import regex

    repeats = [(after, int(count) or 1) for after, count in re.findall(r"([)}]?)\s*\{(\d+)", pattern)]
    nested = prod(count for after, count in repeats if after)
    if nested * max((count for after, count in repeats if not after), default=1) > MAX_REPEATS:
        raise Refused("The pattern's repeat counts are too large. Use + or * instead.")
    try:
        search = regex.compile(pattern, regex.IGNORECASE if ignore_case else 0).search
    except (regex.error, RecursionError, ValueError) as error:
        raise Refused(
            f"`pattern` is no valid regular expression: {error}. Put \\ before a literal ( [ * or +."
        ) from None

    def finder(line: str) -> int:
        try:
            # Other threads may run during a match that could be long; on a short line the handover costs too much.
            found = search(line, timeout=0.005, concurrent=False)
        except TimeoutError:
            try:
                found = search(line, timeout=MAX_MATCH_SECONDS, concurrent=True)
            except TimeoutError:
                raise Refused("Stopped: the pattern takes too long on one line. Use a simpler one.") from None
        return found.start() if found else -1

    return finder


def _grep_file(path: str, finder: _Finder, around: int, is_ascii: bool, walk: Walk) -> Iterator[str]:
    shown = walk.bounds.shown(path)
    before: deque[str] = deque(maxlen=around)
    last_match, is_decoded = -1 - around, True
    for number, line in enumerate(_lines(path, walk), 1):
        if not is_ascii and is_decoded and "\ufffd" in line:
            is_decoded = False
            walk.unsearched[_UNDECODED].append(path)
        if (at := finder(line)) >= 0:
            yield from (f"{shown}-{n}-{text}" for n, text in enumerate(before, number - len(before)))
            yield f"{shown}:{number}:{_around(line, at)}"
            before.clear()
            last_match = number
        elif number - last_match <= around:
            yield f"{shown}-{number}-{_around(line, 0)}"
        elif around:
            before.append(_around(line, 0))


def _lines(path: str, walk: Walk) -> Iterator[str]:
    """They are redacted before the search, or a pattern could spell out a secret by trial."""
    shown, redactor = walk.bounds.shown(path), walk.bounds.redactor
    try:
        file = content.open_regular(path, shown)
    except (OSError, Refused) as error:
        if path == walk.top:
            raise
        if isinstance(error, OSError):
            walk.left_out["unreadable"] += 1
        elif os.path.islink(path) and os.path.isfile(path):
            walk.unsearched[LINKS].append(path)
        return
    with file:
        head = file.read(content.SNIFF_BYTES)
        if content.is_binary(head):
            if path == walk.top:
                raise Refused(f"{shown} is a binary file, and wasn't searched.")
            walk.unsearched[_BINARY].append(path)
            return
        redactor.learn([path])
        for line, is_whole in content.redacted_lines(file, head, MAX_SEARCHED_LINE, redactor, walk.watch):
            walk.watch.check()
            if not is_whole:
                walk.left_out[f"line ends beyond {MAX_SEARCHED_LINE:,} characters"] += 1
            yield line.rstrip("\r\n")


def _around(line: str, at: int) -> str:
    start = max(min(at - MAX_WIDTH // 3, len(line) - MAX_WIDTH), 0)
    return "…" * (start > 0) + line[start : start + MAX_WIDTH] + "…" * (start + MAX_WIDTH < len(line))

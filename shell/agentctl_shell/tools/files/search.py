"""The `grep` and `find` tools."""

import os
import re
from collections.abc import Callable, Iterator
from math import prod

from agentctl_core.effects import Execute
from agentctl_core.messages import Outcome, ToolResult
from agentctl_core.util import globs
from agentctl_shell.ports import CallContext
from agentctl_shell.tools.files.content import SNIFF_BYTES, Watch, is_binary, lines_of, masked, open_regular
from agentctl_shell.tools.files.walk import Walk
from agentctl_shell.tools.files.workspace import Bounds, Refused

MAX_MATCHES = 200
MAX_PATHS = 1000
MAX_BYTES = 50_000
MAX_WIDTH = 300  # characters shown of a matching line
MAX_LINE_LENGTH = 1_000_000  # characters searched of a line
MAX_PATTERN_LENGTH = 2000
MAX_REPEATS = 100_000  # `regex` unrolls counted repeats when it compiles, which nothing can interrupt
MAX_MATCH_SECONDS = 0.5  # for one line

_Finder = Callable[[str], int]  # where the first match begins, or -1


def grep(bounds: Bounds, path: str, call: Execute, context: CallContext) -> ToolResult:
    walk = Walk(bounds, path, call.hidden, Watch(call, context))
    finder = _finder(_pattern(call.input.get("pattern"), "pattern"), call.input.get("ignore_case") is True)
    wanted = _glob(_pattern(call.input.get("glob") or "*", "glob"), walk)
    files = (each for each, is_folder in walk.entries() if not is_folder and wanted(each))
    return _report((line for file in files for line in _grep_file(file, finder, walk)), MAX_MATCHES, walk)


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
    if not lines and not notes:
        lines.append("No matches.")
    if walk.left_out:
        notes.append("Left out: " + ", ".join(f"{count} {why}" for why, count in sorted(walk.left_out.items())) + ".")
    return ToolResult("\n".join([*lines, *(f"[{note}]" for note in notes)]), outcome)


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


def _grep_file(path: str, finder: _Finder, walk: Walk) -> Iterator[str]:
    shown, redactor = walk.bounds.shown(path), walk.bounds.redactor()
    try:
        file = open_regular(path, shown)
    except (OSError, Refused) as error:
        if path == walk.top:
            raise
        if isinstance(error, OSError):
            walk.left_out["unreadable"] += 1
        return
    with file:
        head = file.read(SNIFF_BYTES)
        if is_binary(head):
            if path == walk.top:
                raise Refused(f"{shown} is a binary file, and wasn't searched.")
            return
        for number, (raw, is_whole) in enumerate(lines_of(file, head, MAX_LINE_LENGTH, walk.watch), 1):
            walk.watch.check()
            if not is_whole:
                walk.left_out[f"line ends beyond {MAX_LINE_LENGTH:,} characters"] += 1
            # Masking comes first, or a pattern could spell out a key by trial.
            line = masked(raw.rstrip("\r\n"), is_whole, redactor) if redactor.secrets else raw.rstrip("\r\n")
            if (at := finder(line)) >= 0:
                yield f"{shown}:{number}:{_around(line, at)}"


def _around(line: str, at: int) -> str:
    start = max(min(at - MAX_WIDTH // 3, len(line) - MAX_WIDTH), 0)
    return "…" * (start > 0) + line[start : start + MAX_WIDTH] + "…" * (start + MAX_WIDTH < len(line))

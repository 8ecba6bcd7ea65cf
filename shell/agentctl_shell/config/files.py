"""Reads the files that people write, however their editor saved them."""

import codecs
import json
import os
import re
import stat
from pathlib import Path
from typing import Any

from agentctl_core.util.json import MAX_DEPTH, Json, loads
from agentctl_shell.config.validators import printable
from agentctl_shell.errors import UsageError

MAX_FILE_BYTES = 4 * 1024 * 1024
_PASTED = {
    "^```": "a Markdown fence: remove it",
    "[“”‘’]": "curly quotes: use straight ones",
    "[\u00a0\u200b\u3000]": "a no-break or invisible space: type it again",
}
_KEY_PART = r"""\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""

# A pipe gives its content once, yet a command may need it twice: to find the store, then to run.
_drained: dict[tuple[Path, int], bytes] = {}


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: Path) -> bytes:
    try:
        status = path.stat()
        identity = (path, status.st_ino)
        is_pipe = stat.S_ISFIFO(status.st_mode)
        if is_pipe and identity in _drained:
            return _drained[identity]
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Can't read {printable(path)}: {error.strerror}. Check the path.") from None
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"{printable(path)} is larger than {MAX_FILE_BYTES >> 20} MiB. Is it the right file?")
    if is_pipe and not data:
        raise UsageError(f"The pipe {printable(path)} gave nothing. Did the command behind it fail?")
    if is_pipe:
        _drained[identity] = data
    return data


def decode(data: bytes, path: Path) -> str:
    try:
        return unix_lines(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{printable(path)}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None


def parse_toml(data: bytes, path: Path) -> Json:
    import tomllib

    text = decode(data, path)
    too_deep = UsageError(f"{printable(path)} is nested too deeply.")
    # tomllib takes quadratic time and memory over a dotted key, and a project's file is read before it is trusted.
    if text.count(".") > MAX_DEPTH and re.search(f"(?:{_KEY_PART}){{{2 * MAX_DEPTH}}}", text):
        raise too_deep
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        hint = _likely_cause(text, error)
        if "tools" in str(error) and re.search(r"(?m)^tools *=", text):
            hint = " Beside [tools.NAME] tables, select tools with `offer = [...]`."
        raise UsageError(f"{printable(path)} is not valid TOML: {printable(error)}.{hint}") from None


def read_json(path: Path) -> Any:
    return parse_json(read_bytes(path), path)


def parse_json(data: bytes, path: Path) -> Any:
    text = decode(data, path)
    try:
        return loads(_without_comments(text))
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"{printable(path)} is not valid JSON: {printable(error)}.{_likely_cause(text, error)}"
        ) from None


def _likely_cause(text: str, error: Exception) -> str:
    """What pasting from a web page leaves on the line that a parser names."""
    if not text.strip():
        return " The file is empty."
    place = re.search(r"line (\d+)", str(error))
    line = "".join(text.split("\n")[int(place[1]) - 1 :][:1]) if place else ""
    return next((f" That line has {cause}." for marks, cause in _PASTED.items() if re.search(marks, line)), "")


def _without_comments(text: str) -> str:
    """Editors allow comments and trailing commas in their JSON. Both become spaces, so positions hold."""

    def blank(match: re.Match[str]) -> str:
        return match[0] if match[0].startswith('"') else re.sub(r"[^\n]", " ", match[0])

    string = r'"(?:[^"\\]|\\.)*+"?'
    text = re.sub(rf"(?s){string}|//[^\n]*|/\*.*?(?:\*/|\Z)", blank, text)
    return re.sub(rf"(?s){string}|,(?=\s*+[\]}}])", blank, text)


def read_prose(path: Path, limit: int) -> tuple[str, bool]:
    """Up to `limit` bytes of a Markdown file, and whether that was all. Raises OSError."""
    with path.open("rb") as file:
        data = file.read(limit + 1)
    whole = len(data) <= limit
    try:
        text = codecs.getincrementaldecoder(json.detect_encoding(data))().decode(data[:limit], final=whole)
    except UnicodeError:
        # A file with a few bad bytes keeps its encoding. One with no UTF-8 in it was saved on Windows.
        is_legacy = json.detect_encoding(data) == "utf-8" and data.decode(errors="ignore").isascii()
        text = data[:limit].decode("cp1252" if is_legacy else json.detect_encoding(data), "replace")
    return unix_lines(text).replace("\0", ""), whole


def real(path: Path) -> Path:
    """Unlike Path.resolve, never raises on a loop of links."""
    return Path(os.path.realpath(path))


def repository_folders(workspace: Path) -> list[Path]:
    """From the repository's root down to the workspace. Outside a repository, only the workspace."""
    upward = [workspace, *workspace.parents]
    for depth, folder in enumerate(upward):
        if os.path.lexists(folder / ".git"):
            return upward[depth::-1]
    return [workspace]


def git_entry(workspace: Path) -> Path | None:
    """The `.git` folder or file of the work tree that holds the workspace."""
    entry = repository_folders(workspace)[0] / ".git"
    return entry if os.path.lexists(entry) else None


def is_content_of(root: Path, path: Path) -> bool:
    """Whether the path, with links followed, is among the repository's own files."""
    target = real(path)
    return target.is_relative_to(root) and ".git" not in target.relative_to(root).parts

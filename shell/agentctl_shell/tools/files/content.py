"""Opening files safely, and telling what they hold."""

import codecs
import errno
import io
import json
import os
import stat
import time
from collections.abc import Iterable, Iterator
from functools import partial
from typing import BinaryIO

from agentctl_core.effects import Execute
from agentctl_core.util.json import Json
from agentctl_shell.ports import CallContext
from agentctl_shell.redaction import Redactor
from agentctl_shell.tools.files.workspace import Refused

SNIFF_BYTES = 8192
BLOCK_BYTES = 64 * 1024
MAX_FILE_BYTES = 32_000_000  # of a file that is changed
MAX_SEARCHED_LINE = 1_000_000  # characters
LONGEST_STEP_SECONDS = 1.0  # A longer gap between two checks is a suspension, which is not the call's time.


class Watch:
    """Ends long work when its call is cancelled or out of time."""

    def __init__(self, call: Execute, context: CallContext) -> None:
        self._stop = context.stop
        self._seconds = call.timeout
        self._checked = time.monotonic()
        self.spent = 0.0

    def check(self) -> None:
        before, self._checked = self._checked, time.monotonic()
        self.spent += min(self._checked - before, LONGEST_STEP_SECONDS)
        if self.spent >= self._seconds:
            raise Refused(f"Stopped at the time limit of {self._seconds:g} s.", "timeout")
        if self._stop.is_set():
            raise Refused("Stopped before it was done.", "cancelled")


def count(input: Json, key: str) -> int:
    """Zero means the default, as models often send it for that."""
    value = input.get(key) or 0
    if not isinstance(value, int | float) or value < 0:
        raise Refused(f"`{key}` must be a number from 1 up.")
    return int(value)


def open_regular(path: str, shown: str) -> BinaryIO:
    """Opening a pipe or a device can hang or have effects, so look first, and again in case it was swapped."""
    _require_regular(os.lstat(path).st_mode, shown)
    file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | os.O_NOFOLLOW))  # noqa: SIM115
    try:
        _require_regular(os.fstat(file.fileno()).st_mode, shown)
    except BaseException:
        file.close()
        raise
    return file


def _require_regular(mode: int, shown: str) -> None:
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, "It is a folder, not a file")
    if not stat.S_ISREG(mode):
        raise Refused(f"{shown} is a pipe, socket, device or link, not a regular file.")


def is_binary(data: bytes) -> bool:
    encoding = json.detect_encoding(data)
    # Many binary formats begin as UTF-16 or UTF-32 would, so without a BOM they must decode cleanly.
    decoder = codecs.getincrementaldecoder(encoding)("strict" if encoding.endswith("e") else "replace")
    try:
        return data.startswith(b"%PDF-") or "\0" in decoder.decode(data[:SNIFF_BYTES])
    except UnicodeError:
        return True


def redacted_lines(
    file: BinaryIO, head: bytes, longest: int, redactor: Redactor, watch: Watch
) -> Iterator[tuple[str, bool]]:
    """Each line with its line end, and whether it is whole: only its first `longest` characters are kept.

    Secrets go before the text is cut into lines, because a line alone may not show that it holds one.
    """
    file.seek(0)
    blocks = codecs.iterdecode(iter(partial(file.read, BLOCK_BYTES), b""), json.detect_encoding(head), "replace")
    return lines_of(redactor.stream(blocks), longest, watch)


def lines_of(blocks: Iterable[str], longest: int, watch: Watch) -> Iterator[tuple[str, bool]]:
    rest = ""
    for block in blocks:
        watch.check()
        *lines, rest = io.StringIO(rest + block, newline="").readlines() or [""]
        for line in lines:
            yield line[:longest], len(line) <= longest
        if len(rest) > longest + 2:
            rest = rest[:longest] + rest[-2:]  # Its end may be the line's end, or half of it.
    if rest:
        yield rest[:longest], len(rest) <= longest

"""Opening files safely, and telling what they hold."""

import codecs
import io
import os
import stat
import time
from collections.abc import Iterator
from typing import BinaryIO

from agentctl_core.effects import Execute
from agentctl_shell.ports import CallContext
from agentctl_shell.redaction import Redactor
from agentctl_shell.tools.files.workspace import Refused

SNIFF_BYTES = 8192
_BOMS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # before UTF-16, whose mark it begins with
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


class Watch:
    """Ends long work when its call is cancelled or out of time."""

    def __init__(self, call: Execute, context: CallContext) -> None:
        self._stop = context.stop
        self._seconds = call.timeout
        self._deadline = time.monotonic() + call.timeout

    def check(self) -> None:
        if time.monotonic() >= self._deadline:
            raise Refused(f"Stopped at the time limit of {self._seconds:g} s.", "timeout")
        if self._stop.is_set():
            raise Refused("Stopped before it was done.", "cancelled")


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
        raise Refused(f"{shown} is a folder. Give the path of a file; `find` lists them.")
    if not stat.S_ISREG(mode):
        raise Refused(f"{shown} is a pipe, socket, device or link, not a regular file.")


def encoding_of(head: bytes) -> tuple[bytes, str]:
    """The byte order mark that a file begins with, and its encoding."""
    return next(((bom, name) for bom, name in _BOMS if head.startswith(bom)), (b"", "utf-8"))


def is_binary(head: bytes) -> bool:
    return head.startswith(b"%PDF-") or "\0" in head[:SNIFF_BYTES].decode(encoding_of(head)[1], "replace")


def lines_of(file: BinaryIO, head: bytes, longest: int, watch: Watch) -> Iterator[tuple[str, bool]]:
    """Each line with its line end, and whether it is whole: only its first `longest` characters are kept."""
    bom, encoding = encoding_of(head)
    file.seek(len(bom))
    with io.TextIOWrapper(file, encoding, "replace", newline="") as text:
        count, after_cut_return = 0, False
        while line := text.readline(longest):
            count += 1
            if count % 256 == 0:
                watch.check()
            if after_cut_return and line == "\n":  # the limit fell inside a CRLF
                after_cut_return = False
                continue
            rest = line
            yield line, len(line) < longest or line[-1] in "\r\n"
            while len(rest) == longest and rest[-1] not in "\r\n":
                watch.check()
                rest = text.readline(longest)
            after_cut_return = len(rest) == longest and rest[-1] == "\r"


def masked(line: str, is_whole: bool, redactor: Redactor) -> str:
    """The line without keys, and without the half of one that it was cut in."""
    line = redactor.text(line)
    if is_whole:
        return line
    halves = (size for secret in redactor.secrets for size in range(1, len(secret)) if line.endswith(secret[:size]))
    return line[: len(line) - max(halves, default=0)]

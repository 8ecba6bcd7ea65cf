"""The prompt, and what is piped in beside it."""

import json
import os
import select
import stat

from agentctl.terminal.console import tell
from agentctl_shell.config.validators import NOT_UTF_8
from agentctl_shell.errors import UsageError

MAX_BYTES = 16 * 2**20
NOTICE_AFTER_S = 2
GIVE_UP_AFTER_S = 30


def prompt_and_context(prompt: str | None, stdin: bool | None) -> tuple[str, str]:
    """`stdin` is True for --stdin, False for --no-stdin."""
    is_typed = os.isatty(0)
    if prompt is not None and prompt != "-":
        context = _read(patient=True) if stdin else "" if stdin is False or is_typed else _read_unasked()
        return prompt, context if context.strip() else ""
    if stdin is False or (is_typed and prompt is None and not stdin):
        raise UsageError('Give a prompt: agentctl run "PROMPT", or pipe one in.')
    if not (text := _read(patient=bool(stdin) or is_typed)).strip():
        raise UsageError('There is no prompt, and stdin is empty. Give one: agentctl run "PROMPT".')
    return text, ""


def _read_unasked() -> str:
    """In a `while read` loop, stdin holds the rest of the loop's list, and is no context."""
    if _is_half_read_file():
        tell("Left stdin alone: it is a file that a loop or another program has begun to read. --stdin takes it.")
        return ""
    text = _read(patient=False)
    if text.strip() and _may_be_the_callers():
        tell("Took stdin as context. In a `while read` loop that is the rest of the list: pass --no-stdin there.")
    return text


def _is_half_read_file() -> bool:
    try:
        status = os.fstat(0)
        return stat.S_ISREG(status.st_mode) and 0 < os.lseek(0, 0, os.SEEK_CUR) < status.st_size
    except OSError:
        return False


def _may_be_the_callers() -> bool:
    """Whether stdin is a pipe that the parent reads too. In `git diff | agentctl …` it is ours alone."""
    ours = os.fstat(0)
    try:
        return not stat.S_ISREG(ours.st_mode) and os.path.samestat(ours, os.stat(f"/proc/{os.getppid()}/fd/0"))
    except OSError:  # Only Linux tells.
        return True


def _read(*, patient: bool) -> str:
    data, is_told = bytearray(), patient
    try:
        while len(data) <= MAX_BYTES:
            if not is_told and not _is_ready(NOTICE_AFTER_S):
                tell("Waiting for stdin. --no-stdin goes on without it; --stdin waits without limit.")
                is_told = True
                _await_data(GIVE_UP_AFTER_S - NOTICE_AFTER_S)
            _await_data(None if patient else GIVE_UP_AFTER_S)
            if not (block := os.read(0, 2**16)):
                return _decode(bytes(data))
            data += block
    except OSError as error:
        if data or patient:
            raise UsageError(f"Can't read stdin: {error.strerror}. --no-stdin goes on without it.") from None
        return ""  # closed, or opened for writing only as nohup does
    raise UsageError(f"Stdin holds over {MAX_BYTES >> 20} MiB. Put it in a file for the agent to read.")


def _is_ready(seconds: float | None) -> bool:
    return bool(select.select([0], [], [], seconds)[0])


def _await_data(seconds: float | None) -> None:
    if not _is_ready(seconds):
        raise UsageError(f"Stdin was silent for {GIVE_UP_AFTER_S} s. Give --no-stdin to ignore it, or --stdin to wait.")


def _decode(data: bytes) -> str:
    binary = UsageError("Stdin holds binary data. Give an image with -i FILE, or pass --no-stdin.")
    encoding = json.detect_encoding(data)
    if encoding.endswith(("-le", "-be")):  # It has NUL bytes and no byte order mark.
        raise binary
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise binary if b"\0" in data else UsageError(f"Stdin is not UTF-8, from line {line}. {NOT_UTF_8}") from None
    if "\0" in text:
        raise binary
    return text.rstrip("\r\n")

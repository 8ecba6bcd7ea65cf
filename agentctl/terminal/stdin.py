"""The prompt, and what is piped in beside it."""

import os
import select

from agentctl.terminal.console import tell
from agentctl_shell.errors import UsageError

MAX_BYTES = 16 * 2**20
NOTICE_AFTER_S = 2
GIVE_UP_AFTER_S = 30


def prompt_and_context(prompt: str | None, stdin: bool | None) -> tuple[str, str]:
    """`stdin` is True for --stdin, False for --no-stdin."""
    is_typed = os.isatty(0)
    if prompt is not None and prompt != "-":
        is_wanted = stdin or (stdin is None and not is_typed)
        context = _read(patient=bool(stdin)) if is_wanted else ""
        return prompt, context if context.strip() else ""
    if stdin is False or (is_typed and prompt is None and not stdin):
        raise UsageError('Give a prompt: agentctl run "PROMPT", or pipe one in.')
    if not (text := _read(patient=bool(stdin) or is_typed)).strip():
        raise UsageError('There is no prompt, and stdin is empty. Give one: agentctl run "PROMPT".')
    return text, ""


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
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
    if "\0" in text:
        raise UsageError("Stdin holds binary data. Give an image with -i FILE, or pass --no-stdin.")
    return text.rstrip("\r\n")

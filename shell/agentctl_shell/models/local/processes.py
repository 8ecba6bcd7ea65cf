"""Child processes that cannot outlive the run."""

import asyncio
import os
import re
import signal
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import IO

from agentctl_shell.errors import AgentctlError, Unavailable, UsageError

LOG_TAIL_BYTES = 4096
LOG_TAIL_LINES = 15
PROGRESS_SECONDS = 10  # A few plain lines suit a terminal and a CI log alike.

# Only the run holds the other end of stdin, so the read returns when the run is gone, however it went.
_TETHER = """
exec 3<&0 </dev/null
{ read -r _ <&3; kill -s KILL 0; } >/dev/null 2>&1 &
exec "$@" 3<&-
"""


@asynccontextmanager
async def tethered(
    command: Sequence[str], env: Mapping[str, str], stdout: IO[bytes] | int, stderr: IO[bytes]
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Run a command until the block or this process ends. Its own session keeps a terminal's Ctrl-C from it."""
    watched, held = os.pipe()
    try:
        process = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", _TETHER, "agentctl-local", *command),
            stdin=watched,
            stdout=stdout,
            stderr=stderr,
            env=env,
            start_new_session=True,
        )
        try:
            yield process
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a dying group
                    os.killpg(process.pid, signal.SIGKILL)
            await process.communicate()  # A mere wait would not end while the pipe is full.
    finally:
        os.close(held)
        os.close(watched)


async def work(
    module: str, arguments: Sequence[str], env: Mapping[str, str], notify: Callable[[str], None], failure: str
) -> None:
    """Run a module of this package that prints its progress in bytes, as `DONE TOTAL` lines.

    A process, unlike a thread, stops at once when cancelled, and takes its native libraries' memory with it.
    """
    command = [sys.executable, "-P", "-u", "-m", f"{__package__}.{module}", *arguments]
    with tempfile.TemporaryFile() as log:
        async with tethered(command, env, asyncio.subprocess.PIPE, log) as process:
            assert process.stdout
            due = time.monotonic() + PROGRESS_SECONDS
            async for line in process.stdout:
                if time.monotonic() >= due and (counts := re.fullmatch(rb"(\d+) ([1-9]\d*)\n", line)):
                    notify(f"  {int(counts[1]) / int(counts[2]):.0%} of {int(counts[2]) / 1e6:,.0f} MB")
                    due = time.monotonic() + PROGRESS_SECONDS
            if status := await process.wait():
                kind = {each.exit_code: each for each in (Unavailable, UsageError)}.get(status, AgentctlError)
                raise kind(f"{failure}\n{tail(log)}")


def tail(log: IO[bytes]) -> str:
    """The end of a log, indented and safe to print."""
    size = os.fstat(log.fileno()).st_size
    text = os.pread(log.fileno(), LOG_TAIL_BYTES, max(0, size - LOG_TAIL_BYTES)).decode(errors="replace")
    lines = ("".join(filter(str.isprintable, line)) for line in re.sub(r"\x1b\[[0-9;]*m", "", text).splitlines())
    return "\n".join([f"  {line}" for line in lines if line.strip()][-LOG_TAIL_LINES:]) or "  (no output)"

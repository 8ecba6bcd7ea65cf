"""The standard streams, for commands that print and leave."""

import os
import sys
from contextlib import suppress

import typer

from agentctl.views.text.escape import printable
from agentctl_shell.errors import AgentctlError

CLOSED_PIPE = 141


def tell(line: str) -> None:
    """A line on stderr. If nobody can read it, that is no reason to fail."""
    with suppress(OSError, ValueError):
        if sys.stderr:
            print(printable(line), file=sys.stderr, flush=True)


def occupy_closed_streams() -> None:
    """Or the next file to be opened, such as a journal, would get the number of a stream and all that is printed."""
    # Writing to a stdout that was closed still fails, so that a lost answer is no success.
    for descriptor, mode in enumerate((os.O_RDONLY, os.O_RDONLY, os.O_WRONLY)):
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, mode), True)


def divert_prints() -> None:
    """For good, since a tool's thread may outlive its run. Our own output never goes through `sys.stdout`."""
    sys.stdout = sys.stderr


def put(data: bytes | str) -> None:
    """Write to stdout, unbuffered. If the reader has gone, leave quietly."""
    rest = memoryview(data if isinstance(data, bytes) else data.encode(errors="replace"))
    try:
        while rest:
            rest = rest[_write(rest) :]
    except BrokenPipeError:
        raise typer.Exit(CLOSED_PIPE) from None
    except OSError as error:
        raise AgentctlError(f"Can't write to stdout: {error.strerror}.") from None


def _write(data: memoryview) -> int:
    try:
        return os.write(1, data)
    except BlockingIOError:  # another process has made the shared pipe non-blocking
        import select

        select.select([], [1], [])
        return 0

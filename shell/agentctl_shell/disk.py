"""Private, durable files."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentctl_core.util.text import derive
from agentctl_shell.errors import StoreError


@contextmanager
def store_errors(doing: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space" if is_full else "Check that path and its permissions"
        raise StoreError(f"Can't {doing} {path}: {error.strerror or error}. {remedy}, then try again.") from None


def make_private(folder: Path) -> list[Path]:
    """Create the folder and its parents for the owner alone. Returns those that were new."""
    if folder.is_dir():
        return []
    created = make_private(folder.parent)
    folder.mkdir(0o700, exist_ok=True)
    return [*created, folder]


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def sync_file(descriptor: int) -> None:
    if sys.platform == "darwin":  # its fsync stops at the drive's cache
        import fcntl

        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fdatasync(descriptor)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def put_file(path: Path, data: bytes, *, durably: bool) -> None:
    """Replace the file in one step."""
    created = make_private(path.parent)
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        write_all(descriptor, data)
        if durably:
            sync_file(descriptor)
        os.replace(temporary, path)
    except OSError:
        temporary.unlink(missing_ok=True)
        raise
    finally:
        os.close(descriptor)
    for folder in {path.parent, *(each.parent for each in created)} if durably else ():
        sync_folder(folder)


def claim_scratch(calls: Path) -> tuple[Path, str]:
    """A session's folder for marks, and its place.

    The folder has a random name, so one that was wiped or left behind on another host is never mistaken for
    proof that a call did not start.
    """
    host = host_name()
    make_private(calls)
    place = min((name for name in os.listdir(calls) if name.startswith(host)), default=host + os.urandom(4).hex())
    make_private(calls / place)
    return calls / place, place


def host_name() -> str:
    return derive(os.uname().nodename, _machine_id())[:8]


def _machine_id() -> str:
    try:
        return Path("/etc/machine-id").read_text(errors="replace")
    except OSError:
        return ""

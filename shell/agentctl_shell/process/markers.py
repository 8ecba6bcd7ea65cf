"""The files in a call's folder, and how they are made to survive a loss of power."""

import fcntl
import os

LOCK = "lock"  # held, without a gap, from before a supervisor hears of the call until it has written ENDED
STARTED = "started"  # "PID BIRTH", durable before the command starts; never deleted
ENDED = "ended"  # "exit CODE", "signal NUMBER", "timeout SECONDS" or "cancelled"; never deleted
STOP = "stop"  # asks a supervisor that has lost its runner to end the command
INPUT = "input"
INCOMPLETE = "incomplete"  # some output could not be stored

SEGMENT_BYTES = 16 * 1024 * 1024  # raw output is cut into segments, of which the last two are kept


def segment(stream: str, number: int) -> str:
    return f"{stream}.{number}.raw"


def create(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)


def write_all(fd: int, data: bytes) -> None:
    while data:
        data = data[os.write(fd, data) :]


def write(path: str, data: bytes = b"", *, durable: bool = False) -> None:
    fd = create(path)
    try:
        write_all(fd, data)
        if durable:
            os.fsync(fd)
    finally:
        os.close(fd)


def sync_folder(folder: str) -> None:
    fd = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(fd)
        if full_sync := getattr(fcntl, "F_FULLFSYNC", None):  # on macOS, fsync stops at the drive's cache
            try:  # noqa: SIM105 (contextlib is slow to import)
                fcntl.fcntl(fd, full_sync)
            except OSError:  # not every file system has it
                pass
    finally:
        os.close(fd)


def sync_path(folder: str) -> None:
    """Sync a folder and those above it. Any of them may be new, and a mark is lost with the folder that holds it."""
    sync_folder(folder)
    device = os.stat(folder).st_dev
    while (parent := os.path.dirname(folder)) != folder:
        if os.stat(parent).st_dev != device or not os.access(parent, os.R_OK | os.W_OK):
            return  # agentctl can have made nothing here
        sync_folder(folder := parent)

"""The files in a call's folder, from which any process can tell what became of its command."""

import fcntl
import os

from agentctl_shell import disk

LOCK = "lock"  # held, without a gap, from before a supervisor hears of the call until it has written ENDED
STARTED = "started"  # durable before the command starts, and then given its "PID BIRTH"; never deleted
ENDED = "ended"  # "exit CODE", "signal NUMBER", "timeout SECONDS" or "cancelled"; never deleted
ENDING = "ended.new"  # room for ENDED, taken before the start, so that a command that fills the disk keeps its result
STOP = "stop"  # asks a supervisor that has no runner to end the command
INPUT = "input"
INCOMPLETE = "incomplete"  # some output could not be stored

BACKGROUND = "background"  # beside the calls' folders: a file for each background call, named like its folder

ENDING_BYTES = 64
SEGMENT_BYTES = 16 * 1024 * 1024  # raw output is cut into segments, of which the last two are kept


def segment(stream: str, number: int) -> str:
    return f"{stream}.{number}.raw"


def create(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)


def write(path: str, data: bytes = b"") -> None:
    with open(create(path), "wb") as file:
        file.write(data)


def read(path: "str | os.PathLike[str]") -> str:
    with open(path, "rb", buffering=0) as file:
        return file.read().decode(errors="replace")


def sync_above(folder: str) -> None:
    """Sync the folders above this one. Any of them may be new, and a marker is lost with the folder that holds it."""
    folder = os.path.realpath(folder)
    device = os.stat(folder).st_dev
    while (parent := os.path.dirname(folder)) != folder:
        if os.stat(parent).st_dev != device or not os.access(parent, os.R_OK | os.W_OK):
            return  # agentctl can have made nothing here.
        disk.sync(folder := parent)


def is_locked(folder: "str | os.PathLike[str]") -> bool:
    """Whether the call's command runs, or may be about to."""
    try:
        with open(os.path.join(folder, LOCK), "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def log_start(folder: str) -> None:
    """Add a call to the session's list of starts. A list that was deleted stays so, since a new one would lie."""
    scratch, call = os.path.split(folder)
    try:
        log = os.open(os.path.join(scratch, disk.START_LOG), os.O_WRONLY | os.O_APPEND)
    except FileNotFoundError:
        return
    with open(log, "wb") as file:
        file.write(os.fsencode(f"\n{call}\n"))


def never_started(folder: str) -> bool:
    """For a call without markers: whether it never had any. If not, somebody may have deleted them."""
    scratch, call = os.path.split(folder)
    try:
        with open(os.path.join(scratch, disk.START_LOG), "rb") as log:
            return os.fsencode(call) not in log.read().split()
    except FileNotFoundError:
        return False

"""Finding and signalling the processes that a command has started."""

import os
import sys
from collections.abc import Iterable
from functools import cache

_PR_SET_CHILD_SUBREAPER = 36


class Process:
    def __init__(self, pid: int, parent: int, group: int, session: int = 0, started: str = "") -> None:
        self.pid, self.parent, self.group, self.session, self.started = pid, parent, group, session, started


def adopt_orphans() -> bool:
    """Become the parent of every descendant whose own parent exits, so that no daemon slips out of the tree."""
    if sys.platform != "linux":
        return False
    try:
        import ctypes
    except ImportError:
        return False
    return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def _from_proc(pid: int) -> Process | None:
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].decode().split()
    if not fields or fields[0] == "Z":
        return None
    return Process(pid, int(fields[1]), int(fields[2]), int(fields[3]), fields[19])


def _from_ps() -> list[Process]:
    import subprocess

    try:
        listing = subprocess.run(["/bin/ps", "-Ao", "pid,ppid,pgid,state"], capture_output=True).stdout
    except OSError:
        return []
    rows = (line.split() for line in listing.splitlines()[1:])
    return [Process(*map(int, row[:3])) for row in rows if not row[-1].startswith(b"Z")]  # type: ignore[arg-type]


def living() -> list[Process]:
    if not os.path.exists("/proc/self/stat"):
        return _from_ps()
    return [process for name in os.listdir("/proc") if name.isdigit() and (process := _from_proc(int(name)))]


def with_descendants(roots: set[int], processes: list[Process]) -> set[int]:
    found = set(roots)
    while children := {each.pid for each in processes if each.parent in found} - found:
        found |= children
    return found


def outside_group(leader: int, known: Iterable[int] = ()) -> set[int]:
    """The processes that a session's leader has started, and that a signal to its group would miss."""
    processes, known = living(), set(known)
    roots = {each.pid for each in processes if leader in (each.session, each.group) or each.pid in known}
    return with_descendants(roots, processes) - {each.pid for each in processes if each.group == leader}


def birth(pid: int) -> str:
    """What tells this process from any other that has had or will have its pid. Empty where the OS doesn't say."""
    process = _from_proc(pid)
    return f"{_boot()}/{process.started}" if process and _boot() else ""


@cache
def _boot() -> str:
    return _read("/proc/sys/kernel/random/boot_id").decode().strip()


def survivors(marker: str, variable: str) -> set[int]:
    """What is left of a command that lost its supervisor, given the "PID BIRTH" of its leader, if that was recorded.

    The pid may be a stranger's by now, so a process counts only with proof: the leader's birth, or the call's own
    NAME=VALUE in its environment.
    """
    leader, _, born = marker.partition(" ")
    processes = living()
    found = {each.pid for each in processes if variable.encode() in _read(f"/proc/{each.pid}/environ").split(b"\0")}
    if leader.isdecimal() and born and birth(int(leader)) == born:
        found |= {each.pid for each in processes if each.session == int(leader)}
    # The command itself may have started this runner.
    return with_descendants(found, processes) - {os.getpid()}


def send(number: int, pids: set[int]) -> None:
    """Signal each process, or for a negative pid each group, that is still there and is ours to signal."""
    for pid in pids:
        try:
            os.kill(pid, number)
        except (ProcessLookupError, PermissionError):
            continue

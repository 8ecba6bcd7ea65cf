"""The folder for the marks of a session's calls, which stays on the host that makes them.

The folder has a random name, so one that was wiped or left behind on another host is never mistaken for proof that a
call did not start.

A missing mark proves that a call did not start only if the process that meant to start it is gone. An expired lease
doesn't show that: its holder may be frozen, and wake. So a holder also locks its folder, until it lets go or dies.
A successor that finds the lock taken begins a new folder, and the open calls of the old one are unknown to it.
"""

import fcntl
import os
from functools import cache
from pathlib import Path

from agentctl_core.util.text import derive
from agentctl_shell import disk


def _make(folder: Path | str) -> None:
    os.mkdir(folder, 0o700)
    os.close(os.open(f"{folder}/{disk.START_LOG}", os.O_WRONLY | os.O_CREAT, disk.PRIVATE))


def claim(calls: str) -> str:
    """For a lease that lasts exactly as long as its holder: the name of its folder, which is the lease's place."""
    host = _host()
    try:
        os.mkdir(calls, 0o700)
    except FileExistsError:
        if earlier := [name for name in os.listdir(calls) if name.startswith(host)]:
            return min(earlier)
    place = host + os.urandom(4).hex()
    _make(f"{calls}/{place}")
    return place


def claim_locked(calls: Path) -> tuple[Path, int]:
    """For a lease that can expire: the folder, and the descriptor of its lock."""
    host = _host()
    disk.make_private(calls)
    earlier = sorted(name for name in os.listdir(calls) if name.startswith(host))
    if earlier:
        try:
            return _locked(calls / earlier[-1])
        except BlockingIOError:
            pass
    folder = calls / f"{host}{len(earlier):06}{os.urandom(4).hex()}"
    _make(folder)
    return _locked(folder)


def _locked(folder: Path) -> tuple[Path, int]:
    descriptor = os.open(folder / "holder", os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return folder, descriptor


@cache
def _host() -> str:
    try:
        machine = Path("/etc/machine-id").read_text(errors="replace")
    except OSError:
        machine = ""
    return derive(os.uname().nodename, machine)[:8]

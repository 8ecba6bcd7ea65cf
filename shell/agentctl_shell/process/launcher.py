"""Starts supervisors, and keeps the idle ones for later calls.

An interpreter takes many times longer to start than a short command takes to run, and even a fork of one costs more
than the command. So a supervisor that has seen its command through, and has no process left, waits for another job.
"""

import atexit
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from attrs import frozen

import agentctl_shell

MAX_IDLE = 8

# What an interpreter may need in order to start. The command's own environment travels with the job.
_INTERPRETER_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


@frozen
class Handle:
    """The runner's hold on a supervisor."""

    process: "subprocess.Popen[bytes]"
    channel: socket.socket  # an idle supervisor exits when this closes, so it never outlives its runner
    identity: object  # the user and groups that it was started with


_guard = threading.Lock()
_idle: list[Handle] = []
_unreaped: list["subprocess.Popen[bytes]"] = []


def python_command(module: str) -> list[str]:
    """Run `main` of a module of this package in a bare interpreter, which reads neither site-packages nor PYTHON*."""
    code = f"import sys; sys.path.append(sys.argv[1]); from {__package__}.{module} import main; main()"
    return [sys.executable, "-I", "-S", "-c", code, str(Path(agentctl_shell.__path__[0]).parent)]


def python_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in _INTERPRETER_VARIABLES if name in os.environ}


def start() -> Handle:
    """A new supervisor. It inherits no stdio, no lock and no working directory."""
    ours, theirs = socket.socketpair()
    with theirs:
        try:
            process = subprocess.Popen(
                python_command("supervisor"),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=python_environment(),
                start_new_session=True,
            )
        except OSError:
            ours.close()
            raise
    ours.setblocking(False)
    return Handle(process, ours, _identity())


def take() -> Handle:
    """An idle supervisor, or else a new one."""
    while True:
        with _guard:
            supervisor = _idle.pop() if _idle else None
        if not supervisor:
            return start()
        # A program that has given up its privileges must not get them back through an earlier supervisor.
        if supervisor.process.poll() is None and supervisor.identity == _identity():
            return supervisor
        release(supervisor)


def prepare() -> None:
    """Have a supervisor ready ahead of a call."""
    with suppress(OSError):  # The call will try again, and report the failure.
        keep(take())


def keep(supervisor: Handle) -> None:
    """Take back a supervisor that waits for a job."""
    with _guard:
        _idle.append(supervisor)
        oldest = _idle.pop(0) if len(_idle) > MAX_IDLE else None
    if oldest:
        release(oldest)


def release(supervisor: Handle) -> None:
    """Let go of a supervisor, which carries on alone if it has work left."""
    supervisor.channel.close()
    with _guard:
        _unreaped[:] = [process for process in (*_unreaped, supervisor.process) if process.poll() is None]


def release_idle() -> None:
    while _idle:
        release(_idle.pop())


def _identity() -> object:
    return os.getuid(), os.geteuid(), os.getegid(), os.getgroups()


def _after_fork() -> None:
    """The supervisors stay the parent's, and one of its threads may have held the guard."""
    global _guard
    _guard = threading.Lock()
    release_idle()


def _at_exit() -> None:
    """Supervisors are meant to outlive their runner, so Python need not warn that one still runs."""
    release_idle()
    for process in _unreaped:
        process.returncode = 0


atexit.register(_at_exit)
os.register_at_fork(after_in_child=_after_fork)

"""Starts supervisors, and keeps one waiting: an interpreter takes longer to start than a call should."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from attrs import frozen

# What an interpreter may need in order to start. The command's own environment travels with the job.
_INTERPRETER_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


@frozen
class Supervisor:
    process: "subprocess.Popen[bytes]"
    channel: socket.socket  # an idle supervisor exits when this closes, so it never outlives its runner


_guard = threading.Lock()
_spare: Supervisor | None = None
_unreaped: list["subprocess.Popen[bytes]"] = []


def python_command(module: str) -> list[str]:
    """Run `main` of a module of this package in a bare interpreter, which reads neither site-packages nor PYTHON*."""
    code = f"import sys; sys.path.append(sys.argv[1]); from {__package__}.{module} import main; main()"
    return [sys.executable, "-I", "-S", "-c", code, str(Path(__file__).parents[2])]


def python_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in _INTERPRETER_VARIABLES if name in os.environ}


def start() -> Supervisor:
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
    return Supervisor(process, ours)


def prepare() -> None:
    global _spare
    with _guard, suppress(OSError):  # the call that needs it will try again, and report the failure
        if _spare and _spare.process.poll() is not None:
            _spare.channel.close()
            _spare = None
        _spare = _spare or start()


def take() -> Supervisor:
    global _spare
    with _guard:
        taken, _spare = _spare, None
    return taken or start()


def release(supervisor: Supervisor) -> None:
    """Let go of a supervisor, which carries on alone if it has work left."""
    supervisor.channel.close()
    with _guard:
        _unreaped[:] = [process for process in (*_unreaped, supervisor.process) if process.poll() is None]


def _forget() -> None:
    global _guard, _spare
    if _spare:
        _spare.channel.close()
    _guard, _spare = threading.Lock(), None


os.register_at_fork(after_in_child=_forget)

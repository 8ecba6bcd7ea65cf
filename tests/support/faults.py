"""The command line in this process, on a disk that fails when it is told to."""

import builtins
import errno
import gc
import io
import itertools
import os
import shutil
import signal
import sys
from contextlib import contextmanager

import pytest

from agentctl.cli import app
from support.user import Ran

_CHANGES = ("fsync", "rename", "replace", "unlink", "rmdir", "mkdir", "ftruncate")
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
KILLED = -9


class Killed(BaseException):
    """Stands for `kill -9`: nothing catches it, and no later change reaches the disk."""


@pytest.fixture
def cli(user, monkeypatch, capfd):
    """As `user(...)`, without the cost of a process."""
    for name in [name for name in os.environ if name.startswith("AGENTCTL_")]:
        monkeypatch.delenv(name)
    for name, value in (user.env | {"AGENTCTL_DEBUG": "1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(user.workspace)
    monkeypatch.setattr(gc, "freeze", lambda: None)

    def run(*arguments):
        handlers, stdout = {number: signal.getsignal(number) for number in _SIGNALS}, sys.stdout
        try:
            code = app.run(list(map(str, arguments)))
        except SystemExit as exit:
            code = exit.code
        except Killed:
            code = KILLED
        finally:
            sys.stdout = stdout
            for number, handler in handlers.items():
                signal.signal(number, handler)
        return Ran(code, *capfd.readouterr())

    return run


@contextmanager
def watching(on_change):
    """Calls `on_change(name)` before each change to the disk. If that raises, half of a write still happens."""
    real_open = io.open

    class WatchedFile(io.FileIO):
        def write(self, data):
            try:
                on_change("write")
            except BaseException:
                if not hasattr(self, "is_torn"):
                    self.is_torn = super().write(data[: len(data) // 2])
                raise
            return super().write(data)

    def watched_open(file, mode="r", buffering=-1, *rest, **named):
        if "b" not in mode or mode == "rb":
            return real_open(file, mode, buffering, *rest, **named)
        raw = WatchedFile(file, mode.replace("b", ""), named.get("closefd", True), named.get("opener"))
        return raw if buffering == 0 else io.BufferedRandom(raw) if "+" in mode else io.BufferedWriter(raw)

    def watched(name, real):
        def change(*arguments, **named):
            on_change(name)
            return real(*arguments, **named)

        return change

    with pytest.MonkeyPatch.context() as patch:
        for name in _CHANGES:
            patch.setattr(os, name, watched(name, getattr(os, name)))
        patch.setattr(io, "open", watched_open)
        patch.setattr(builtins, "open", watched_open)
        yield


class Fault:
    """At the Nth change the disk fails `once` or stays `full`, the process is `killed`, or `vanish` is called."""

    def __init__(self, kind, number, vanish):
        self._kind, self._left, self._vanish = kind, number, vanish
        self.struck = None

    def __call__(self, change):
        self._left -= 1
        if self._left > 0:
            return
        is_first, self.struck = not self.struck, self.struck or change
        if self._kind == "killed":
            raise Killed
        if self._kind == "vanished" and is_first:
            self._vanish()
        if self._kind == "once" and is_first:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        if self._kind == "full" and change in ("write", "fsync", "mkdir"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def at_every_change(user, kind, command, vanish=None):
    """Run the command with a fault at its first change, then at its second, and so on, each from the same files."""
    saved = user.folder / "saved"
    folders = [each for each in (user.state, user.workspace) if each.exists()]
    for folder in folders:
        shutil.copytree(folder, saved / folder.name, symlinks=True)
    for number in itertools.count(1):
        with watching(fault := Fault(kind, number, vanish)):
            ran = command()
        if not fault.struck:
            assert number > 1, "the command changed nothing"
            return
        yield ran
        for folder in (user.state, user.workspace):
            shutil.rmtree(folder, ignore_errors=True)
        for folder in folders:
            shutil.copytree(saved / folder.name, folder, symlinks=True)
        os.chdir(user.workspace)

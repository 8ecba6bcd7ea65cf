"""The supervisor: a process in a session of its own that sees one command through, whatever becomes of the runner.

A runner can be killed at any moment. The next one reads in the journal that a command was to start, and must find out
whether it did, since running it twice may be as harmful as not running it. So the command is not the runner's child.
Its parent is a supervisor, which enforces the timeout and leaves the output and the exit status in the call's folder.

The folder has a lock and two markers. The runner takes the lock and passes it on with the job, and the supervisor
keeps it until the end is recorded. The lock is therefore never free while the command runs or may yet start, and
whoever takes it can believe the markers:

    ENDED            The command ended in this way, and its output is complete.
    STARTED alone    The supervisor died too, so the outcome is unknown.
    neither          The command did not start, and never will.

Files can be deleted, so the last case also needs the session's list of starts to be there and to lack the call.

A supervisor's stdin is a channel to the runner. It waits there for a job with the lock attached, and answers with one
byte. A byte from the runner then means "stop"; once the runner has hung up or died, a STOP file means the same. When
the end is recorded, it sends a second byte if it can take another job, and otherwise hangs up.
"""

import marshal
import os
import select
import signal
import socket
import subprocess
import time
from contextlib import suppress
from functools import lru_cache

from agentctl_shell import disk
from agentctl_shell.process import markers, process_tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Job = dict[str, Any]  # see `supervised_call._job`

RUNNER = 0
LENGTH_BYTES = 8
READ_BYTES = 64 * 1024  # what a pipe holds
CANNOT_START = 127

IDLE_SECONDS = 600.0  # a supervisor that gets no job leaves
GRACE_SECONDS = 0.4  # from TERM to KILL
KILL_SECONDS = 0.3  # for the killed to be gone
DRAIN_SECONDS = 0.2  # for output, after the command has exited and while something else holds its pipe
STOP_FILE_SECONDS = 0.1
TICK_SECONDS = 0.02
LONGEST_WAIT_SECONDS = 1.0


def main() -> None:
    adopts = process_tree.adopt_orphans()
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):  # An ignored one would stay so in every command.
        signal.signal(number, signal.SIG_DFL)
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    channel = socket.socket(fileno=RUNNER)
    while received := _receive(channel):
        job, lock = received
        _answer()
        os.chdir(job["folder"])
        supervision = Supervision(job, adopts, signals)
        supervision.see_through()
        os.close(lock)
        os.chdir("/")
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if not supervision.is_clean():
            channel.close()
            supervision.outlast_leftovers()
            break
        _answer()
    os._exit(0)


def _receive(channel: socket.socket) -> "tuple[Job, int] | None":
    """The job and the lock, or None if the runner went away before it had sent all of it."""
    if not select.select([channel], [], [], IDLE_SECONDS)[0]:
        return None
    header, attached, _, _ = socket.recv_fds(channel, LENGTH_BYTES, 1)
    body, length = b"", int.from_bytes(header)
    while attached and len(body) < length and (part := channel.recv(length - len(body))):
        body += part
    return (marshal.loads(body), attached[0]) if attached and len(body) == length else None


def _answer() -> None:
    with suppress(OSError):  # If the runner has died already, that changes nothing.
        os.write(RUNNER, b".")


def _spawn(job: "Job", stdout: int, stderr: int) -> "subprocess.Popen[bytes] | None":
    """Mark the start durably, and then start the command. If that fails, the reason becomes its output."""
    doing = "record the start of the command"
    try:
        with open(markers.create(markers.STARTED), "wb") as started:
            markers.log_start(folder := os.fsdecode(job["folder"]))
            for each in (started.fileno(), ".", ".."):
                disk.sync(each)
            _anchor(os.path.dirname(folder))
            doing = f"start {os.fsdecode(job['argv'][0])}"
            with open(markers.INPUT if job["has_input"] else os.devnull, "rb") as stdin:
                command = subprocess.Popen(
                    job["argv"],
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    cwd=job["workspace"],
                    env=job["env"],
                    start_new_session=True,
                    preexec_fn=_confinement(job) if job["sandbox"] else None,  # Only this needs a slow fork.
                )
            with suppress(OSError):  # This needs no sync, since no process survives a loss of power.
                os.write(started.fileno(), f"{command.pid} {process_tree.birth(command.pid)}".encode())
            return command
    except (OSError, ValueError) as error:
        if getattr(error, "filename", None) == job["workspace"]:
            doing = f"enter the workspace {os.fsdecode(job['workspace'])}"
        _complain(stderr, doing, error)
        return None


@lru_cache(maxsize=64)
def _anchor(scratch: str) -> None:
    """The way to a session's scratch folder needs one sync, not one for each call: its random name is never reused."""
    markers.sync_above(scratch)


def _confinement(job: "Job") -> "Callable[[], None]":
    """What the command's process does before it becomes the command."""
    from agentctl_shell.process.confine import confine

    def enter() -> None:
        try:
            confine(**job["sandbox"])
            os.chdir(job["workspace"])  # The folder that was entered before now lies under a mount.
        except Exception as error:
            _complain(2, "set up the sandbox", error)
            os._exit(CANNOT_START)

    return enter


def _complain(stderr: int, doing: str, error: Exception) -> None:
    reason = getattr(error, "strerror", None) or error
    os.write(stderr, f"Could not {doing}: {reason}. Nothing was run.\n".encode(errors="replace"))


class Spool:
    """One stream's raw output, on disk: all of it, or past the cap its true tail."""

    def __init__(self, stream: str) -> None:
        self._stream = stream
        self._size = 0
        self._segments: list[str] = []
        self.failed = False

    def add(self, data: bytes) -> None:
        while data and not self.failed:
            number, used = divmod(self._size, markers.SEGMENT_BYTES)
            part, data = data[: markers.SEGMENT_BYTES - used], data[markers.SEGMENT_BYTES - used :]
            try:
                if not used:
                    self._begin(markers.segment(self._stream, number))
                with open(self._segments[-1], "r+b") as file:
                    file.seek(used)
                    file.write(part)
            except OSError:  # A full disk must not break off a command in mid-change.
                self.failed = True
            self._size += len(part)

    def _begin(self, segment: str) -> None:
        if len(self._segments) == 2:
            os.unlink(self._segments.pop(0))
        markers.write(segment)
        self._segments.append(segment)

    def sync(self) -> None:
        try:
            for segment in self._segments:
                disk.sync(segment)
        except OSError:
            self.failed = True


class Supervision:
    """One command, from its start to its recorded end."""

    def __init__(self, job: "Job", adopts: bool, signals: int) -> None:
        self._job = job
        self._adopts = adopts
        self._spools: list[Spool] = []
        self._pipes: dict[int, Spool] = {}  # those still open
        self._command: subprocess.Popen[bytes] | None = None
        self._pid = 0
        self._exit: int | None = None
        self._childless = False
        self._has_runner = True
        self._told_to_stop = False
        self._signals = signals  # a pipe that is readable after a signal
        signal.signal(signal.SIGTERM, self._stop)

    def see_through(self) -> None:
        self._record(self._run())

    def is_clean(self) -> bool:
        """Whether nothing is left of this job that the timeout of another could hit, and the runner is still there."""
        self._reap()
        return self._childless and not self._pipes and self._has_runner and not self._told_to_stop

    def _run(self) -> str:
        self._wait(0)
        if self._told_to_stop:
            return "cancelled"
        self._start()
        self._watch()
        self._wait(0)  # A command that has finished keeps its real result.
        if self._exit is None or not self._is_over():
            ending = "cancelled" if self._told_to_stop else f"timeout {self._job['timeout']:g}"
            self._end_tree()
        else:
            ending = f"exit {self._exit}" if self._exit >= 0 else f"signal {-self._exit}"
        deadline = time.monotonic() + DRAIN_SECONDS
        while self._pipes and (left := deadline - time.monotonic()) > 0:
            self._wait(left)
        return ending

    def _watch(self) -> None:
        """Wait for the end, a stop or the timeout. A wait that overran was a suspension, and is not counted in full."""
        left = self._job["timeout"]
        longest = min(left / 20, LONGEST_WAIT_SECONDS)
        while left > 0 and not self._is_over() and not self._told_to_stop:
            began = time.monotonic()
            self._wait(min(left, longest, longest if self._has_runner else STOP_FILE_SECONDS))
            left -= min(time.monotonic() - began, 2 * longest)

    def _is_over(self) -> bool:
        """A background command lasts as long as any of its processes, so that a stop reaches a daemon too."""
        if self._exit is None or not self._command or not self._job["background"]:
            return self._exit is not None
        return self._childless if self._adopts else not self._pipes

    def _start(self) -> None:
        ends = []
        for stream in ("stdout",) if self._job["merge_stderr"] else ("stdout", "stderr"):
            ours, theirs = os.pipe()
            self._pipes[ours] = Spool(stream)
            ends.append(theirs)
        self._spools = list(self._pipes.values())
        self._command = _spawn(self._job, ends[0], ends[-1])
        if self._command:
            self._pid = self._command.pid
        else:
            self._exit = CANNOT_START
        for end in ends:
            os.close(end)

    def _wait(self, seconds: float) -> None:
        """Take in whatever happens next: output, an exit, or word from the runner."""
        watched = [self._signals, *self._pipes, *([RUNNER] if self._has_runner else [])]
        for fd in select.select(watched, [], [], seconds)[0]:
            try:
                data = os.read(fd, READ_BYTES)
            except ConnectionResetError:  # The runner died before it read our answer.
                data = b""
            if fd == RUNNER:
                self._has_runner = bool(data)
                self._told_to_stop |= bool(data)
            elif fd in self._pipes and data:
                self._pipes[fd].add(data)
            elif fd in self._pipes:
                del self._pipes[fd]
                os.close(fd)
        if not self._has_runner and os.path.exists(markers.STOP):
            self._stop()
        if self._job["background"] and not os.path.exists(markers.LOCK):  # Without its session, nobody could stop it.
            self._stop()
        self._reap()

    def _stop(self, *_: object) -> None:
        self._told_to_stop = True

    def _reap(self) -> None:
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if self._command and child[0] == self._pid:
                    self._exit = self._command.returncode = os.waitstatus_to_exitcode(child[1])
            self._childless = False
        except ChildProcessError:
            self._childless = True

    def _end_tree(self) -> None:
        # Without adoption, a process leaves the tree when its parent dies, so look before the first signal.
        known = set() if self._adopts else set(self._members(set()))
        for number, seconds in ((signal.SIGTERM, GRACE_SECONDS), (signal.SIGKILL, KILL_SECONDS)):
            deadline = time.monotonic() + seconds
            process_tree.send(number, {-self._pid})
            signalled: set[int] = set()
            while True:
                self._pause()
                members = self._members(known)
                if not members:
                    return
                # A second TERM would cut short the clean-up that the first one began.
                spared = {pid for pid, group in members.items() if group == self._pid and number == signal.SIGTERM}
                process_tree.send(number, members.keys() - spared - signalled)
                signalled.update(members)
                if time.monotonic() > deadline:
                    break

    def _pause(self) -> None:
        deadline = time.monotonic() + TICK_SECONDS
        while (left := deadline - time.monotonic()) > 0:
            self._wait(left)

    def _members(self, known: set[int]) -> dict[int, int]:
        """The process group of each living process of the command."""
        if self._adopts and self._childless:
            return {}
        processes = process_tree.living()
        roots = known | {each.pid for each in processes if each.group == self._pid}
        roots.add(os.getpid() if self._adopts else self._pid)
        found = process_tree.with_descendants(roots, processes) - {os.getpid()}
        return {each.pid: each.group for each in processes if each.pid in found}

    def _record(self, ending: str) -> None:
        for spool in self._spools:
            spool.sync()
            if spool.failed:
                with suppress(OSError):
                    markers.write(markers.INCOMPLETE)
        with open(os.open(markers.ENDING, os.O_WRONLY | os.O_CREAT, disk.PRIVATE), "wb") as file:
            file.write(ending.encode())
        disk.sync(markers.ENDING)
        os.replace(markers.ENDING, markers.ENDED)
        disk.sync(".")

    def outlast_leftovers(self) -> None:
        """Discard what the processes that the command left behind still write, since a closed pipe would kill them."""
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        pipes = list(self._pipes)
        while pipes:
            for fd in select.select(pipes, [], [])[0]:
                if not os.read(fd, READ_BYTES):
                    pipes.remove(fd)

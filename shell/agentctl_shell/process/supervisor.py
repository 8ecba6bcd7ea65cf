"""The supervisor: a process in a session of its own that sees one command through, whatever becomes of the runner.

Its stdin is a socket to the runner. It waits there for a job and, attached to the job, the call's lock, which the
runner has already taken. So the lock is never free while the command may yet start, and whoever holds it knows:

    no STARTED mark       the command did not start, and will not
    an ENDED mark         how it ended; its output is complete
    STARTED alone         the supervisor died, and the outcome is unknown

It answers the job with one byte, and hangs up when it is done. A later byte from the runner means "stop"; once the
runner is gone, a STOP file means the same.
"""

# `signal` and `socket` import `enum`, which would double the start-up time.
import _signal as signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import select
import sys
import time

from agentctl_shell.process import markers, process_tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    Job = dict[str, Any]  # see `calls._job`

RUNNER = 0
LENGTH_BYTES = 8
READ_BYTES = 256 * 1024
CANNOT_START = 127

IDLE_SECONDS = 600.0  # a spare that gets no job leaves
GRACE_SECONDS = 0.4  # from TERM to KILL
KILL_SECONDS = 0.3  # for the killed to be gone
DRAIN_SECONDS = 0.2  # for output, after the command has exited and while something else holds its pipe
STOP_FILE_SECONDS = 0.1
TICK_SECONDS = 0.02
LONGEST_WAIT_SECONDS = 3600.0


def main() -> None:
    adopts = process_tree.adopt_orphans()
    if received := _receive():
        job, lock = received
        try:  # noqa: SIM105 (contextlib is slow to import)
            os.write(RUNNER, b".")
        except OSError:  # the runner has died already, which changes nothing
            pass
        os.chdir(job["folder"])
        Supervisor(job, adopts).see_through(lock)
    os._exit(0)


def _receive() -> "tuple[Job, int] | None":
    """The job and the lock, or None if the runner went away before it had sent all of it."""
    if not select.select([RUNNER], [], [], IDLE_SECONDS)[0]:
        return None
    channel = _socket.socket(fileno=RUNNER)
    header, attached, _, _ = channel.recvmsg(LENGTH_BYTES, _socket.CMSG_SPACE(4))
    channel.detach()
    if not attached:
        return None
    lock = int.from_bytes(attached[0][2][:4], sys.byteorder)
    os.set_inheritable(lock, False)
    body, length = b"", int.from_bytes(header)
    while len(body) < length:
        if not (part := os.read(RUNNER, length - len(body))):
            return None
        body += part
    return marshal.loads(body), lock


def _become_command(job: "Job", stdout: int, stderr: int) -> "NoReturn":
    """In the forked child, which shares the lock until `exec` closes it."""
    doing = "record the start of the command"
    try:
        os.setsid()
        markers.write(markers.STARTED, f"{os.getpid()} {process_tree.birth(os.getpid())}".encode(), durable=True)
        markers.sync_path(job["folder"])
        os.dup2(os.open(markers.INPUT if job["has_input"] else os.devnull, os.O_RDONLY), 0)
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        if job["sandbox"]:
            doing = "set up the sandbox"
            from agentctl_shell.process.confine import confine

            confine(**job["sandbox"])
        doing = f"enter the workspace {os.fsdecode(job['workspace'])}"
        os.chdir(job["workspace"])
        doing = f"start {os.fsdecode(job['argv'][0])}"
        for name in ("PIPE", "XFSZ", "INT", "QUIT", "HUP", "TERM"):  # an ignored signal would stay ignored
            signal.signal(getattr(signal, f"SIG{name}"), signal.SIG_DFL)
        _exec(job["argv"], job["env"])
    except Exception as error:
        reason = getattr(error, "strerror", None) or error
        os.write(stderr, f"Could not {doing}: {reason}. Nothing was run.\n".encode(errors="replace"))
    finally:
        os._exit(CANNOT_START)


def _exec(argv: list[bytes], env: dict[bytes, bytes]) -> None:
    """Like os.execvpe, which would import `warnings` at the worst moment."""
    program = argv[0]
    if b"/" not in program:
        folders = env.get(b"PATH", os.defpath.encode()).split(b":")
        paths = (os.path.join(folder, program) for folder in folders)
        program = next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), b"")
    os.execve(program, argv, env)


class Spool:
    """One stream's raw output, on disk: all of it, or past the cap its true tail."""

    def __init__(self, stream: str) -> None:
        self._stream = stream
        self._size = 0
        self._fd: int | None = None
        self.failed = False

    def add(self, data: bytes) -> None:
        while data and not self.failed:
            number, used = divmod(self._size, markers.SEGMENT_BYTES)
            part, data = data[: markers.SEGMENT_BYTES - used], data[markers.SEGMENT_BYTES - used :]
            try:
                if self._fd is None or not used:
                    self.close()
                    if number >= 2:
                        os.unlink(markers.segment(self._stream, number - 2))
                    self._fd = markers.create(markers.segment(self._stream, number))
                markers.write_all(self._fd, part)
            except OSError:  # a full disk must not break off a command in mid-change
                self.failed = True
            self._size += len(part)

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    def sync(self) -> None:
        self.close()
        for name in os.listdir():
            if name.startswith(f"{self._stream}.") and name.endswith(".raw"):
                fd = os.open(name, os.O_WRONLY)
                os.fsync(fd)
                os.close(fd)


class Supervisor:
    def __init__(self, job: "Job", adopts: bool) -> None:
        self._job = job
        self._adopts = adopts
        self._spools: list[Spool] = []
        self._pipes: dict[int, Spool] = {}  # those still open
        self._pid = 0
        self._exit: int | None = None
        self._childless = False
        self._has_runner = True
        self._told_to_stop = False
        self._signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, self._stop)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def see_through(self, lock: int) -> None:
        scratch = self._job["sandbox"] and self._job["sandbox"]["scratch"]
        if scratch:
            os.mkdir(scratch, 0o700)
        try:
            self._record(self._run())
            os.close(lock)
            os.close(RUNNER)
            os.chdir("/")
            self._outlast_background()
        finally:
            if scratch:
                import shutil

                shutil.rmtree(scratch, ignore_errors=True)

    def _run(self) -> str:
        self._wait(0)
        if self._told_to_stop:
            return "cancelled"
        self._start()
        deadline = time.monotonic() + self._job["timeout"]
        while self._exit is None and not self._told_to_stop and (left := deadline - time.monotonic()) > 0:
            self._wait(min(left, LONGEST_WAIT_SECONDS if self._has_runner else STOP_FILE_SECONDS))
        self._wait(0)  # a command that has finished keeps its real result
        if self._exit is None:
            ending = "cancelled" if self._told_to_stop else f"timeout {self._job['timeout']:g}"
            self._end_tree()
        else:
            ending = f"exit {self._exit}" if self._exit >= 0 else f"signal {-self._exit}"
        deadline = time.monotonic() + DRAIN_SECONDS
        while self._pipes and (left := deadline - time.monotonic()) > 0:
            self._wait(left)
        return ending

    def _start(self) -> None:
        ends = []
        for stream in ("stdout",) if self._job["merge_stderr"] else ("stdout", "stderr"):
            ours, theirs = os.pipe()
            self._pipes[ours] = Spool(stream)
            ends.append(theirs)
        self._spools = list(self._pipes.values())
        self._pid = os.fork()
        if not self._pid:
            _become_command(self._job, ends[0], ends[-1])
        for end in ends:
            os.close(end)

    def _wait(self, seconds: float) -> None:
        """Take in whatever happens next: output, an exit, or word from the runner."""
        watched = [self._signals, *self._pipes, *([RUNNER] if self._has_runner else [])]
        for fd in select.select(watched, [], [], seconds)[0]:
            try:
                data = os.read(fd, READ_BYTES)
            except ConnectionResetError:  # the runner died before it read our answer
                data = b""
            if fd == RUNNER:
                self._has_runner = bool(data)
                self._told_to_stop |= bool(data)
            elif fd in self._pipes and data:
                self._pipes[fd].add(data)
            elif fd in self._pipes:
                del self._pipes[fd]
        if not self._has_runner and os.path.exists(markers.STOP):
            self._stop()
        self._reap()

    def _stop(self, *_: object) -> None:
        self._told_to_stop = True

    def _reap(self) -> None:
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self._pid:
                    self._exit = os.waitstatus_to_exitcode(child[1])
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
                markers.write(markers.INCOMPLETE)
        markers.write(f"{markers.ENDED}.new", ending.encode(), durable=True)
        os.replace(f"{markers.ENDED}.new", markers.ENDED)
        markers.sync_folder(".")

    def _outlast_background(self) -> None:
        """Discard what background processes still write, since a closed pipe would kill them."""
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        pipes = list(self._pipes)
        while pipes:
            for fd in select.select(pipes, [], [])[0]:
                if not os.read(fd, READ_BYTES):
                    pipes.remove(fd)
        if self._job["sandbox"] and self._adopts:  # they may need the scratch folder, too
            try:
                os.wait()
            except ChildProcessError:
                return

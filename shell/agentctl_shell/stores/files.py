"""Sessions as folders: `sessions/ID/journal.jsonl`, with a lock, a summary, an inbox, blobs and the marks of calls."""

import asyncio
import fcntl
import io
import itertools
import os
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from agentctl_core.journal.format import MAX_LINE_BYTES
from agentctl_core.util.json import Json, dumps, loads
from agentctl_shell import disk
from agentctl_shell.errors import Hint, RemovedSession, SessionBusy, StoreError, UnknownSession
from agentctl_shell.ports import StoreCheck
from agentctl_shell.stores import scratch
from agentctl_shell.stores.base import LEASE_S, MAX_LETTERS, InboxFull, check_id, is_id, store_error, store_errors

JOURNAL = "journal.jsonl"
ORDER = "order.json"
SUMMARY = "summary.json"
INBOX = "inbox"
BLOCK_BYTES = 2**20
LOCK_TRIES = 6  # 10 ms apart: `is_held` takes the lock for an instant, which must not look like a run

_DOOMED = re.compile(r"\.[0-9a-f]{16}")  # the name of a session's folder while it is being deleted


class FileCursor:
    def __init__(self, path: str) -> None:
        self._path, self._offset = path, 0
        self.tail = b""

    async def read(self) -> Sequence[bytes]:
        with store_errors("read", self._path):
            block = self._next_block() if os.stat(self._path).st_size > self._offset else b""
        *lines, self.tail = block.split(b"\n")
        if len(self.tail) >= MAX_LINE_BYTES:
            raise StoreError(f"{self._path} has a line of over {MAX_LINE_BYTES >> 20} MiB, so it is damaged.")
        self._offset += len(block) - len(self.tail)
        return lines

    def _next_block(self) -> bytes:
        with open(self._path, "rb", buffering=io.DEFAULT_BUFFER_SIZE) as file:
            file.seek(self._offset)
            block = file.read(BLOCK_BYTES)
            return block + file.readline(MAX_LINE_BYTES) if len(block) == BLOCK_BYTES else block


class _SharedFolder:
    """The folder of all sessions. One sync of it serves every session that was in it when that sync began."""

    def __init__(self, path: str) -> None:
        self._path, self._lock = path, threading.Lock()
        self._numbers, self._synced = itertools.count(1), 0

    def number(self) -> int:
        """For a name that is in the folder now."""
        return next(self._numbers)

    def sync(self, number: int) -> None:
        with self._lock:
            if self._synced < number:
                began = self.number()
                disk.sync(self._path)
                self._synced = began


class FileLease:
    def __init__(self, folder: str, tombstone: str, descriptor: int, created: list[str], parent: _SharedFolder) -> None:
        self._folder, self._tombstone, self._journal = folder, tombstone, f"{folder}/{JOURNAL}"
        self._unsynced_folders = {folder, *map(os.path.dirname, created)}
        self._parent, self._number = parent, parent.number()
        self.place = scratch.claim(f"{folder}/calls")
        self.scratch = Path(f"{folder}/calls/{self.place}")
        self._identity = os.fstat(descriptor)
        self._size = self._identity.st_size
        self._file = open(os.dup(descriptor), "wb", buffering=0)  # noqa: SIM115 (`release` closes it.)
        self._failure: StoreError | None = None

    def _is_in_place(self) -> bool:
        """Writing to a deleted file succeeds, so only its name can tell whether the lines are being kept."""
        try:
            named = os.stat(self._journal)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return os.path.samestat(named, self._identity) and named.st_size == self._size

    def _check(self) -> None:
        if self._failure:
            raise self._failure
        if not self._is_in_place():
            raise StoreError(
                f"{self._journal} was deleted, replaced or changed while the session ran, so the run is not stored. "
                "Check what it did before you run it again."
            )

    def _failed(self, doing: str, error: OSError | StoreError) -> StoreError:
        """Nothing is written after a failure: a line may be torn, and a second sync may report a false success."""
        self._failure = error if isinstance(error, StoreError) else store_error(doing, self._journal, error)
        return self._failure

    async def append(self, lines: bytes) -> None:
        try:
            self._check()
            written = 0
            while written < len(lines):
                written += self._file.write(lines[written:])
        except (OSError, StoreError) as error:
            raise self._failed("write", error) from None
        self._size += written

    async def sync(self, *, before_change: bool = False) -> None:
        try:
            self._check()
            # The thread gets its own descriptor, since a cancelled run may release the lease before the sync is over.
            descriptor = os.dup(self._file.fileno())
            await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, self._sync, descriptor))
            self._check()
        except (OSError, StoreError) as error:
            raise self._failed("sync", error) from None

    def _sync(self, descriptor: int) -> None:
        try:
            disk.sync(descriptor)
        finally:
            os.close(descriptor)
        if self._unsynced_folders:
            self._parent.sync(self._number)
        while self._unsynced_folders:
            disk.sync(self._unsynced_folders.pop())

    async def install(self, lines: bytes) -> None:
        """The lines are written beside the empty journal, and take its name together with a lock of their own."""
        try:
            self._check()
            disk.replace(whole := f"{self._folder}/journal.new", [lines])
            descriptor = os.open(whole, os.O_WRONLY | os.O_APPEND)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                os.rename(whole, self._journal)
                os.dup2(descriptor, self._file.fileno(), inheritable=False)
                self._identity = os.fstat(descriptor)
            finally:
                os.close(descriptor)
        except (OSError, StoreError) as error:
            raise self._failed("write", error) from None
        self._size = len(lines)
        try:
            await self.sync()
        except StoreError:
            with suppress(OSError):
                os.ftruncate(self._file.fileno(), 0)
                self._size = 0
            raise

    async def set_aside(self, tail: bytes) -> None:
        size = self._size - len(tail)
        try:
            self._check()
            disk.put_file(f"{self._folder}/torn-{size}-{os.urandom(2).hex()}", tail, durably=True)
            os.ftruncate(self._file.fileno(), size)
        except (OSError, StoreError) as error:
            raise self._failed("repair", error) from None
        self._size = size

    def _holds_nothing(self) -> bool:
        return not self._size and not os.path.exists(f"{self._folder}/{ORDER}")

    async def describe(self, summary: Json) -> None:
        if self._holds_nothing():
            return  # Its first line would make the summary stale, and a journal so short is as quick to read.
        with store_errors("write in", self._folder):
            self._check()
            # A cache needs no sync, which would stall every run of the process. A torn summary reads as none.
            path = f"{self._folder}/{SUMMARY}"
            part = f"{path}.part" if os.path.lexists(path) else path
            with open(part, "wb", io.DEFAULT_BUFFER_SIZE, opener=_open_private) as file:
                file.write(dumps(summary | {"journal_bytes": self._size}))
            if part != path:
                os.replace(part, path)

    async def keep_order(self, order: bytes) -> None:
        with store_errors("write in", self._folder):
            self._check()
            disk.put_file(f"{self._folder}/{ORDER}", order, durably=True)
        await self.sync()

    async def remove(self, *, letters: int = 0) -> bool:
        with store_errors("remove", self._folder):
            with _locked(self._folder, fcntl.LOCK_EX):
                if len(_letter_names(self._folder)) > letters:
                    return False
                disk.put_file(self._tombstone, b"", durably=True)
            _delete(self._folder)
        return True

    async def release(self) -> None:
        try:
            if self._holds_nothing() and self._is_in_place():
                _delete(self._folder)
        except OSError:
            pass  # It holds nothing, and whoever takes it next deletes it.
        finally:
            self._file.close()


class FileStore:
    """Its own paths are strings: `pathlib` would take longer to join them than the system takes to use them."""

    durable = True
    lease_s = LEASE_S

    def __init__(self, root: Path) -> None:
        self.root, self.location = root, str(root)
        self.folder: Path | None = Path(os.path.realpath(root))
        sessions, removed = root / "sessions", root / "removed"
        self._sessions, self._removed = str(sessions), str(removed)
        self._parent = _SharedFolder(self._sessions)
        self._notes, index = root / "agent-notes", root / "search-index"
        self.index_folder: Path | None = index
        self.own_folders: tuple[Path, ...] = (sessions, removed, self._notes, index)

    def session_folder(self, session: str) -> Path:
        return Path(self._folder(session))

    def _folder(self, session: str) -> str:
        return f"{self._sessions}/{check_id(session)}"

    def _existing(self, session: str) -> str:
        folder = self._folder(session)
        with store_errors("read", folder):
            if _exists(f"{self._removed}/{session}"):
                raise RemovedSession(session)
            if not _exists(f"{folder}/{JOURNAL}"):
                raise UnknownSession(session)
        return folder

    async def acquire(self, session: str, *, create: bool = False) -> FileLease:
        folder, tombstone = self._folder(session), f"{self._removed}/{session}"
        for _ in range(LOCK_TRIES):
            with store_errors("open", folder):
                if _exists(tombstone) or not create:
                    self._existing(session)
                if lease := self._try_lock(folder, tombstone):
                    return lease
            await asyncio.sleep(0.01)
        raise SessionBusy(
            f"Another process holds session {session!r}.", Hint("Try later, or stop it", "cancel", session)
        )

    def _try_lock(self, folder: str, tombstone: str) -> FileLease | None:
        created, journal = disk.make_private(self._sessions), f"{folder}/{JOURNAL}"
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
        descriptor = _open_private(journal, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Its last holder may have deleted the session between our open and our lock.
            if os.path.samestat(os.fstat(descriptor), os.stat(journal)):
                return FileLease(folder, tombstone, descriptor, created, self._parent)
        except (BlockingIOError, FileNotFoundError):
            pass
        finally:
            os.close(descriptor)
        return None

    async def is_held(self, session: str) -> bool:
        try:
            with open(f"{self._folder(session)}/{JOURNAL}", "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    async def open(self, session: str) -> FileCursor:
        return FileCursor(f"{self._existing(session)}/{JOURNAL}")

    async def summaries(self) -> dict[str, Json | None]:
        with store_errors("list", self._sessions):
            names = set(_names(self._sessions)).difference(_names(self._removed))
        return {name: _read_summary(f"{self._sessions}/{name}") for name in names if is_id(name)}

    async def order(self, session: str) -> bytes | None:
        path = f"{self._folder(session)}/{ORDER}"
        with store_errors("read", path), suppress(FileNotFoundError), open(path, "rb") as file:
            return file.read()
        return None

    async def post(self, session: str, letter: bytes) -> str:
        folder, name = self._existing(session), f"{time.time_ns():020}-{os.urandom(4).hex()}"
        # Under this lock a letter either comes before a removal, and prevents it, or is refused.
        with store_errors("write in", f"{folder}/{INBOX}"), _locked(folder, fcntl.LOCK_SH):
            if len(_letter_names(self._existing(session))) >= MAX_LETTERS:
                raise InboxFull(session)
            disk.put_file(f"{folder}/{INBOX}/{name}", letter, durably=True)
        return name

    async def letters(self, session: str) -> list[tuple[str, bytes]]:
        folder, found = self._folder(session), []
        with store_errors("read", f"{folder}/{INBOX}"):
            for name in _letter_names(folder):
                with suppress(FileNotFoundError):  # The runner has just taken it.
                    found.append((name, Path(folder, INBOX, name).read_bytes()))
        return found

    async def discard(self, session: str, letter: str) -> None:
        path = self.session_folder(session) / INBOX / check_id(letter)
        with store_errors("remove", path):
            path.unlink(missing_ok=True)

    async def put_blob(self, session: str, data: bytes) -> str:
        digest = sha256(data).hexdigest()
        path = Path(self._existing(session), "blobs", digest)
        with store_errors("write", path):
            await asyncio.to_thread(disk.put_file, path, data, durably=True)
        return digest

    async def get_blob(self, session: str, digest: str) -> bytes:
        path = Path(self._existing(session), "blobs", check_id(digest))
        with store_errors("read", path):
            data = path.read_bytes()
        if sha256(data).hexdigest() != digest:
            raise StoreError(f"{path} is damaged: its content no longer matches its name.")
        return data

    async def notes(self, scope: str) -> dict[str, bytes]:
        folder, found = self._notes / check_id(scope), {}
        with store_errors("read", folder):
            for name in filter(is_id, _names(folder)):
                with suppress(FileNotFoundError):  # Another run has just dropped it.
                    found[name] = (folder / name).read_bytes()
        return found

    async def put_note(self, scope: str, name: str, note: bytes) -> None:
        path = self._notes / check_id(scope) / check_id(name)
        with store_errors("write", path):
            await asyncio.to_thread(disk.put_file, path, note, durably=True)

    async def drop_note(self, scope: str, name: str) -> None:
        path = self._notes / check_id(scope) / check_id(name)
        with store_errors("remove", path), suppress(FileNotFoundError):
            path.unlink()
            await asyncio.to_thread(disk.sync, path.parent)

    async def sweep(self) -> None:
        """Finish the removals that were cut off, before or after the rename."""
        with store_errors("clean", self._sessions):
            removed = set(_names(self._removed))
            for name in _names(self._sessions):
                if name in removed or _DOOMED.fullmatch(name):
                    _delete(f"{self._sessions}/{name}")

    async def checks(self) -> list[StoreCheck]:
        return []

    async def close(self) -> None:
        pass


def _exists(path: str) -> bool:
    """Unlike `os.path.exists`, it raises if it can't tell."""
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, disk.PRIVATE)


def _names(folder: Path | str) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []


def _letter_names(folder: str) -> list[str]:
    return sorted(filter(is_id, _names(f"{folder}/{INBOX}")))


@contextmanager
def _locked(folder: str, kind: int) -> Iterator[None]:
    """A lock on the session's inbox, which is held only for the length of one write."""
    descriptor = _open_private(f"{folder}/inbox.lock", os.O_RDWR | os.O_CREAT)
    try:
        fcntl.flock(descriptor, kind)
        yield
    finally:
        os.close(descriptor)


def _delete(folder: str) -> None:
    """It is renamed first, so that nobody meets half a session. A name that goes missing was taken by another `gc`."""
    doomed = f"{os.path.dirname(folder)}/.{os.urandom(8).hex()}"
    with suppress(FileNotFoundError):
        os.rename(folder, doomed)
        disk.remove_tree(doomed)


def _read_summary(folder: str) -> Json | None:
    """Two `stat`s tell whether the journal has changed since, which is cheap enough for every session in a list."""
    try:
        descriptor = os.open(f"{folder}/{SUMMARY}", os.O_RDONLY)
        try:
            own = os.fstat(descriptor)
            summary = loads(os.read(descriptor, min(own.st_size, BLOCK_BYTES)))
        finally:
            os.close(descriptor)
    except (OSError, ValueError):
        return None
    if not isinstance(summary, dict):
        return None
    size = summary.pop("journal_bytes", None)
    with suppress(OSError):
        journal = os.stat(f"{folder}/{JOURNAL}")
        if journal.st_mtime_ns <= own.st_mtime_ns and size in (None, journal.st_size):
            return summary
    return summary | {"stale": True}

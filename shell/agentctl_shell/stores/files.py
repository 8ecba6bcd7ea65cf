"""Sessions as folders: `sessions/ID/journal.jsonl`, with a lock, a summary, an inbox, blobs and the marks of calls."""

import asyncio
import fcntl
import os
import re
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
from agentctl_shell.stores.base import LEASE_S, MAX_LETTERS, InboxFull, check_id, is_id, store_errors

JOURNAL = "journal.jsonl"
ORDER = "order.json"
SUMMARY = "summary.json"
INBOX = "inbox"
BLOCK_BYTES = 2**20
LOCK_TRIES = 6  # 10 ms apart: `is_held` takes the lock for an instant, which must not look like a run

_DOOMED = re.compile(r"\.[0-9a-f]{16}")  # the name of a session's folder while it is being deleted


class FileCursor:
    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0
        self.tail = b""

    async def read(self) -> Sequence[bytes]:
        with store_errors("read", self._path), self._path.open("rb") as file:
            file.seek(self._offset)
            block = file.read(BLOCK_BYTES)
            if len(block) == BLOCK_BYTES:
                block += file.readline(MAX_LINE_BYTES)
        *lines, self.tail = block.split(b"\n")
        if len(self.tail) >= MAX_LINE_BYTES:
            raise StoreError(f"{self._path} has a line of over {MAX_LINE_BYTES >> 20} MiB, so it is damaged.")
        self._offset += len(block) - len(self.tail)
        return lines


class FileLease:
    def __init__(self, folder: Path, tombstone: Path, descriptor: int, created: list[str]) -> None:
        self._folder, self._tombstone, self._journal = folder, tombstone, folder / JOURNAL
        self._unsynced_folders = {folder, folder.parent, *(Path(each).parent for each in created)}
        self.scratch = scratch.claim(folder / "calls")
        self.place = self.scratch.name
        self._size = os.fstat(descriptor).st_size
        self._descriptor = os.dup(descriptor)
        self._failure: StoreError | None = None

    def _is_in_place(self) -> bool:
        """Writing to a deleted file succeeds, so only its name can tell whether the lines are being kept."""
        with suppress(FileNotFoundError, NotADirectoryError):
            named = os.stat(self._journal)
            return os.path.samestat(named, os.fstat(self._descriptor)) and named.st_size == self._size
        return False

    def _check(self) -> None:
        if self._failure:
            raise self._failure
        if not self._is_in_place():
            raise StoreError(
                f"{self._journal} was deleted, replaced or changed while the session ran, so the run is not stored. "
                "Check what it did before you run it again."
            )

    @contextmanager
    def _changing(self, doing: str) -> Iterator[None]:
        """Nothing is written after a failure: a line may be torn, and a second sync may report a false success."""
        try:
            with store_errors(doing, self._journal):
                self._check()
                yield
        except StoreError as error:
            self._failure = error
            raise

    async def append(self, lines: bytes) -> None:
        with self._changing("write"), open(self._descriptor, "wb", closefd=False) as file:
            file.write(lines)
        self._size += len(lines)

    async def sync(self, *, before_change: bool = False) -> None:
        # The thread gets its own descriptor, since a cancelled run may release the lease before the sync is over.
        with self._changing("sync"):
            await asyncio.shield(asyncio.to_thread(self._sync, os.dup(self._descriptor)))
            self._check()

    def _sync(self, descriptor: int) -> None:
        try:
            disk.sync(descriptor)
        finally:
            os.close(descriptor)
        while self._unsynced_folders:
            disk.sync(self._unsynced_folders.pop())

    async def install(self, lines: bytes) -> None:
        """The lines are written beside the empty journal, and take its name together with a lock of their own."""
        with self._changing("write"):
            disk.replace(whole := self._folder / "journal.new", [lines])
            descriptor = os.open(whole, os.O_WRONLY | os.O_APPEND)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                os.rename(whole, self._journal)
                os.dup2(descriptor, self._descriptor, inheritable=False)
            finally:
                os.close(descriptor)
        self._size = len(lines)
        try:
            await self.sync()
        except StoreError:
            with suppress(OSError):
                os.ftruncate(self._descriptor, 0)
                self._size = 0
            raise

    async def set_aside(self, tail: bytes) -> None:
        with self._changing("repair"):
            size = self._size - len(tail)
            disk.put_file(self._folder / f"torn-{size}-{os.urandom(2).hex()}", tail, durably=True)
            os.ftruncate(self._descriptor, size)
        self._size = size

    async def describe(self, summary: Json) -> None:
        with store_errors("write in", self._folder):
            self._check()
            # A cache needs no sync, which would stall every run of the process. A torn summary reads as none.
            part = self._folder / f"{SUMMARY}.part"
            with open(part, "wb", opener=lambda path, flags: os.open(path, flags, disk.PRIVATE)) as file:
                file.write(dumps(summary | {"journal_bytes": self._size}))
            part.replace(self._folder / SUMMARY)

    async def keep_order(self, order: bytes) -> None:
        with store_errors("write in", self._folder):
            self._check()
            disk.put_file(self._folder / ORDER, order, durably=True)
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
            if not self._size and not (self._folder / ORDER).exists() and self._is_in_place():
                _delete(self._folder)
        except OSError:
            pass  # It holds nothing, and whoever takes it next deletes it.
        finally:
            os.close(self._descriptor)


class FileStore:
    durable = True
    lease_s = LEASE_S

    def __init__(self, root: Path) -> None:
        self.root, self.location = root, str(root)
        self.folder: Path | None = Path(os.path.realpath(root))
        self._sessions, self._removed = root / "sessions", root / "removed"
        self._notes, index = root / "agent-notes", root / "search-index"
        self.index_folder: Path | None = index
        self.own_folders: tuple[Path, ...] = (self._sessions, self._removed, self._notes, index)

    def session_folder(self, session: str) -> Path:
        return self._sessions / check_id(session)

    def _tombstone(self, session: str) -> Path:
        return self._removed / check_id(session)

    def _existing(self, session: str) -> Path:
        folder = self.session_folder(session)
        with store_errors("read", folder):
            if self._tombstone(session).exists():
                raise RemovedSession(session)
            if not (folder / JOURNAL).exists():
                raise UnknownSession(session)
        return folder

    async def acquire(self, session: str, *, create: bool = False) -> FileLease:
        folder = self.session_folder(session)
        for _ in range(LOCK_TRIES):
            with store_errors("open", folder):
                if self._tombstone(session).exists() or not create:
                    self._existing(session)
                if lease := self._try_lock(folder, self._tombstone(session)):
                    return lease
            await asyncio.sleep(0.01)
        raise SessionBusy(
            f"Another process holds session {session!r}.", Hint("Try later, or stop it", "cancel", session)
        )

    def _try_lock(self, folder: Path, tombstone: Path) -> FileLease | None:
        created = disk.make_private(folder)
        descriptor = os.open(folder / JOURNAL, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Its last holder may have deleted the session between our open and our lock.
            if os.path.samestat(os.fstat(descriptor), os.stat(folder / JOURNAL)):
                return FileLease(folder, tombstone, descriptor, created)
        except (BlockingIOError, FileNotFoundError):
            pass
        finally:
            os.close(descriptor)
        return None

    async def is_held(self, session: str) -> bool:
        try:
            with (self.session_folder(session) / JOURNAL).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    async def open(self, session: str) -> FileCursor:
        return FileCursor(self._existing(session) / JOURNAL)

    async def summaries(self) -> dict[str, Json | None]:
        with store_errors("list", self._sessions):
            names = set(_names(self._sessions)).difference(_names(self._removed))
        return {name: _read_summary(f"{self._sessions}/{name}") for name in names if is_id(name)}

    async def order(self, session: str) -> bytes | None:
        path = self.session_folder(session) / ORDER
        with store_errors("read", path), suppress(FileNotFoundError):
            return path.read_bytes()
        return None

    async def post(self, session: str, letter: bytes) -> str:
        folder, name = self._existing(session), f"{time.time_ns():020}-{os.urandom(4).hex()}"
        # Under this lock a letter either comes before a removal, and prevents it, or is refused.
        with store_errors("write in", folder / INBOX), _locked(folder, fcntl.LOCK_SH):
            if len(_letter_names(self._existing(session))) >= MAX_LETTERS:
                raise InboxFull(session)
            disk.put_file(folder / INBOX / name, letter, durably=True)
        return name

    async def letters(self, session: str) -> list[tuple[str, bytes]]:
        folder, found = self.session_folder(session), []
        with store_errors("read", folder / INBOX):
            for name in _letter_names(folder):
                with suppress(FileNotFoundError):  # The runner has just taken it.
                    found.append((name, (folder / INBOX / name).read_bytes()))
        return found

    async def discard(self, session: str, letter: str) -> None:
        path = self.session_folder(session) / INBOX / check_id(letter)
        with store_errors("remove", path):
            path.unlink(missing_ok=True)

    async def put_blob(self, session: str, data: bytes) -> str:
        digest = sha256(data).hexdigest()
        path = self._existing(session) / "blobs" / digest
        with store_errors("write", path):
            await asyncio.to_thread(disk.put_file, path, data, durably=True)
        return digest

    async def get_blob(self, session: str, digest: str) -> bytes:
        path = self._existing(session) / "blobs" / check_id(digest)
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
                    _delete(self._sessions / name)

    async def checks(self) -> list[StoreCheck]:
        return []

    async def close(self) -> None:
        pass


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []


def _letter_names(folder: Path) -> list[str]:
    return sorted(filter(is_id, _names(folder / INBOX)))


@contextmanager
def _locked(folder: Path, kind: int) -> Iterator[None]:
    """A lock on the session's inbox, which is held only for the length of one write."""
    descriptor = os.open(folder / "inbox.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, kind)
        yield
    finally:
        os.close(descriptor)


def _delete(folder: Path) -> None:
    """It is renamed first, so that nobody meets half a session. A name that goes missing was taken by another `gc`."""
    doomed = folder.with_name(f".{os.urandom(8).hex()}")
    with suppress(FileNotFoundError):
        folder.rename(doomed)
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

"""Finds and reads the sessions of a folder, and hands out their leases."""

import asyncio
import fcntl
import io
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from agentctl_core.journal.format import MAX_LINE_BYTES
from agentctl_core.util.json import Json, loads
from agentctl_shell import disk
from agentctl_shell.errors import Hint, RemovedSession, SessionBusy, StoreError, UnknownSession
from agentctl_shell.ports import StoreCheck
from agentctl_shell.stores.base import LEASE_S, MAX_LETTERS, InboxFull, check_id, is_id, store_errors
from agentctl_shell.stores.files.folder import (
    DOOMED,
    INBOX,
    JOURNAL,
    ORDER,
    SUMMARY,
    delete,
    letter_names,
    locked,
    names_in,
    open_private,
)
from agentctl_shell.stores.files.lease import FileLease, SharedFolder

BLOCK_BYTES = 2**20
LOCK_TRIES = 6  # 10 ms apart: `is_held` takes the lock for an instant, which must not look like a run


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


class FileStore:
    """Its own paths are strings: `pathlib` would take longer to join them than the system takes to use them."""

    durable = True
    lease_s = LEASE_S

    def __init__(self, root: Path) -> None:
        self.root, self.location = root, str(root)
        self.folder: Path | None = Path(os.path.realpath(root))
        sessions, removed = root / "sessions", root / "removed"
        self._sessions, self._removed = str(sessions), str(removed)
        self._parent = SharedFolder(self._sessions)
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
        descriptor = open_private(journal, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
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
            names = set(names_in(self._sessions)).difference(names_in(self._removed))
        return {name: _read_summary(f"{self._sessions}/{name}") for name in names if is_id(name)}

    async def order(self, session: str) -> bytes | None:
        path = f"{self._folder(session)}/{ORDER}"
        with store_errors("read", path), suppress(FileNotFoundError), open(path, "rb") as file:
            return file.read()
        return None

    async def post(self, session: str, letter: bytes) -> str:
        folder, name = self._existing(session), f"{time.time_ns():020}-{os.urandom(4).hex()}"
        # Under this lock a letter either comes before a removal, and prevents it, or is refused.
        with store_errors("write in", f"{folder}/{INBOX}"), locked(folder, fcntl.LOCK_SH):
            if len(letter_names(self._existing(session))) >= MAX_LETTERS:
                raise InboxFull(session)
            disk.put_file(f"{folder}/{INBOX}/{name}", letter, durably=True)
        return name

    async def letters(self, session: str) -> list[tuple[str, bytes]]:
        folder, found = self._folder(session), []
        with store_errors("read", f"{folder}/{INBOX}"):
            for name in letter_names(folder):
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
            for name in filter(is_id, names_in(folder)):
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
            removed = set(names_in(self._removed))
            for name in names_in(self._sessions):
                if name in removed or DOOMED.fullmatch(name):
                    delete(f"{self._sessions}/{name}")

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

"""Sessions as folders: `sessions/ID/journal.jsonl`, with a lock, a summary, an inbox, blobs and the marks of calls."""

import asyncio
import fcntl
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from agentctl_core.journal.format import MAX_LINE_BYTES
from agentctl_core.util.json import Json, dumps, loads
from agentctl_shell import disk
from agentctl_shell.errors import SessionBusy, StoreError
from agentctl_shell.stores import scratch
from agentctl_shell.stores.base import (
    MAX_LETTERS,
    InboxFull,
    RemovedSession,
    UnknownSession,
    check_id,
    is_id,
    store_errors,
)

JOURNAL = "journal.jsonl"
ORDER = "order.json"
BLOCK_BYTES = 2**20
LOCK_TRIES = 6  # 10 ms apart: `is_held` takes the lock for an instant, which must not look like a run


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
        self._folder, self._tombstone, self._descriptor = folder, tombstone, descriptor
        self._journal = folder / JOURNAL
        self._unsynced_folders = {folder, folder.parent, *(Path(each).parent for each in created)}
        self.scratch = scratch.claim(folder / "calls")
        self.place = self.scratch.name

    async def append(self, lines: bytes) -> None:
        with store_errors("write", self._journal), open(self._descriptor, "wb", closefd=False) as file:
            file.write(lines)

    async def sync(self) -> None:
        # The thread gets its own descriptor, since a cancelled run may release the lease before the sync is over.
        with store_errors("sync", self._journal):
            await asyncio.shield(asyncio.to_thread(self._sync, os.dup(self._descriptor)))

    def _sync(self, descriptor: int) -> None:
        try:
            disk.sync(descriptor)
        finally:
            os.close(descriptor)
        while self._unsynced_folders:
            disk.sync(self._unsynced_folders.pop())

    async def set_aside(self, tail: bytes) -> None:
        with store_errors("repair", self._journal):
            size = os.fstat(self._descriptor).st_size - len(tail)
            disk.put_file(self._folder / f"torn-{size}-{os.urandom(2).hex()}", tail, durably=True)
            os.ftruncate(self._descriptor, size)

    async def describe(self, summary: Json) -> None:
        with store_errors("write in", self._folder):
            disk.put_file(self._folder / "summary.json", dumps(summary), durably=False)

    async def keep_order(self, order: bytes) -> None:
        with store_errors("write in", self._folder):
            disk.put_file(self._folder / ORDER, order, durably=True)
        await self.sync()

    async def remove(self) -> None:
        with store_errors("remove", self._folder):
            disk.put_file(self._tombstone, b"", durably=True)
            self._delete()

    def _delete(self) -> None:
        import shutil

        # Renamed first, so that nobody meets half a session.
        doomed = self._folder.with_name(f".{os.urandom(8).hex()}")
        self._folder.rename(doomed)
        shutil.rmtree(doomed)

    async def release(self) -> None:
        with suppress(OSError):
            status = os.fstat(self._descriptor)
            if status.st_nlink and not status.st_size and not (self._folder / ORDER).exists():
                self._delete()
        os.close(self._descriptor)


class FileStore:
    durable = True

    def __init__(self, root: Path) -> None:
        self.root = root

    def _folder(self, session: str) -> Path:
        return self.root / "sessions" / check_id(session)

    def _tombstone(self, session: str) -> Path:
        return self.root / "removed" / check_id(session)

    def _existing(self, session: str) -> Path:
        folder = self._folder(session)
        with store_errors("read", folder):
            if self._tombstone(session).exists():
                raise RemovedSession(session)
            if not (folder / JOURNAL).exists():
                raise UnknownSession(session)
        return folder

    async def acquire(self, session: str, *, create: bool = False) -> FileLease:
        folder = self._folder(session)
        for _ in range(LOCK_TRIES):
            with store_errors("open", folder):
                if self._tombstone(session).exists() or not create:
                    self._existing(session)
                if lease := self._try_lock(folder, self._tombstone(session)):
                    return lease
            await asyncio.sleep(0.01)
        raise SessionBusy(f"Another process holds session {session!r}. Try later, or `agentctl cancel {session}`.")

    def _try_lock(self, folder: Path, tombstone: Path) -> FileLease | None:
        created = disk.make_private(folder)
        descriptor = os.open(folder / JOURNAL, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Its last holder may have deleted the session between our open and our lock.
            if os.path.samestat(os.fstat(descriptor), os.stat(folder / JOURNAL)):
                return FileLease(folder, tombstone, os.dup(descriptor), created)
        except (BlockingIOError, FileNotFoundError):
            pass
        finally:
            os.close(descriptor)
        return None

    async def is_held(self, session: str) -> bool:
        try:
            with (self._folder(session) / JOURNAL).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    async def open(self, session: str) -> FileCursor:
        return FileCursor(self._existing(session) / JOURNAL)

    async def summaries(self) -> dict[str, Json | None]:
        sessions = self.root / "sessions"
        with store_errors("list", sessions):
            names = os.listdir(sessions) if sessions.exists() else []
        return {name: _read_summary(f"{sessions}/{name}/summary.json") for name in names if is_id(name)}

    async def order(self, session: str) -> bytes | None:
        path = self._folder(session) / ORDER
        with store_errors("read", path), suppress(FileNotFoundError):
            return path.read_bytes()
        return None

    async def post(self, session: str, letter: bytes) -> str:
        inbox, name = self._existing(session) / "inbox", f"{time.time_ns():020}-{os.urandom(4).hex()}"
        if len(await self.letters(session)) >= MAX_LETTERS:
            raise InboxFull(session)
        with store_errors("write in", inbox):
            disk.put_file(inbox / name, letter, durably=True)
        return name

    async def letters(self, session: str) -> list[tuple[str, bytes]]:
        inbox, found = self._folder(session) / "inbox", []
        with store_errors("read", inbox):
            for name in sorted(filter(is_id, os.listdir(inbox))) if inbox.exists() else ():
                with suppress(FileNotFoundError):  # the runner has just taken it
                    found.append((name, (inbox / name).read_bytes()))
        return found

    async def discard(self, session: str, letter: str) -> None:
        path = self._folder(session) / "inbox" / check_id(letter)
        with store_errors("remove", path):
            path.unlink(missing_ok=True)

    async def put_blob(self, session: str, data: bytes) -> str:
        digest = sha256(data).hexdigest()
        path = self._folder(session) / "blobs" / digest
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

    async def sweep(self) -> None:
        pass

    async def close(self) -> None:
        pass


def _read_summary(path: str) -> Json | None:
    try:
        with open(path, "rb", buffering=0) as file:
            summary = loads(file.read(BLOCK_BYTES // 16))
    except (OSError, ValueError):
        return None
    return summary if isinstance(summary, dict) else None

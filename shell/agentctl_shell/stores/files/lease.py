"""The one writer of a session's journal, which holds a lock on that file."""

import asyncio
import fcntl
import io
import itertools
import os
import threading
from contextlib import suppress
from pathlib import Path

from agentctl_core.util.json import Json, dumps
from agentctl_shell import disk
from agentctl_shell.errors import StoreError
from agentctl_shell.stores import scratch
from agentctl_shell.stores.base import store_error, store_errors
from agentctl_shell.stores.files.folder import (
    JOURNAL,
    ORDER,
    SUMMARY,
    delete,
    letter_names,
    locked,
    open_private,
)


class SharedFolder:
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
    def __init__(self, folder: str, tombstone: str, descriptor: int, created: list[str], parent: SharedFolder) -> None:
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
            with open(part, "wb", io.DEFAULT_BUFFER_SIZE, opener=open_private) as file:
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
            with locked(self._folder, fcntl.LOCK_EX):
                if len(letter_names(self._folder)) > letters:
                    return False
                disk.put_file(self._tombstone, b"", durably=True)
            delete(self._folder)
        return True

    async def release(self) -> None:
        try:
            if self._holds_nothing() and self._is_in_place():
                delete(self._folder)
        except OSError:
            pass  # It holds nothing, and whoever takes it next deletes it.
        finally:
            self._file.close()

"""Sessions that last as long as the process: `--ephemeral`."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from agentctl_core.util.json import Json
from agentctl_core.util.text import derive
from agentctl_shell import disk
from agentctl_shell.errors import RemovedSession, SessionBusy, StoreError, UnknownSession
from agentctl_shell.ports import StoreCheck
from agentctl_shell.stores.base import LEASE_S, MAX_LETTERS, InboxFull, check_id

MAX_SESSIONS = 256  # Beyond these, the one that has rested longest is forgotten.


class MemorySession:
    def __init__(self) -> None:
        self.lines: list[bytes] = []
        self.tail = b""
        self.summary: Json | None = None
        self.order: bytes | None = None
        self.letters: dict[str, bytes] = {}
        self.blobs: dict[str, bytes] = {}
        self.held = False


class MemoryCursor:
    def __init__(self, kept: MemorySession) -> None:
        self._kept, self._count = kept, 0
        self.tail = b""

    async def read(self) -> Sequence[bytes]:
        lines, self._count, self.tail = self._kept.lines[self._count :], len(self._kept.lines), self._kept.tail
        return lines


class MemoryLease:
    def __init__(self, store: "MemoryStore", session: str) -> None:
        self._store, self._session, self._kept = store, session, store.sessions[session]
        self.place = os.urandom(8).hex()
        self.scratch = store.session_folder(session)

    async def append(self, lines: bytes) -> None:
        *whole, self._kept.tail = (self._kept.tail + lines).split(b"\n")
        self._kept.lines += whole

    async def sync(self, *, before_change: bool = False) -> None:
        pass

    async def install(self, lines: bytes) -> None:
        await self.append(lines)

    async def set_aside(self, tail: bytes) -> None:
        self._kept.tail = b""

    async def describe(self, summary: Json) -> None:
        self._kept.summary = summary

    async def keep_order(self, order: bytes) -> None:
        self._kept.order = order

    async def remove(self, *, letters: int = 0) -> bool:
        if len(self._kept.letters) > letters:
            return False
        self._store.removed.add(self._session)
        del self._store.sessions[self._session]
        return True

    async def release(self) -> None:
        self._kept.held = False
        sessions = self._store.sessions
        if sessions.pop(self._session, None) and (self._kept.lines or self._kept.tail or self._kept.order):
            sessions[self._session] = self._kept  # It is now the last in the order of use.
        for session in [name for name, kept in sessions.items() if not kept.held][:-MAX_SESSIONS]:
            del sessions[session]
        with suppress(OSError):
            disk.remove_tree(self.scratch)


class MemoryStore:
    durable = False
    location = "memory"
    folder: Path | None = None
    index_folder: Path | None = None
    own_folders: tuple[Path, ...] = ()
    lease_s = LEASE_S

    def __init__(self) -> None:
        self.sessions: dict[str, MemorySession] = {}
        self.removed: set[str] = set()
        self._notes: dict[str, dict[str, bytes]] = {}
        self._secret = os.urandom(16).hex()

    def session_folder(self, session: str) -> Path:
        """It lasts only as long as a lease."""
        return Path(tempfile.gettempdir(), f"agentctl-{derive(self._secret, session)}")

    def _existing(self, session: str) -> MemorySession:
        if check_id(session) in self.removed:
            raise RemovedSession(session)
        if session not in self.sessions:
            raise UnknownSession(session)
        return self.sessions[session]

    async def acquire(self, session: str, *, create: bool = False) -> MemoryLease:
        if create and check_id(session) not in self.removed:
            self.sessions.setdefault(session, MemorySession())
        if (kept := self._existing(session)).held:
            raise SessionBusy(f"Session {session!r} is running already. Wait for it, or cancel it.")
        kept.held = True
        return MemoryLease(self, session)

    async def is_held(self, session: str) -> bool:
        return session in self.sessions and self.sessions[session].held

    async def open(self, session: str) -> MemoryCursor:
        return MemoryCursor(self._existing(session))

    async def summaries(self) -> dict[str, Json | None]:
        return {session: kept.summary for session, kept in self.sessions.items()}

    async def order(self, session: str) -> bytes | None:
        return self.sessions[session].order if session in self.sessions else None

    async def post(self, session: str, letter: bytes) -> str:
        letters, name = self._existing(session).letters, os.urandom(8).hex()
        if len(letters) >= MAX_LETTERS:
            raise InboxFull(session)
        letters[name] = letter
        return name

    async def letters(self, session: str) -> list[tuple[str, bytes]]:
        return list(self.sessions[session].letters.items()) if session in self.sessions else []

    async def discard(self, session: str, letter: str) -> None:
        self._existing(session).letters.pop(letter, None)

    async def put_blob(self, session: str, data: bytes) -> str:
        digest = sha256(data).hexdigest()
        self._existing(session).blobs[digest] = data
        return digest

    async def get_blob(self, session: str, digest: str) -> bytes:
        if (data := self._existing(session).blobs.get(digest)) is None:
            raise StoreError(f"Session {session!r} has no blob {digest}.")
        return data

    async def notes(self, scope: str) -> dict[str, bytes]:
        return dict(self._notes.get(scope, {}))

    async def put_note(self, scope: str, name: str, note: bytes) -> None:
        self._notes.setdefault(check_id(scope), {})[check_id(name)] = note

    async def drop_note(self, scope: str, name: str) -> None:
        self._notes.get(scope, {}).pop(name, None)

    async def sweep(self) -> None:
        pass

    async def checks(self) -> list[StoreCheck]:
        return []

    async def close(self) -> None:
        pass

"""What a store must do. It keeps lines and letters as bytes, and knows nothing of their meaning."""

import errno
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from agentctl_core.util.json import Json
from agentctl_shell.errors import StoreError, UsageError

MAX_ID_LENGTH = 128
MAX_LETTERS = 200  # waiting for one session


class UnknownSession(UsageError):
    def __init__(self, session: str) -> None:
        super().__init__(f"There is no session {session!r}. `agentctl sessions` lists them.")


class RemovedSession(UsageError):
    def __init__(self, session: str) -> None:
        super().__init__(f"Session {session!r} expired or was removed by `agentctl gc`. Its id can't be used again.")


class InboxFull(UsageError):
    def __init__(self, session: str) -> None:
        super().__init__(f"{MAX_LETTERS} messages already wait for session {session!r}. Resume it first.")


@contextmanager
def store_errors(doing: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space" if is_full else "Check that path and its permissions"
        raise StoreError(f"Can't {doing} {path}: {error.strerror or error}. {remedy}, then try again.") from None


def is_id(session: str) -> bool:
    return len(session) <= MAX_ID_LENGTH and re.fullmatch("[A-Za-z0-9][A-Za-z0-9._-]*", session) is not None


def check_id(session: str) -> str:
    if not is_id(session):
        raise UsageError(
            f"{session[:MAX_ID_LENGTH]!r} is not a session id. Use up to {MAX_ID_LENGTH} letters, digits, '.', '_' "
            "and '-', beginning with a letter or digit."
        )
    return session


class Cursor(Protocol):
    """A viewer's place in a journal. It neither locks nor repairs."""

    tail: bytes  # an unfinished last line, known once `read` has returned nothing

    async def read(self) -> Sequence[bytes]:
        """Some more whole lines, without their line ends; none at the present end."""


class Lease(Protocol):
    """The right to write one session. Its methods raise StoreError."""

    scratch: Path  # on this host, for the marks and output of calls; created by whoever needs it
    place: str  # the same as an earlier lease's only if `scratch` still holds all that was put there under it

    async def append(self, lines: bytes) -> None:
        """Once this returns, the lines survive the death of this process."""

    async def sync(self) -> None:
        """Once this returns, they survive a power loss."""

    async def set_aside(self, tail: bytes) -> None:
        """Take a torn last line off the journal, and keep it."""

    async def describe(self, summary: Json) -> None:
        """Replace the session's entry in `Store.summaries`, which is only a cache of the journal."""

    async def keep_order(self, order: bytes) -> None:
        """Replace, durably, what workers are to do with the session. From now on it exists, even with no journal."""

    async def remove(self) -> None:
        """Delete the session, and remember that its id was used."""

    async def release(self) -> None:
        """A session to which nothing was ever appended, and that has no order, ceases to exist."""


class Store(Protocol):
    """Its methods raise StoreError, and UnknownSession or RemovedSession where a session must exist."""

    durable: bool

    async def acquire(self, session: str, *, create: bool = False) -> Lease:
        """Raises SessionBusy rather than wait."""

    async def is_held(self, session: str) -> bool: ...

    async def open(self, session: str) -> Cursor: ...

    async def summaries(self) -> dict[str, Json | None]:
        """Every session, with the last summary that it was given."""

    async def order(self, session: str) -> bytes | None:
        """What `Lease.keep_order` last kept."""

    async def post(self, session: str, letter: bytes) -> str:
        """Leave a letter, durably, for whoever runs the session now or next. Returns its id."""

    async def letters(self, session: str) -> list[tuple[str, bytes]]:
        """The waiting letters and their ids, oldest first."""

    async def discard(self, session: str, letter: str) -> None: ...

    async def put_blob(self, session: str, data: bytes) -> str:
        """Keep large content, durably, for as long as the session. Returns its SHA-256 in hex."""

    async def get_blob(self, session: str, digest: str) -> bytes: ...

    async def sweep(self) -> None:
        """Delete what sessions that expired, or that another host removed, have left behind."""

    async def close(self) -> None: ...

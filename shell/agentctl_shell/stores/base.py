"""What all stores share: the form of an id, the bound on letters, and the words for a failure of the disk."""

import errno
import re
from pathlib import Path

from agentctl_shell.errors import Hint, StoreError, UsageError

MAX_ID_LENGTH = 128
MAX_LETTERS = 200  # waiting for one session
LEASE_S = 15.0

_ID = re.compile("[A-Za-z0-9][A-Za-z0-9._-]*")


class InboxFull(UsageError):
    def __init__(self, session: str) -> None:
        message = f"{MAX_LETTERS} messages already wait for session {session!r}."
        super().__init__(message, Hint("To deliver them", "resume", session))


class store_errors:
    """Turns an OSError into a StoreError. Every line of a journal passes here, and a generator would cost far more."""

    def __init__(self, doing: str, path: Path | str) -> None:
        self._doing, self._path = doing, path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError):
            raise store_error(self._doing, self._path, error) from None


def store_error(doing: str, path: Path | str, error: OSError) -> StoreError:
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    remedy = "Free some space" if is_full else "Check that path and its permissions"
    return StoreError(f"Can't {doing} {path}: {error.strerror or error}. {remedy}, then try again.")


def is_id(session: str) -> bool:
    return len(session) <= MAX_ID_LENGTH and _ID.fullmatch(session) is not None


def check_id(session: str) -> str:
    if not is_id(session):
        cut = f", with {len(session):,} characters," if len(session) > MAX_ID_LENGTH else ""
        raise UsageError(
            f"{session[:MAX_ID_LENGTH]!r}{cut} is not a session id. Use up to {MAX_ID_LENGTH} letters, digits, "
            "'.', '_' and '-', beginning with a letter or digit."
        )
    return session

"""What a session's folder holds, and what both the store and a lease do with it."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agentctl_shell import disk
from agentctl_shell.stores.base import is_id

JOURNAL = "journal.jsonl"
ORDER = "order.json"
SUMMARY = "summary.json"
INBOX = "inbox"

DOOMED = re.compile(r"\.[0-9a-f]{16}")  # the name of a session's folder while it is being deleted


def open_private(path: str, flags: int) -> int:
    return os.open(path, flags, disk.PRIVATE)


def names_in(folder: Path | str) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []


def letter_names(folder: str) -> list[str]:
    return sorted(filter(is_id, names_in(f"{folder}/{INBOX}")))


@contextmanager
def locked(folder: str, kind: int) -> Iterator[None]:
    """A lock on the session's inbox, which is held only for the length of one write."""
    descriptor = open_private(f"{folder}/inbox.lock", os.O_RDWR | os.O_CREAT)
    try:
        fcntl.flock(descriptor, kind)
        yield
    finally:
        os.close(descriptor)


def delete(folder: str) -> None:
    """It is renamed first, so that nobody meets half a session. A name that goes missing was taken by another `gc`."""
    doomed = f"{os.path.dirname(folder)}/.{os.urandom(8).hex()}"
    with suppress(FileNotFoundError):
        os.rename(folder, doomed)
        disk.remove_tree(doomed)

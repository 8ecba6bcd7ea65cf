"""Stored replies, by request. The cache is a convenience: a fault in it is a miss, never a failure."""

import contextlib
import hashlib
import os
import re
from pathlib import Path

from agentctl_shell import disk

MAX_REPLY_BYTES = 16 * 1024 * 1024
MAX_CACHE_BYTES = 256 * 1024 * 1024
MAX_REPLIES = 10_000


class ReplyCache:
    """Each file is the SHA-256 of a reply's body, and then that body."""

    def __init__(self, folder: Path, url: str, request: bytes) -> None:
        self._path = folder / hashlib.sha256(url.encode() + b"\n" + request).hexdigest()

    def load(self) -> bytes | None:
        try:
            with self._path.open("rb") as file:
                digest, body = file.read(32), file.read(MAX_REPLY_BYTES)
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(self._path)
        return body if hashlib.sha256(body).digest() == digest else None

    def store(self, body: bytes) -> None:
        folder = self._path.parent
        with contextlib.suppress(OSError):
            disk.put_file(self._path, hashlib.sha256(body).digest() + body, durably=False)
            _evict(folder)


def _evict(folder: Path) -> None:
    """Removes the replies that were used longest ago."""
    ours = (entry for entry in os.scandir(folder) if re.search(r"[0-9a-f]{64}|^draft-|\.part$", entry.name))
    size = 0
    for count, entry in enumerate(sorted(ours, key=lambda entry: entry.stat().st_mtime_ns, reverse=True), 1):
        size += entry.stat().st_size
        if size > MAX_CACHE_BYTES or count > MAX_REPLIES:
            os.unlink(entry)

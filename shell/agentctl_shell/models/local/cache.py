"""The folder of downloads, which several runs may fill at once."""

import asyncio
import fcntl
import hashlib
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from agentctl_shell.paths import cache_dir

LOCK_POLL_SECONDS = 0.1


def root(env: Mapping[str, str]) -> Path:
    return cache_dir(env).absolute() / "local"


@asynccontextmanager
async def locked(name: str, env: Mapping[str, str], notify: Callable[[str], None]) -> AsyncIterator[None]:
    """Be the only run that fetches `name`. The kernel frees the lock of a killed run."""
    locks = root(env) / "locks"
    locks.mkdir(parents=True, exist_ok=True)
    with open(locks / hashlib.sha256(name.encode()).hexdigest()[:32], "w") as lock:
        if not _take(lock.fileno()):
            notify(f"Waiting for another run that is fetching {name}")
            while not _take(lock.fileno()):  # polled, since a blocking wait could not be cancelled
                await asyncio.sleep(LOCK_POLL_SECONDS)
        yield


def _take(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def publish(finished: Path, target: Path) -> None:
    """Give a file its final name only once it is on disk, so that the name proves it whole."""
    await asyncio.to_thread(_sync, finished)
    finished.replace(target)


def _sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())

"""The folder of downloads, which several runs may fill at once."""

import asyncio
import hashlib
import re
import shutil
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from attrs import frozen

from agentctl_shell import disk
from agentctl_shell.errors import UsageError, import_extra
from agentctl_shell.http.proxy import is_loopback
from agentctl_shell.models.local import processes
from agentctl_shell.models.providers import checked_url
from agentctl_shell.paths import cache_dir

# A mirror may fetch a whole file before it answers.
_HUB_SETTINGS = {"HF_HUB_DOWNLOAD_TIMEOUT": "300", "HF_HUB_ETAG_TIMEOUT": "300", "HF_HUB_DISABLE_TELEMETRY": "1"}


@frozen
class HubFile:
    repo: str
    name: str
    revision: str = "main"
    sha256: str = ""

    def __str__(self) -> str:
        return f"{self.repo}:{self.name}"


def root(env: Mapping[str, str]) -> Path:
    return cache_dir(env).absolute() / "local"


@asynccontextmanager
async def locked(name: str, env: Mapping[str, str], notify: Callable[[str], None]) -> AsyncIterator[None]:
    """Be the only run that fetches `name`. The kernel frees the lock of a killed run."""
    import_extra("filelock", "local")
    import filelock

    path = root(env) / "locks" / hashlib.sha256(name.encode()).hexdigest()[:32]
    lock = filelock.AsyncFileLock(path, run_in_executor=False)
    try:
        await lock.acquire(blocking=False)
    except filelock.Timeout:
        notify(f"Waiting for another run that is fetching {name}")
        await lock.acquire()
    try:
        yield
    finally:
        await lock.release()


async def download(file: HubFile, target: Path, env: Mapping[str, str], notify: Callable[[str], None]) -> None:
    """Make `target` exist. The caller holds the lock."""
    if target.exists():
        return
    import_extra("huggingface_hub", "local")
    env, folder = _hub_environment(env), target.with_name(f"{target.name}.part")
    notify(f"Downloading {file}")
    shutil.rmtree(folder, ignore_errors=True)  # A killed run may have left it.
    try:
        arguments = [file.repo, file.name, file.revision, file.sha256, str(folder)]
        await processes.work("download", arguments, env, notify, f"Could not download {file}.")
        await publish(folder / file.name, target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _hub_environment(env: Mapping[str, str]) -> dict[str, str]:
    if not re.fullmatch(r"[!-~]*", env.get("HF_TOKEN", "").strip()):
        raise UsageError("HF_TOKEN has characters that no token has. Copy it again, or unset it.")
    mirror = env.get("HF_ENDPOINT")
    host = checked_url(mirror, "HF_ENDPOINT").hostname or "" if mirror else ""
    direct = {"no_proxy": f"{host},{env.get('no_proxy', env.get('NO_PROXY', ''))}"} if is_loopback(host) else {}
    return {**_HUB_SETTINGS, **env, **direct}


async def publish(finished: Path, target: Path) -> None:
    """Give a file its final name only once it is on disk, so that the name proves it whole."""
    await asyncio.to_thread(disk.sync, finished)
    finished.replace(target)

"""Which store a `--store` names. A new kind of store is one more row here."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from agentctl_shell.errors import UsageError, import_extra
from agentctl_shell.paths import state_dir
from agentctl_shell.ports import Store
from agentctl_shell.stores.files.store import FileStore


def _files(url: str, env: Mapping[str, str]) -> Store:
    return _in_folder(Path(os.path.expanduser(url.removeprefix("file://"))).absolute(), "--store")


def _redis(url: str, env: Mapping[str, str]) -> Store:
    import_extra("redis", "redis")
    from agentctl_shell.stores.redis.store import RedisStore

    return RedisStore(url, env)


SCHEMES: dict[str, Callable[[str, Mapping[str, str]], Store]] = {"file": _files, "redis": _redis, "rediss": _redis}


def open_store(url: str | None, env: Mapping[str, str]) -> Store:
    """By default, the state folder. A plain path is a folder too."""
    if not url:
        return _in_folder(state_dir(env), "AGENTCTL_HOME")
    scheme = url.partition("://")[0] if "://" in url else "file"
    if scheme not in SCHEMES:
        known = ", ".join(f"{each}://" for each in SCHEMES)
        raise UsageError(f"--store does not know {scheme}://. Give a folder, or a URL: {known}.")
    return SCHEMES[scheme](url, env)


def _in_folder(folder: Path, option: str) -> FileStore:
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise UsageError(f"{folder} is not a folder, so it can't hold sessions. Name another with {option}.")
    return FileStore(folder)

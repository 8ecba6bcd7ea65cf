"""Find llama-server, or install it into the cache."""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from agentctl_shell.errors import import_extra
from agentctl_shell.models.local import cache, processes


def check_obtainable(env: Mapping[str, str]) -> None:
    """Fail before a long download rather than after it."""
    if not _find(env):
        import_extra("rattler", "local")


async def obtain(env: Mapping[str, str], notify: Callable[[str], None]) -> str:
    if found := _find(env):
        return found
    async with cache.locked("llama.cpp", env, notify):
        return _find(env) or await _install(env, notify)


def _prefix(env: Mapping[str, str]) -> Path:
    return cache.root(env) / "llama.cpp"


def _find(env: Mapping[str, str]) -> str | None:
    # Conda packages have their prefix written into them, so a mark, not a rename, says that they are all there.
    installed = str(_prefix(env) / "bin") if (_prefix(env) / "complete").exists() else ""
    return shutil.which("llama-server", path=env.get("PATH", "")) or shutil.which("llama-server", path=installed)


async def _install(env: Mapping[str, str], notify: Callable[[str], None]) -> str:
    prefix, downloads = _prefix(env), cache.root(env) / "packages"
    notify(f"Installing llama.cpp from conda-forge, once, in {prefix}")
    shutil.rmtree(prefix, ignore_errors=True)
    failure = "Could not install llama.cpp. Check the network and run again, or put llama-server on the PATH."
    await processes.work("install", [str(prefix), str(downloads)], env, notify, failure)
    (prefix / "complete").touch()
    shutil.rmtree(downloads, ignore_errors=True)
    return str(prefix / "bin" / "llama-server")

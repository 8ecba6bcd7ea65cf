"""Reading a session's artifacts, and saving them as files.

The model chooses the names, and nobody is asked. So a file is replaced only if agentctl saved it and nobody has changed
it since. The proof is a receipt: an empty file in a hidden folder beside it, named by a digest of its name and content.
"""

import hashlib
import itertools
import os
import re
import unicodedata
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from agentctl_core.state import artifacts
from agentctl_core.util.json import Json
from agentctl_core.util.text import derive
from agentctl_shell import disk
from agentctl_shell.ports import Store
from agentctl_shell.runtime.journal import load
from agentctl_shell.sessions.events import stored_events
from agentctl_shell.stores.base import store_errors
from agentctl_shell.tools.artifacts.parts import part_content

MAX_FILE_NAME_BYTES = 200
MAX_SUFFIX_BYTES = 16
RECEIPTS = ".agentctl-saved"
BLOCK_BYTES = 2**22


async def updates(store: Store, session: str) -> list[Json]:
    return [event async for event in stored_events(store, session) if event["type"] == "artifact_updated"]


async def content(store: Store, session: str, artifact: Json) -> AsyncIterator[bytes]:
    """The parts in order, each data part as one line of JSON."""
    is_at_line_start = True
    for part in artifact["parts"]:
        data = await part_content(store, session, part)
        if part["kind"] == "data":
            data = (b"" if is_at_line_start else b"\n") + data + b"\n"
        is_at_line_start = data.endswith(b"\n") if data else is_at_line_start
        yield data


def file_name(name: str) -> str:
    """The model chose the name, so it becomes one plain, visible file name that no command takes for an option."""
    plain = re.sub("/+", "_", "".join(char if _is_plain(char) else "/" for char in name)).lstrip(". _-").rstrip(". ")
    stem, suffix = os.path.splitext(plain.encode())
    if len(suffix) > MAX_SUFFIX_BYTES:
        stem, suffix = stem + suffix, b""
    return (stem[: MAX_FILE_NAME_BYTES - len(suffix)] + suffix).decode(errors="ignore") or "artifact"


def _is_plain(char: str) -> bool:
    return char in "._+- " or unicodedata.category(char)[0] in "LMN"  # many scripts write their vowels as marks


async def _config_files(store: Store, session: str) -> set[str]:
    options = (await load(store, session)).state.settings.options or {}
    return {path.casefold() for path in (*options.get("files", ()), *options.get("tools_from", ()))}


async def save(
    store: Store, session: str, chosen: list[Json], folder: Path, notify: Callable[[str], None] | None = None
) -> list[Path]:
    """Safe to repeat, also after a kill. `notify` hears of each artifact that gave way to somebody's file."""
    saved: dict[str, Path] = {}
    config_files = await _config_files(store, session)

    def is_spoken_for(name: str) -> bool:
        return name.casefold() in saved or os.path.join(os.path.realpath(folder), name).casefold() in config_files

    for artifact in chosen:
        wanted = folder / file_name(artifact["name"])
        with store_errors("write", wanted), SpooledTemporaryFile(BLOCK_BYTES, dir=str(folder)) as whole:
            (folder / RECEIPTS).mkdir(parents=True, exist_ok=True)
            digest = hashlib.sha256()
            async for data in content(store, session, artifact):
                whole.write(data)
                digest.update(data)
            names = itertools.filterfalse(is_spoken_for, _names(wanted.name, artifact["artifact_id"]))
            path = next(folder / name for name in names if _put(folder / name, whole, digest.hexdigest()))
        saved[path.name.casefold()] = path
        if notify and path != wanted:
            notify(f"{wanted} is taken, and was left as it is. The artifact was saved as {path}.")
    return list(saved.values())


async def save_all(store: Store, session: str, folder: Path, notify: Callable[[str], None] | None = None) -> list[Path]:
    return await save(store, session, list(artifacts.fold(await updates(store, session)).values()), folder, notify)


def _names(name: str, artifact_id: str) -> Iterator[str]:
    yield from (name, f"{artifact_id}-{name}")
    yield from (f"{artifact_id}-{number}-{name}" for number in itertools.count(2))


def _put(path: Path, whole: IO[bytes], digest: str) -> bool:
    """False if the name is somebody else's. The new receipt comes first, so the file never lacks one."""
    present = _digest(path)
    if present == digest:
        return True
    if os.path.lexists(path) and not (present and _receipt(path, present).exists()):
        return False
    _receipt(path, digest).touch()
    disk.sync(path.parent / RECEIPTS)
    whole.seek(0)
    disk.replace(path, iter(partial(whole.read, BLOCK_BYTES), b""), mode=None)
    disk.sync(path.parent)
    if present:
        _receipt(path, present).unlink(missing_ok=True)
    return True


def _digest(path: Path) -> str | None:
    if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK):
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _receipt(path: Path, digest: str) -> Path:
    return path.parent / RECEIPTS / derive(path.name, digest)

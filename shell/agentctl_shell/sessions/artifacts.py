"""Reading a session's artifacts, and saving them as files."""

import os
import re
import unicodedata
from collections.abc import AsyncIterator
from pathlib import Path

from agentctl_core.state import artifacts
from agentctl_core.util.json import Json
from agentctl_shell.runtime.journal import load
from agentctl_shell.sessions.events import stored_events
from agentctl_shell.stores.base import Store, store_errors
from agentctl_shell.tools.artifacts.parts import part_content

MAX_FILE_NAME_BYTES = 200
MAX_SUFFIX_BYTES = 16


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


async def save(store: Store, session: str, chosen: list[Json], folder: Path) -> list[Path]:
    saved: dict[str, Path] = {}
    config_files = await _config_files(store, session)

    def is_taken(name: str) -> bool:
        path = os.path.join(os.path.realpath(folder), name)
        return name.casefold() in saved or path.casefold() in config_files or os.path.isdir(path)

    for artifact in chosen:
        name = file_name(artifact["name"])
        while is_taken(name):
            name = f"{artifact['artifact_id']}-{name}"
        saved[name.casefold()] = path = folder / name
        temporary = folder / f".{os.urandom(8).hex()}"
        with store_errors("write", path):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                with temporary.open("xb") as file:
                    async for data in content(store, session, artifact):
                        file.write(data)
                os.replace(temporary, path)  # replaces a link that is there, and never follows it
            finally:
                temporary.unlink(missing_ok=True)
    return list(saved.values())


async def save_all(store: Store, session: str, folder: Path) -> list[Path]:
    return await save(store, session, list(artifacts.fold(await updates(store, session)).values()), folder)

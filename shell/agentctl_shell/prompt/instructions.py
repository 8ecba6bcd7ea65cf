"""The AGENTS.md files, from the repository's root down to the workspace."""

import os
from collections.abc import Callable
from pathlib import Path

from agentctl_shell.config import files
from agentctl_shell.config.validators import printable

MAX_BYTES = 64 * 1024  # of each file
MAX_FILES = 16


def instructions(workspace: Path, notify: Callable[[str], None]) -> str:
    folders = files.repository_folders(workspace)
    found = [folder / "AGENTS.md" for folder in folders if os.path.isfile(folder / "AGENTS.md")]
    if len(found) > MAX_FILES:
        notify(f"Only the nearest {MAX_FILES} AGENTS.md files are used.")
    texts = {os.path.relpath(file, workspace): _read(file, folders[0], notify) for file in found[-MAX_FILES:]}
    return "\n\n".join(f"Instructions from {name}:\n{text}" for name, text in texts.items() if text)


def _read(file: Path, root: Path, notify: Callable[[str], None]) -> str:
    if not files.is_content_of(root, file):
        notify(f"Skipped {printable(file)}: it links to a file outside the project.")
        return ""
    try:
        text, whole = files.read_prose(file, MAX_BYTES)
    except OSError as error:
        notify(f"Skipped {printable(file)}: {error.strerror}.")
        return ""
    if not whole:
        notify(f"Only the first {MAX_BYTES >> 10} KiB of {printable(file)} are used.")
    return text.strip()

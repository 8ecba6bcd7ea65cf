"""The system prompt. Short, so that a small model copes, and free of dates, so that providers can cache it."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from agentctl_core.settings import SUBMIT_PLAN
from agentctl_core.util.json import Json, dumps, well_formed
from agentctl_shell.config import files
from agentctl_shell.config.validators import printable
from agentctl_shell.prompt.skills import find_skills

DEFAULT = "You are a helpful assistant. Use the tools when they help. Answer briefly."
PLAN = f"Only read at first. Then call {SUBMIT_PLAN} with your plan, and change nothing until it is approved."
SKILLS = "Skills. When one fits the task, read its file first:"
SCHEMA = "Your final answer must be only JSON that fits this schema:"

MAX_INSTRUCTION_BYTES = 64 * 1024  # of each AGENTS.md
MAX_INSTRUCTION_FILES = 16


class Prompts:
    """Writes the prompts of one workspace, reading its files at most once."""

    def __init__(self, workspace: Path, notify: Callable[[str], None]) -> None:
        self._workspace, self._notify = workspace, notify

    def system(self, own: str | None, *, can_read: bool, plan: bool = False, schema: Json | None = None) -> str:
        parts = [
            DEFAULT if own is None else own.strip(),
            PLAN if plan else "",
            *self._instructions,
            self._skills if can_read else "",
            "" if schema is None else f"{SCHEMA}\n{dumps(schema).decode()}",
        ]
        return well_formed("\n\n".join(filter(None, parts)))

    @cached_property
    def _instructions(self) -> list[str]:
        folders = files.repository_folders(self._workspace)
        found = [folder / "AGENTS.md" for folder in folders if os.path.isfile(folder / "AGENTS.md")]
        if len(found) > MAX_INSTRUCTION_FILES:
            self._notify(f"Only the nearest {MAX_INSTRUCTION_FILES} AGENTS.md files are used.")
        texts = {file: self._read(file, folders[0]) for file in found[-MAX_INSTRUCTION_FILES:]}
        return [f"Instructions from {self._relative(file)}:\n{text}" for file, text in texts.items() if text]

    def _read(self, file: Path, root: Path) -> str:
        if not files.is_content_of(root, file):
            self._notify(f"Skipped {printable(file)}: it links to a file outside the project.")
            return ""
        try:
            text, whole = files.read_prose(file, MAX_INSTRUCTION_BYTES)
        except OSError as error:
            self._notify(f"Skipped {printable(file)}: {error.strerror}.")
            return ""
        if not whole:
            self._notify(f"Only the first {MAX_INSTRUCTION_BYTES >> 10} KiB of {printable(file)} are used.")
        return text.strip()

    @cached_property
    def _skills(self) -> str:
        skills = find_skills(self._workspace, self._notify)
        lines = [f"- {skill.name} ({self._relative(skill.file)}): {skill.description}" for skill in skills]
        return "\n".join([SKILLS, *lines]) if lines else ""

    def _relative(self, file: Path) -> str:
        return os.path.relpath(file, self._workspace)

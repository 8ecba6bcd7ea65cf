"""Skills: `.agents/skills/NAME/SKILL.md`, listed in the system prompt and read when needed."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from attrs import frozen

from agentctl_shell.config import files
from agentctl_shell.config.options import Options
from agentctl_shell.config.validators import printable

MAX_SKILLS = 200
MAX_HEAD_BYTES = 16 * 1024
MAX_NAME = 64
MAX_DESCRIPTION = 1024


@frozen
class Skill:
    name: str
    description: str
    file: Path


def skill_folders(options: Options) -> tuple[Path, ...]:
    """Folders that `read` may open, even above the workspace."""
    return tuple(files.real(file.parent) for file in _skill_files(options.workspace).values())


def find_skills(workspace: Path, notify: Callable[[str], None]) -> list[Skill]:
    found = _skill_files(workspace)
    if len(found) > MAX_SKILLS:
        notify(f"Only the first {MAX_SKILLS} of {len(found)} skills are listed for the model.")
    skills = []
    for folder_name, file in sorted(found.items())[:MAX_SKILLS]:
        try:
            name, description = describe(files.read_prose(file, MAX_HEAD_BYTES)[0])
        except OSError as error:
            notify(f"Skipped {printable(file)}: {error.strerror}.")
        else:
            skills.append(Skill((name or printable(folder_name))[:MAX_NAME], description[:MAX_DESCRIPTION], file))
    return skills


def _skill_files(workspace: Path) -> dict[str, Path]:
    """By folder name. One nearer to the workspace replaces one above it."""
    folders = files.repository_folders(workspace)
    return {
        file.parent.name: file
        for folder in folders
        for file in _candidates(folder / ".agents" / "skills")
        if files.is_content_of(folders[0], file) and files.is_content_of(folders[0], file.parent)
    }


def _candidates(folder: Path) -> Iterator[Path]:
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return
    for name in names:
        spellings = (folder / name / spelling for spelling in ("SKILL.md", "skill.md"))
        if file := next(filter(os.path.isfile, spellings), None):
            yield file


def describe(text: str) -> tuple[str, str]:
    """A skill's name and description. With no description, its first line of prose stands in."""
    head = re.match(r"(?s)\s*---+[ \t]*\n(.*?)(?:^(?:---+|\.\.\.)[ \t]*$|\Z)", text, re.MULTILINE)
    fields = _front_matter(head[1]) if head else {}
    lines = [line.strip() for line in text[head.end() if head else 0 :].split("\n") if line.strip()]
    first = next((line for line in lines if not line.startswith("#")), lines[0].lstrip("# ") if lines else "")
    return fields.get("name", ""), fields.get("description") or first


def _front_matter(block: str) -> dict[str, str]:
    """Top-level keys as one line of text each. Not a YAML parser, which would refuse `description: Use when: …`."""
    import textwrap

    entries: dict[str, list[str]] = {}
    lines: list[str] = []
    for line in textwrap.dedent(block).split("\n"):
        if entry := re.match(r"""["']?([\w-]+)["']?[ \t]*:(.*)""", line):
            lines = entries[entry[1].lower()] = [entry[2].strip()]
        elif not line.startswith("#"):
            lines.append(line.strip())
    return {key: " ".join(_scalar(lines).split()) for key, lines in entries.items()}


def _scalar(lines: list[str]) -> str:
    if re.fullmatch(r"[|>][+\-\d]*(\s+#.*)?", lines[0]):
        return " ".join(lines[1:])
    text = " ".join(lines).strip()
    if single := re.fullmatch(r"'((?:[^']|'')*)'(\s+#.*)?", text):
        return single[1].replace("''", "'")
    if double := re.fullmatch(r'"((?:[^"\\]|\\.)*)"(\s+#.*)?', text):
        return re.sub(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", _unescaped, double[1])
    return " ".join(re.sub(r"(^|\s)#\s.*", "", line) for line in lines)


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else " " if code in "nrt" else code

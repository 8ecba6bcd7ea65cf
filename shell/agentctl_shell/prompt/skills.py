"""Skills: `.agents/skills/NAME/SKILL.md` in the project or the user's home. The prompt only lists them."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from agentctl_shell.config import files
from agentctl_shell.config.options import Options
from agentctl_shell.config.validators import printable

HEADING = "Skills. When one fits the task, read its file first:"
MAX_SKILLS = 200
MAX_HEAD_BYTES = 16 * 1024
MAX_NAME = 64
MAX_DESCRIPTION = 1024


def skill_folders(options: Options) -> tuple[Path, ...]:
    """Folders that `read` may open, even outside the workspace."""
    return tuple(files.real(file.parent) for file in _skill_files(options).values())


def skill_list(options: Options, notify: Callable[[str], None]) -> str:
    found, root = _skill_files(options), files.repository_folders(options.workspace)[0]
    if len(found) > MAX_SKILLS:
        notify(f"Only the first {MAX_SKILLS} of {len(found)} skills are listed for the model.")
    lines = []
    for folder_name, file in sorted(found.items())[:MAX_SKILLS]:
        try:
            name, description = describe(files.read_prose(file, MAX_HEAD_BYTES)[0])
        except OSError as error:
            notify(f"Skipped {printable(file)}: {error.strerror}.")
        else:
            path = os.path.relpath(file, options.workspace) if file.is_relative_to(root) else file
            lines.append(f"- {(name or printable(folder_name))[:MAX_NAME]} ({path}): {description[:MAX_DESCRIPTION]}")
    return "\n".join([HEADING, *lines]) if lines else ""


def _skill_files(options: Options) -> dict[str, Path]:
    """By folder name. One nearer to the workspace replaces one above it, and any of the project's the user's own."""
    folders = files.repository_folders(options.workspace)
    of_project = [
        file
        for folder in folders
        for file in _candidates(folder)
        if files.is_content_of(folders[0], file) and files.is_content_of(folders[0], file.parent)
    ]
    return {file.parent.name: file for file in (*(_candidates(options.home) if options.home else ()), *of_project)}


def _candidates(base: Path) -> Iterator[Path]:
    folder = base / ".agents" / "skills"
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

"""The facts that a model can't find out, or would spend a turn on."""

import os
import re
import time
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Literal

from agentctl_core.permissions.rules import default_permission, is_hidden, unreadable_patterns
from agentctl_core.settings import ASK_USER, Rules, ToolSpec
from agentctl_core.util import globs
from agentctl_shell.config import files
from agentctl_shell.config.options import Options

Reviewer = Literal["present", "later", "nobody"]  # Who decides about a call that asks.

MAX_LISTED = 30  # rules, tools or files on one line
MAX_SCANNED = 1000  # entries of one folder
MAX_PATH = 80  # characters
_SANDBOXES = {"workspace": "write only in the workspace", "read-only": "not write in the workspace"}
_OTHER_CALLS = {"present": "asks the user", "later": "stops the run until a person approves it", "nobody": "is refused"}


def surroundings(options: Options, tools: Sequence[ToolSpec], reviewer: Reviewer, *, is_sub_agent: bool) -> str:
    names = {spec.name for spec in tools}
    lines = [f"Date: {time.strftime('%A, %Y-%m-%d')}"]
    if tools:
        system = os.uname().sysname.replace("Darwin", "macOS")
        lines.append(f"System: {system}" + (", with bash" if "bash" in names else ""))
        lines.append(f"Workspace: {options.workspace}")
        if branch := git_branch(options.workspace):
            lines.append(f"Git branch: {branch}")
        if options.sandbox != "off" and "bash" in names:
            network = "" if options.sandbox_network else ", and have no network"
            lines.append(f"Sandbox: commands may {_SANDBOXES[options.sandbox]}{network}. Temporary files go in $TMPDIR")
        lines += _permissions(options, tools, "nobody" if options.on_ask == "deny" else reviewer)
    if is_sub_agent:
        lines.append("Your reply goes to another agent, which can't answer questions")
    elif ASK_USER in names:
        lines.append(f"Only {ASK_USER} gets you an answer from the user")
    else:
        lines.append("The user is there" if reviewer == "present" else "Nobody is there to answer questions")
    if "read" in names and (listing := _file_list(options)):
        lines.append(f"Files, by the paths that tools take: {listing}")
    return "\n".join(["When this session began:", *(f"- {line}" for line in lines)])


def _permissions(options: Options, tools: Sequence[ToolSpec], reviewer: Reviewer) -> list[str]:
    def about_tools(rules: Sequence[str]) -> list[str]:
        return [rule for rule in rules if any(_binds(rule.partition("(")[0], spec) for spec in tools)]

    def is_free(spec: ToolSpec) -> bool:
        by_itself = default_permission(spec) == "allow"
        is_guarded = any(_binds(rule, spec) for rule in (*options.ask, *options.deny))
        return not is_guarded and (by_itself or any(_binds(rule, spec) for rule in options.allow))

    free = [spec.name for spec in tools if is_free(spec)]
    patterns = [rule for rule in about_tools(options.allow) if "(" in rule]
    denied, asking = about_tools(options.deny), about_tools(options.ask)
    if len(free) == len(tools) and not asking:
        lines = ["Your tools run without asking"]
    else:
        exceptions = f" (but not {_listed(asking)})" if asking else ""
        allowed = _listed([*free, *patterns]) or "nothing"
        lines = [f"Runs without asking: {allowed}{exceptions}. Any other call {_OTHER_CALLS[reviewer]}"]
    return [*lines, f"Always refused: {_listed(denied)}"] if denied else lines


def _binds(tool: str, spec: ToolSpec) -> bool:
    return globs.matches_text(tool.strip(), spec.name)


def _listed(words: Sequence[str]) -> str:
    return ", ".join([*words[:MAX_LISTED], "…"] if len(words) > MAX_LISTED else words)


def _file_list(options: Options) -> str:
    """The top of the workspace, and each folder whose content still fits. It leaves out what `read` may not open."""
    root, hidden = str(options.workspace), unreadable_patterns(Rules(ask=options.ask, deny=options.deny))

    def inside(folder: str) -> list[str]:
        try:
            with os.scandir(os.path.join(root, folder)) as entries:
                found = [each for each in islice(entries, MAX_SCANNED) if not each.name.startswith(".")]
                shown = [each for each in found if not is_hidden(hidden, each.path, root)]
                return sorted(folder + each.name + "/" * each.is_dir(follow_symlinks=False) for each in shown)
        except OSError:
            return []

    paths = inside("")
    waiting = [path for path in paths if path.endswith("/")]
    for folder in islice(waiting, MAX_LISTED):
        if len(paths) < MAX_LISTED and (content := inside(folder)) and len(paths) + len(content) <= MAX_LISTED:
            paths = [*(path for path in paths if path != folder), *content]
            waiting += [path for path in content if path.endswith("/")]
    return _listed([path for path in sorted(paths) if path.isprintable() and len(path) <= MAX_PATH])


def git_branch(workspace: Path) -> str | None:
    """It is read from the files, because starting git would slow every run and obey the repository's config."""
    if not (folder := files.git_entry(workspace)):
        return None
    if link := re.fullmatch(r"gitdir: (.+)\n?", _small_file(folder)):  # A linked work tree, or a submodule.
        folder = folder.parent / link[1]
    head = re.fullmatch(r"ref: refs/heads/([^.\s]\S*)\n?", _small_file(folder / "HEAD"))
    return head[1] if head else None


def _small_file(file: Path) -> str:
    try:
        return files.read_prose(file, 4096)[0] if os.path.isfile(file) else ""
    except OSError:
        return ""

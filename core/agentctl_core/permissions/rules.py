"""Permission rules: `TOOL` or `TOOL(PATTERN)`. Deny beats ask, and ask beats allow.

Doubt never widens: an allow pattern matches only what it surely names, and a deny or ask pattern all that it may mean.
"""

import posixpath
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Literal

from agentctl_core.permissions.patterns import binding, split
from agentctl_core.policy import Policy
from agentctl_core.settings import Rules, ToolSpec
from agentctl_core.util import globs
from agentctl_core.util.json import Json

Permission = Literal["allow", "ask", "deny"]

MAX_RULE_LENGTH = 10_000
EVERYWHERE = "/**"
_PATH_TOOLS = ("read", "write", "edit", "grep", "find")  # A rule is checked before any tool exists.
_NO_POLICY = Policy()


def problem(rule: str) -> str | None:
    """Why this is no valid rule, and the remedy."""
    if len(rule) > MAX_RULE_LENGTH:
        return f"The rule {rule[:40]!r}... is longer than {MAX_RULE_LENGTH:,} characters. Shorten it with `*`."
    tool, pattern = split(rule)
    if not re.fullmatch(r"[\w.:/*-]+", tool) or (pattern is not None and not rule.rstrip().endswith(")")):
        fault = "Write one TOOL or TOOL(PATTERN) for each rule, such as `edit` or `bash(git diff *)`."
    elif pattern == "":
        fault = f"Its pattern is empty: write `{tool}` to match every call."
    elif tool != tool.lower() and tool.lower() in (*_PATH_TOOLS, "bash"):
        fault = f"The tool is called `{tool.lower()}`."
    elif pattern and tool == "bash":
        from agentctl_core.permissions import command_rules

        fault = command_rules.problem(pattern)
    elif pattern and (tool in _PATH_TOOLS or "*" in tool):
        fault = _path_problem(pattern)
    else:
        fault = ""
    return f"{rule!r} is not a valid rule. {fault}" if fault else None


def permission_for(
    rules: Rules, spec: ToolSpec, input: Json, path: str | None, workspace: str, policy: Policy = _NO_POLICY
) -> Permission | None:
    """What the rules say of a call, or None if none matches. For a command, `path` is where its leading `cd` goes."""
    deny, ask, allow = (binding(each, spec.name, spec.searches) for each in (rules.deny, rules.ask, rules.allow))
    if None in deny:
        return "deny"
    denying, asking, allowing = ([pattern for pattern in each if pattern is not None] for each in (deny, ask, allow))
    subject, found = _subject(spec, input, path), None
    if subject is not None and spec.subject == "command" and (denying or asking or allowing):
        from agentctl_core.permissions import command_rules

        is_inside = _is_inside(path, workspace, policy)
        found = command_rules.permission_for(denying, asking, allowing, subject, is_inside, policy)
    elif denying or asking or allowing:
        found = _by_patterns(denying, asking, allowing, spec, subject, workspace)
    if found != "deny" and (None in ask or (subject and _needs_naming(allowing, spec, subject, workspace, policy))):
        return "ask"
    return found or ("allow" if None in allow else None)


def default_permission(spec: ToolSpec) -> Permission:
    """For a call that no rule matches."""
    return "allow" if (spec.effect == "read" and spec.subject != "host") or spec.preapproved else "ask"


def _needs_naming(allow: Sequence[str], spec: ToolSpec, subject: str, workspace: str, policy: Policy) -> bool:
    """Whether the call reaches what no broad rule covers, and no allow pattern names that."""
    if spec.subject == "host":
        from agentctl_core.permissions import hosts

        return hosts.is_unspelt(allow, subject, subject)
    if spec.subject != "path" or spec.effect == "read":
        return False
    matching = [pattern for pattern in allow if _matches_path(pattern, subject, workspace, broadly=False)]
    return any(
        is_hidden([guarded], subject, workspace) and not any(guarded in pattern.split("/") for pattern in matching)
        for guarded in policy.guarded_paths
    )


def hidden_patterns(rules: Rules, spec: ToolSpec) -> tuple[str, ...]:
    """The paths that a search must leave out."""
    guards = binding((*rules.deny, *rules.ask), spec.name, True) if spec.searches else ()
    return tuple(dict.fromkeys(filter(None, guards)))


def unreadable_patterns(rules: Rules) -> tuple[str, ...]:
    """The paths that `read` may not open without asking."""
    return tuple(pattern or EVERYWHERE for pattern in binding((*rules.deny, *rules.ask), "read"))


def is_hidden(patterns: Iterable[str], path: str, workspace: str) -> bool:
    """Whether one of these deny or ask patterns catches the path."""
    path, workspace = _folded(path), _folded(workspace)
    return any(_matches_path(_folded(pattern), path, workspace, broadly=True) for pattern in patterns)


def rule_for(spec: ToolSpec, input: Json, path: str | None, workspace: str, policy: Policy = _NO_POLICY) -> str | None:
    """The allow rule that "always for this session" adds, or None if no rule could allow just this."""
    rule = spec.name
    if spec.subject in ("command", "host"):
        rule += f"({globs.escape((_subject(spec, input, path) or '').strip())})"
    works = not problem(rule) and permission_for(Rules(allow=(rule,)), spec, input, path, workspace, policy) == "allow"
    return rule if works else None


def _subject(spec: ToolSpec, input: Json, path: str | None) -> str | None:
    """What the patterns of a rule are matched against."""
    if spec.subject == "host":
        from agentctl_core.permissions import hosts

        return hosts.host_of(str(input.get("url")))
    value = path if spec.subject == "path" else input.get(spec.subject) if spec.subject else None
    return value if isinstance(value, str) else None


def _by_patterns(
    deny: Sequence[str], ask: Sequence[str], allow: Sequence[str], spec: ToolSpec, subject: str | None, workspace: str
) -> Permission | None:
    if subject is None:
        return "deny" if deny else "ask" if ask else None
    if spec.subject == "path":
        denied, asked = (is_hidden(patterns, subject, workspace) for patterns in (deny, ask))
        allowed = any(_matches_path(pattern, subject, workspace, broadly=False) for pattern in allow)
    elif spec.subject == "host":
        from agentctl_core.permissions import hosts

        denied, asked, allowed = (hosts.matches(patterns, subject) for patterns in (deny, ask, allow))
    else:
        denied, asked, allowed = (any(globs.matches_text(p, subject) for p in each) for each in (deny, ask, allow))
    return "deny" if denied else "ask" if asked else "allow" if allowed else None


def folder_to_resolve(spec: ToolSpec, input: Json, policy: Policy) -> str | None:
    """The folder of a command's leading `cd`. Only the file system can tell whether that is in the workspace."""
    command = input.get("command") if spec.subject == "command" and "cd" in policy.harmless_forms else None
    if not isinstance(command, str) or "cd " not in command:
        return None
    from agentctl_core.permissions.harmless import leading_folder

    return leading_folder(command)


def uncovered_parts(
    rules: Rules, spec: ToolSpec, input: Json, path: str | None, workspace: str, policy: Policy
) -> list[str]:
    """The commands and redirections of a command line that no allow pattern covers."""
    from agentctl_core.permissions import command_rules

    allow = list(filter(None, binding(rules.allow, spec.name)))
    return command_rules.uncovered(allow, input["command"], _is_inside(path, workspace, policy), policy)


def _is_inside(folder: str | None, workspace: str, policy: Policy) -> bool:
    if folder is None or is_hidden(policy.guarded_paths, folder, workspace):
        return False
    return _names_in(folder)[: len(_names_in(workspace))] == _names_in(workspace)


# Paths


def _path_problem(pattern: str) -> str:
    if pattern.startswith(("~/", "$HOME/")) or pattern == "~":
        return "The home folder isn't expanded in a pattern: write the absolute path."
    try:
        globs.alternatives(pattern)
    except ValueError as error:
        return f"Split it up: {error}."
    return ""


def _folded(text: str) -> str:
    """One spelling for all that a file system which ignores case takes for the same name."""
    if text.isascii():
        return text.lower()
    from unicodedata import normalize

    return normalize("NFC", text.casefold())


def _names_in(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]


@lru_cache(maxsize=1024)
def _anchored(pattern: str, workspace: str, broadly: bool) -> tuple[tuple[list[str] | None, list[str]], ...]:
    """For each alternative, the folder that it starts from (None for any) and its parts."""
    found: list[tuple[list[str] | None, list[str]]] = []
    try:
        choices = globs.alternatives(pattern)
    except ValueError:
        choices = ("*",) if broadly else ()
    for choice in choices:
        base = [] if choice.startswith("/") else _names_in(workspace)
        parts = _names_in(posixpath.normpath(choice))
        is_bare = "/" not in choice.rstrip("/") and choice.rstrip("/") not in ("", ".", "..")
        while parts[:1] == [".."]:
            base, parts = base[:-1], parts[1:]
        # `**.pem` is a common way to write `**/*.pem`.
        parts = [each for part in parts for each in (("**", part) if part.startswith("**") else (part,)) if each]
        parts = [part for at, part in enumerate(parts) if part != "**" or parts[at - 1 : at] != ["**"]]
        if choice == "*":
            found.append(([], ["**"]))
        elif broadly and (is_bare or choice.startswith("**")):
            found.append((None, ["**", *parts, "**"]))
        else:
            covers_contents = broadly or choice.endswith("/") or not parts or not set(parts[-1]) & set("*?")
            found.append((base, [*parts, "**"] if covers_contents else parts))
    return tuple(found)


def _matches_path(pattern: str, path: str, workspace: str, *, broadly: bool) -> bool:
    names = _names_in(path)
    for base, parts in _anchored(pattern, workspace, broadly):
        if base is None:  # the folders above the workspace don't count, or `tmp` would catch all of /tmp/project
            pairs = enumerate(zip(names, _names_in(workspace), strict=False))
            shared = next((at for at, (ours, theirs) in pairs if ours != theirs), len(_names_in(workspace)))
            base = names[:shared]
        if names[: len(base)] == base and globs.matches_path(parts, names[len(base) :]):
            return True
    return False

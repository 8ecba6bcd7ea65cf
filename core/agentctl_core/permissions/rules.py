"""Permission rules: `TOOL` or `TOOL(PATTERN)`. Deny beats ask, and ask beats allow.

Doubt never widens: an allow pattern matches only what it surely names, and a deny or ask pattern all that it may mean.
"""

import posixpath
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Literal

from agentctl_core.settings import DELEGATE, Rules, ToolSpec
from agentctl_core.util import globs
from agentctl_core.util.json import Json

Permission = Literal["allow", "ask", "deny"]

MAX_RULE_LENGTH = 10_000
EVERYWHERE = "/**"
_SEARCHES = ("grep", "find")  # bound by the patterns of `read` too
_PATH_TOOLS = ("read", "write", "edit", *_SEARCHES)


def problem(rule: str) -> str | None:
    """Why this is no valid rule, and the remedy."""
    if len(rule) > MAX_RULE_LENGTH:
        return f"The rule {rule[:40]!r}... is longer than {MAX_RULE_LENGTH:,} characters. Shorten it with `*`."
    tool, pattern = _split(rule)
    if not re.fullmatch(r"[\w.:/*-]+", tool) or (pattern is not None and not rule.rstrip().endswith(")")):
        fault = "Write one TOOL or TOOL(PATTERN) for each rule, such as `edit` or `bash(git diff *)`."
    elif pattern == "":
        fault = f"Its pattern is empty: write `{tool}` to match every call."
    elif tool != tool.lower() and tool.lower() in (*_PATH_TOOLS, "bash"):
        fault = f"The tool is called `{tool.lower()}`."
    elif pattern and tool == "bash":
        fault = _command_problem(pattern)
    elif pattern and (tool in _PATH_TOOLS or "*" in tool):
        fault = _path_problem(pattern)
    else:
        fault = ""
    return f"{rule!r} is not a valid rule. {fault}" if fault else None


def permission_for(rules: Rules, spec: ToolSpec, input: Json, path: str | None, workspace: str) -> Permission | None:
    """What the rules say of a call, or None if none matches."""
    deny, ask, allow = (_binding(each, spec.name) for each in (rules.deny, rules.ask, rules.allow))
    if None in deny:
        return "deny"
    denying, asking, allowing = ([pattern for pattern in each if pattern is not None] for each in (deny, ask, allow))
    ruling = None
    if denying or asking or allowing:
        ruling = _by_patterns(denying, asking, allowing, spec, _subject(spec, input, path), workspace)
    if ruling != "deny" and None in ask:
        return "ask"
    return ruling or ("allow" if None in allow else None)


def hidden_patterns(rules: Rules, spec: ToolSpec) -> tuple[str, ...]:
    """The paths that a search must leave out."""
    if spec.name not in _SEARCHES or spec.subject != "path":
        return ()
    return tuple(dict.fromkeys(filter(None, _binding((*rules.deny, *rules.ask), spec.name))))


def unreadable_patterns(rules: Rules) -> tuple[str, ...]:
    """The paths that `read` may not open without asking."""
    return tuple(pattern or EVERYWHERE for pattern in _binding((*rules.deny, *rules.ask), "read"))


def is_hidden(patterns: Iterable[str], path: str, workspace: str) -> bool:
    """Whether one of these deny or ask patterns catches the path."""
    path, workspace = _folded(path), _folded(workspace)
    return any(_matches_path(_folded(pattern), path, workspace, broadly=True) for pattern in patterns)


def rule_for(spec: ToolSpec, input: Json, path: str | None, workspace: str) -> str | None:
    """The allow rule that "always for this session" adds, or None if no rule could allow just this."""
    rule = spec.name
    if spec.subject == "command":
        rule += f"({globs.escape((_subject(spec, input, path) or '').strip())})"
    works = not problem(rule) and permission_for(Rules(allow=(rule,)), spec, input, path, workspace) == "allow"
    return rule if works else None


def _split(rule: str) -> tuple[str, str | None]:
    tool, opened, rest = rule.strip().partition("(")
    return tool.strip(), rest.removesuffix(")").strip() if opened else None


@lru_cache(maxsize=1024)
def _binding(rules: tuple[str, ...], name: str) -> tuple[str | None, ...]:
    """The patterns of the rules that bind this tool. None is a rule without one."""
    return tuple(
        pattern
        for tool, pattern in map(_split, rules)
        if globs.matches_text(tool, name) or (tool == "read" and pattern and name in _SEARCHES)
    )


def _subject(spec: ToolSpec, input: Json, path: str | None) -> str | None:
    if spec.subject == "path":
        return path
    key = "command" if spec.subject == "command" else "agent" if spec.name == DELEGATE else None
    value = input.get(key) if key else None
    return value if isinstance(value, str) else None


def _by_patterns(
    deny: Sequence[str], ask: Sequence[str], allow: Sequence[str], spec: ToolSpec, subject: str | None, workspace: str
) -> Permission | None:
    if subject is None:
        return "deny" if deny else "ask" if ask else None
    if spec.subject == "command":
        return _by_command(deny, ask, allow, subject)
    if spec.subject == "path":
        denied, asked = (is_hidden(patterns, subject, workspace) for patterns in (deny, ask))
        allowed = any(_matches_path(pattern, subject, workspace, broadly=False) for pattern in allow)
    else:
        denied, asked, allowed = (any(globs.matches_text(p, subject) for p in each) for each in (deny, ask, allow))
    return "deny" if denied else "ask" if asked else "allow" if allowed else None


# Commands


def _command_problem(pattern: str) -> str:
    if pattern.endswith(":*") and " " not in pattern:
        return f"Put a space before the star: `bash({pattern[:-2]} *)`."
    if len(globs.literals(pattern)) > 1 and re.search(r"\s(?:&&|\|\|?|[<>]>?)\s|[^\\];\s", _outside_quotes(pattern)):
        return "A pattern is matched against one command at a time, without redirections: write a rule for each."
    return ""


def _outside_quotes(pattern: str) -> str:
    return re.sub(r"""'[^']*'|"[^"]*\"""", "", pattern)


def _by_command(deny: Sequence[str], ask: Sequence[str], allow: Sequence[str], command: str) -> Permission | None:
    from agentctl_core.permissions.bash_commands import analyse

    analysis = analyse(command)
    parts, readings, certain = analysis.parts, analysis.readings, analysis.certain
    spellings = {command.strip(), *(spelling for reading in readings for spelling in reading.spellings)}
    if any(_names(pattern, spelling) for pattern in _loosened(deny) for spelling in spellings):
        return "deny"
    if any(_names(pattern, spelling) for pattern in _loosened(ask) for spelling in spellings):
        return "ask"
    guards = _loosened((*deny, *ask))
    starts = {start for reading in readings for start in reading.starts}
    if guards and (not certain or any(_may_name(pattern, start) for pattern in guards for start in starts)):
        return "ask"
    is_spelled_out = any(globs.literals(pattern) == (command.strip(" \t\n"),) for pattern in allow)
    if parts and (is_spelled_out or all(any(_names(pattern, part) for pattern in allow) for part in parts)):
        return "allow"
    return None


def _loosened(patterns: Sequence[str]) -> set[str]:
    """The patterns, also without their own quoting and extra spaces, and with a final `:*` as other agents read it."""
    loose = {*patterns, *(" ".join(pattern.replace('"', "").replace("'", "").split()) for pattern in patterns)}
    return loose | {f"{pattern[:-2]} *" for pattern in loose if pattern.endswith(":*")}


def _names(pattern: str, command: str) -> bool:
    return globs.matches_text(pattern, command) or (
        pattern.endswith(" *") and globs.matches_text(pattern[:-2], command)
    )


def _may_name(pattern: str, start: str) -> bool:
    """Whether the pattern could match a command of which only the start is known."""
    first, *rest = globs.literals(pattern)
    return (first + " ").startswith(start) or (bool(rest) and start.startswith(first))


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

"""Patterns for bash commands, as in `bash(git diff *)`. Only a run that has such a rule loads this and the parser."""

import re
from collections.abc import Sequence
from typing import Literal

from agentctl_core.permissions import harmless
from agentctl_core.permissions.bash_commands import Analysis, analyse
from agentctl_core.permissions.bash_parser import Command
from agentctl_core.policy import Policy
from agentctl_core.util import globs


def problem(pattern: str) -> str:
    if pattern.endswith(":*") and " " not in pattern:
        return f"Put a space before the star: `bash({pattern[:-2]} *)`."
    if len(globs.literals(pattern)) > 1 and re.search(r"\s(?:&&|\|\|?|[<>]>?)\s|[^\\];\s", _outside_quotes(pattern)):
        return "A pattern is matched against one command at a time, without redirections: write a rule for each."
    return ""


def _outside_quotes(pattern: str) -> str:
    return re.sub(r"""'[^']*'|"[^"]*\"""", "", pattern)


def permission_for(
    deny: Sequence[str], ask: Sequence[str], allow: Sequence[str], line: str, stays_inside: bool, policy: Policy
) -> Literal["allow", "ask", "deny"] | None:
    """`stays_inside` says that the line's leading `cd` is known to go to a folder of the workspace."""
    analysis = analyse(line)
    spellings = {line.strip(), *(spelling for reading in analysis.readings for spelling in reading.spellings)}
    if any(_names(pattern, spelling) for pattern in _loosened(deny) for spelling in spellings):
        return "deny"
    if any(_names(pattern, spelling) for pattern in _loosened(ask) for spelling in spellings):
        return "ask"
    guards = _loosened((*deny, *ask))
    starts = {start for reading in analysis.readings for start in reading.starts}
    if guards and (not analysis.certain or any(_may_name(pattern, start) for pattern in guards for start in starts)):
        return "ask"
    commands = analysis.script.commands
    if not commands or not analysis.coverable or harmless.redirections_left(analysis.script, policy):
        return None
    if any(globs.literals(pattern) == (line.strip(" \t\n"),) for pattern in allow):
        return "allow"
    # The harmless forms only add to a command that is allowed. Alone they are not.
    is_wanted = any(_is_covered(allow, command, policy) for command in commands)
    return "allow" if is_wanted and not _uncovered(allow, analysis, stays_inside, policy) else None


def uncovered(allow: Sequence[str], line: str, stays_inside: bool, policy: Policy) -> list[str]:
    analysis = analyse(line)
    return _uncovered(allow, analysis, stays_inside, policy) + harmless.redirections_left(analysis.script, policy)


def _uncovered(allow: Sequence[str], analysis: Analysis, stays_inside: bool, policy: Policy) -> list[str]:
    commands = analysis.script.commands[stays_inside:]
    return [
        _written(command)
        for command in commands
        if not _is_covered(allow, command, policy) and not harmless.is_filter(command, policy)
    ]


def _is_covered(allow: Sequence[str], command: Command, policy: Policy) -> bool:
    forms = {_written(command), _written(harmless.bare(command, policy))}
    return any(_names(pattern, form) for pattern in allow for form in forms)


def _written(command: Command) -> str:
    return " ".join(word.source for word in command)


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

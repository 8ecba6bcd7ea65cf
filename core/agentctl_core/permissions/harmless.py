"""What a command may gain and still be covered by its allow pattern.

Each form is a short list of what is known to be safe: none can start another program, write a file or read one.
The policy says which are on.
"""

import re

from agentctl_core.permissions.bash_parser import ASSIGNMENT, Command, Script, parse
from agentctl_core.policy import Policy

_REDIRECTION = re.compile(r"[12]?>&[12]|(?:[12&]?>>?|0?<)/dev/null")
_VALUE = re.compile(r"[\w.+-]*", re.ASCII)
_DURATION = re.compile(r"[0-9]{1,9}(?:\.[0-9]+)?[smh]?")
_FOLDER = re.compile(r"[^-~].*")

# The arguments of each filter, joined by line breaks. No form has room for a file's name.
_NUMBER = r"[+-]?[0-9]+"
_PART = rf"(?:-[0-9]+\n|-[nc]\n?{_NUMBER}\n|--(?:lines|bytes)={_NUMBER}\n)*"
_GREP_OPTION = r"(?:-[EFGPivwxcnoqshHa]+\n|-[ABCm]\n?[0-9]+\n|--(?:colou?r=never|line-buffered)\n)"
_FILTERS = {
    "head": _PART,
    "tail": _PART,
    "wc": r"(?:-[lwcmL]+\n)*",
    "sort": r"(?:-[nrufhVbsg]+\n|-k\n?[0-9][0-9.,bfghnrV]*\n|-t\n?[^-\n]\n)*",
    "grep": rf"{_GREP_OPTION}*(?:[^-\n].*\n{_GREP_OPTION}*|(?:-e\n.+\n{_GREP_OPTION}*)+)",
}


def leading_folder(command: str) -> str | None:
    """Where the line goes, if it begins with a plain `cd`."""
    if not command.lstrip(" ").startswith("cd ") or not (commands := parse(command).commands):
        return None
    match commands[0]:
        case (cd, folder) if cd.source == "cd" and not folder.dynamic and _FOLDER.fullmatch(folder.text):
            # Bash takes `link/..` by its spelling, and the file system doesn't.
            return None if ".." in folder.text.split("/") else folder.text
    return None


def redirections_left(script: Script, policy: Policy) -> list[str]:
    is_on = "redirection" in policy.harmless_forms
    return [each for each in script.redirections if not (is_on and _REDIRECTION.fullmatch(each))]


def bare(command: Command, policy: Policy) -> Command:
    """The command without the harmless variables and the `timeout N` before it."""
    start = 0
    while start < len(command) - 1 and _is_harmless_variable(command[start].source, policy):
        start += 1
    match command[start:]:
        case (wrapper, duration, program, *_) if wrapper.source == "timeout" and "timeout" in policy.harmless_forms:
            is_program = not program.text.startswith("-") and not ASSIGNMENT.match(program.text)
            start += 2 if _DURATION.fullmatch(duration.source) and is_program else 0
    return command[start:]


def _is_harmless_variable(word: str, policy: Policy) -> bool:
    name, equals, value = word.partition("=")
    return bool(equals and name in policy.harmless_variables and _VALUE.fullmatch(value))


def is_filter(command: Command, policy: Policy) -> bool:
    """Whether it only reads its standard input and writes its standard output."""
    program, arguments = command[0].source, command[1:]
    if program not in _FILTERS or program not in policy.harmless_forms:
        return False
    is_literal = not any(word.dynamic or "\n" in word.text for word in arguments)
    return is_literal and bool(re.fullmatch(_FILTERS[program], "".join(f"{word.text}\n" for word in arguments)))

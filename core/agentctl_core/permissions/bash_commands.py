"""What a command line may start, seen through assignments, wrappers such as `sudo`, and `sh -c`."""

import re
from collections.abc import Iterator

from attrs import evolve, frozen

from agentctl_core.permissions.bash_parser import ASSIGNMENT, KEYWORDS, MAX_LENGTH, Command, Script, Word, parse

MAX_WORK = 5 * MAX_LENGTH  # characters looked at, over all the ways to read a command line

# Programs that run their arguments, and how many operands of their own come first.
_WRAPPERS = {
    **dict.fromkeys(KEYWORDS, 0),
    **dict.fromkeys(("builtin", "busybox", "caffeinate", "command", "coproc", "doas", "env", "exec", "ionice"), 0),
    **dict.fromkeys(("nice", "nohup", "setsid", "stdbuf", "strace", "sudo", "time", "watch", "xargs"), 0),
    **dict.fromkeys(("chroot", "chrt", "flock", "taskset", "timeout"), 1),
}
_SHELLS = frozenset({"ash", "bash", "dash", "ksh", "sh", "su", "zsh"})
_FIND_ACTIONS = frozenset({"-exec", "-execdir", "-ok", "-okdir"})
# These evaluate an array subscript even in a quoted argument, as in: test -v 'a[$(rm x)]'
_EVALUATORS = frozenset(
    {"[", "[[", "declare", "export", "let", "local", "printf", "read", "readonly", "test", "typeset", "unset", "wait"}
)
_ANY = Word("", "\0", dynamic=True)


@frozen
class Reading:
    """One command that may start."""

    spellings: tuple[str, ...]  # as written, without its quoting, and without its program's folder
    starts: tuple[str, ...]  # if an argument is dynamic, the spellings of what precedes it


@frozen
class Analysis:
    script: Script
    coverable: bool  # allow patterns may cover its commands, if its redirections are harmless
    readings: tuple[Reading, ...]
    certain: bool  # nothing can start but the readings


def analyse(source: str) -> Analysis:
    script = parse(source)
    readings = []
    certain, work = script.understood, 0
    waiting: list[Command | str] = list(reversed(script.commands))
    while waiting and work <= MAX_WORK:
        each = waiting.pop()
        if isinstance(each, str):
            inner = parse(each)
            certain &= inner.understood
            waiting += inner.commands
            work += len(each)
        elif each:
            readings.append(_reading(each))
            certain &= not _is_opaque(each)
            for started in _started_by(each):
                waiting.append(started)
                work += len(started) if isinstance(started, str) else sum(len(word.source) + 1 for word in started)
                if work > MAX_WORK:
                    break
    coverable = script.plain and not any(map(_is_opaque, script.commands))
    return Analysis(script, coverable, tuple(readings), certain and not waiting)


def _program(command: Command) -> str:
    return command[0].text.rpartition("/")[2].lower()  # macOS finds RM as well


def _assigns(word: Word) -> bool:
    return bool(ASSIGNMENT.match(word.source.replace("\\\n", "")))


def _is_opaque(command: Command) -> bool:
    """Whether only running it would tell which program it starts."""
    if _assigns(command[0]) or _program(command) in _EVALUATORS:
        subscripts = (word.text.partition("[")[2].rpartition("]")[0] for word in command)
        return any("$(" in subscript or "`" in subscript for subscript in subscripts)
    return command[0].dynamic


def _reading(command: Command) -> Reading:
    texts = [word.text for word in command]
    forms = (texts, [_program(command), *texts[1:]])
    spellings = (" ".join(word.source for word in command), *(" ".join(form) for form in forms))
    known = next((at for at, word in enumerate(command) if word.dynamic), 0)
    has_start = known and not _assigns(command[0])
    return Reading(spellings, tuple(" ".join(form[:known]) + " " for form in forms if has_start))


def _started_by(command: Command) -> Iterator[Command | str]:
    """The commands and the shell source that this command may run in turn."""
    program, arguments = _program(command), command[1:]
    if _assigns(command[0]):
        yield command[next((at for at, word in enumerate(command) if not _assigns(word)), len(command)) :]
    elif program in _SHELLS or program in (".", "source"):
        yield from _run_by_shell(arguments)
    elif program == "eval":
        yield _source(tuple(word for word in arguments if word.text != "--"))
    elif program in ("alias", "trap"):
        for word in arguments:
            yield _source((evolve(word, text=word.text.partition("=")[2]) if program == "alias" else word,))
    elif program == "find":
        yield from _run_by_find(arguments)
    elif program == "xargs":
        yield from _wrapped(program, (*_filled_in(arguments, _placeholder(arguments)), _ANY) if arguments else ())
    elif program in _WRAPPERS:
        yield from _wrapped(program, arguments)


def _source(words: Command) -> str:
    """A NUL keeps source with dynamic words from counting as understood."""
    return " ".join(word.text for word in words) + " \0" * any(word.dynamic for word in words)


def _wrapped(program: str, arguments: Command) -> Iterator[Command | str]:
    """Options aren't known one by one, so a word after one counts both as its value and as the command."""
    if program == "command" and arguments and arguments[0].text in ("-v", "-V"):
        return
    operands, may_be_value = _WRAPPERS[program], False
    for at, word in enumerate(arguments):
        if word.text.startswith("-") and not word.dynamic:
            may_be_value = word.text != "--" and "=" not in word.text
            if program == "env" and (split := re.match(r"-[a-z]*S|--s[a-z-]*=?", word.text)):
                yield "env " + _source((evolve(word, text=word.text[split.end() :]), *arguments[at + 1 :]))
            elif program == "sudo" and re.fullmatch(r"-[A-Za-z]*[si]|--shell|--login", word.text):
                yield _source(arguments[at + 1 :]) or (_ANY,)
        elif not ASSIGNMENT.match(word.text):
            if word is _ANY and may_be_value:
                return
            yield arguments[at:]
            if program == "watch" or (program == "flock" and may_be_value):
                yield _source(arguments[at:])
            if not may_be_value:
                if not operands:
                    return
                operands -= 1
            # After `xargs -0 grep`, what xargs appends is no command.
            if at + 2 == len(arguments) and arguments[-1] is _ANY:
                return
            may_be_value = False


def _run_by_shell(arguments: Command) -> Iterator[Command | str]:
    options = "".join(word.text for word in arguments if re.fullmatch(r"-[A-Za-z]+|--command", word.text))
    operands = [
        at
        for at, word in enumerate(arguments)
        if not word.text.startswith(("-", "+"))
        and not (at and re.fullmatch(r"[-+][A-Za-z]*[oO]|--rcfile|--init-file", arguments[at - 1].text))
    ]
    if "c" in options:
        yield from (_source((arguments[at],)) for at in operands)
    elif operands and "s" not in options and not arguments[operands[0]].text.startswith(("/dev/", "/proc/")):
        yield arguments[operands[0] :]
    elif [word.text for word in arguments] not in (["--version"], ["--help"]):
        yield (_ANY,)  # it runs its standard input


def _run_by_find(arguments: Command) -> Iterator[Command]:
    start = None
    for at, word in enumerate((*arguments, Word(";", ";"))):
        if start is None and word.text in _FIND_ACTIONS:
            start = at + 1
        elif start is not None and (word.text == ";" or (word.text == "+" and arguments[at - 1].text == "{}")):
            yield _filled_in(arguments[start:at], "{}")
            start = None


def _placeholder(arguments: Command) -> str:
    """What xargs replaces with its input."""
    for word, following in zip(arguments, (*arguments[1:], _ANY), strict=True):
        if option := re.fullmatch(r"-[0prtx]*[IJ](.*)|(?:-i|--replace=)(.+)", word.text):
            return option[1] or option[2] or following.text
    return "{}"


def _filled_in(words: Command, placeholder: str) -> Command:
    """The words, those being dynamic that hold the placeholder, except in the option that names it."""
    return tuple(
        evolve(word, dynamic=True)
        if placeholder in word.text
        and not word.text.startswith("-")
        and not (at and re.fullmatch(r"-[0prtx]*[IJ]", words[at - 1].text))
        else word
        for at, word in enumerate(words)
    )

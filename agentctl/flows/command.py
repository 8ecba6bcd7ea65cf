"""A template for a bash command, in which a value is never syntax.

Every value goes in between single quotes, where bash reads nothing. So all that must be known is how to get there from
the place of each name: it may stand bare, or inside quotes that have to be closed and opened again. That is found by
trial with the parser of the permission rules. A way is right if an awkward probe comes out of it as the very same text,
and changes nothing else. A place with no right way is refused.
"""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from attrs import frozen

from agentctl.batch.template import Template, as_text, look_up
from agentctl_core.permissions.bash_parser import ASSIGNMENT, parse
from agentctl_shell.errors import UsageError

MAX_NAMES = 50

_MARK = "AgentctlValue"
_PROBE = "a b'c\"d`e$f\\g;h#i)j"
_PASS_IT_ON = "Pass it as an argument instead, as in: ./script.sh {{NAME}}, or sh -c '… \"$1\"' sh {{NAME}}"

_PREFIXES = frozenset({"builtin", "command", "exec", "time"})
_SHELLS = frozenset({"ash", "bash", "dash", "ksh", "sh", "su", "zsh"})
# These read an argument as code, or as a variable's name, whose subscript is code: read 'a[$(rm x)]'
_EVALUATORS = frozenset(
    {"alias", "compgen", "complete", "eval", "getopts", "let", "mapfile", "read", "readarray", "trap", "unset", "wait"}
)
_DECLARERS = frozenset({"declare", "export", "local", "readonly", "typeset"})
_COMPARISONS = frozenset({"-eq", "-ne", "-lt", "-le", "-gt", "-ge"})
_ARITHMETIC = (
    r"\$\(\(|\$\{\w+(?:\[(?!@)|:(?![-=?+]))|\blet\b|\b(?:declare|local|typeset) +-|\[\[.* -(?:eq|ne|[lg][te]|v) |\]\+?="
)

Words = tuple[str, ...]


@frozen
class Command:
    template: Template
    quotes: tuple[str, ...]  # the one that is open at each name, if any

    @classmethod
    def parse(cls, template: Template) -> "Command":
        if len(template.names) > MAX_NAMES:
            raise UsageError(f"A command takes up to {MAX_NAMES} values.")
        marks = [f"{_MARK}{at}x" for at in range(len(template.names))]
        source = template.join(marks)
        if (plain := _words(source)) is None and marks:
            raise UsageError(f"The command is too intricate to keep a value safe in it. {_PASS_IT_ON}")
        for words in _evaluated(plain or [], source):
            for name in (name for name, mark in zip(template.names, marks, strict=True) if mark in words):
                raise UsageError(f"Bash would read {{{{{name}}}}} as code there. {_PASS_IT_ON}")
        return cls(template, tuple(_open_quote(source, *each) for each in zip(marks, template.names, strict=True)))

    def text(self, values: Mapping[str, Any]) -> str:
        """Raises Missing, and ValueError for a value that no command can hold."""
        texts = [as_text(look_up(values, name)) for name in self.template.names]
        if any("\0" in text for text in texts):
            raise ValueError("A value holds a NUL character, which no command can.")
        return self.template.join(map(_quoted, texts, self.quotes))


def _quoted(text: str, open_quote: str) -> str:
    inside = text.replace("'", "'\\''")
    return f"{open_quote}'{inside}'{open_quote}"


def _words(source: str) -> list[Words] | None:
    """Each command's words without their quoting, and then each redirection's operator and target."""
    script = parse(source)
    found = [tuple(word.text for word in command) for command in script.commands]
    for redirection in script.redirections:
        operator, target = re.split(r"(?<=[<>&|])(?![<>&|])", redirection, maxsplit=1)
        found += [(operator, *(word.text for word in each[1:])) for each in parse(f": {target}").commands[-1:]]
    return found if script.understood else None


def _open_quote(source: str, mark: str, name: str) -> str:
    plain = _words(source) or []
    wanted = [tuple(word.replace(mark, _PROBE) for word in words) for words in plain]
    for quote in ("", '"', "'") if wanted != plain and source.count(mark) == 1 else ():
        if _words(source.replace(mark, _quoted(_PROBE, quote))) == wanted:
            return quote
    raise UsageError(
        f"{{{{{name}}}}} stands where no quoting keeps it text: in a here-document, a comment, backticks or an "
        "expansion, or right after $ or a backslash. Make it an argument, as in: printf %s {{NAME}} | …"
    )


def _evaluated(commands: list[Words], source: str) -> Iterator[str]:
    """The words that bash reads a second time, whatever their quoting."""
    has_arithmetic = bool(re.search(_ARITHMETIC, source, re.DOTALL))
    has_test = any("[[" in words for words in commands)
    for words in commands:
        start = next((at for at, word in enumerate(words) if not (ASSIGNMENT.match(word) or word in _PREFIXES)), None)
        program, *arguments = ("",) if start is None else words[start:]
        if has_arithmetic:  # It evaluates what a variable holds, and a value may have got into one.
            yield from words
        if _MARK in program and (program.startswith(_MARK) or "/" not in program or "[" in program):
            yield program
        if program in _EVALUATORS or program.endswith((">&", "<&")):
            yield from arguments
        if program in _DECLARERS:
            yield from (each for each in arguments if program != "export" or not ASSIGNMENT.match(each))
            yield from arguments if any(each.startswith("-") for each in arguments) else ()
        if program == "printf" and arguments and arguments[0].startswith((_MARK, "-")) and arguments[0] != "--":
            yield from arguments[: 2 if arguments[0] == "-v" else 1]
        if program in ("[", "[[", "test") or has_test:
            yield from _tested(words, has_test)
        yield from _scripts(words)


def _tested(words: Words, is_arithmetic: bool) -> Iterator[str]:
    """`-v` takes a variable's name, and a value just before another could be `-v`."""
    for before, word, after in zip(("", *words), words, (*words[1:], ""), strict=False):
        is_compared = is_arithmetic and not _COMPARISONS.isdisjoint((before, after))
        if is_compared or before == "-v" or (words[0] in ("[", "test") and _MARK in before):
            yield word


def _scripts(words: Words) -> Iterator[str]:
    """What follows the `-c` of a shell."""
    shell = next((at for at, word in enumerate(words) if os.path.basename(word) in _SHELLS), len(words))
    flag = next((at for at in range(shell, len(words)) if re.fullmatch(r"-[a-z]*c[a-z]*", words[at])), len(words))
    for word in words[flag + 1 :]:
        yield word
        if not word.startswith("-"):
            return

"""Takes a bash command line apart into its simple commands. What it isn't sure of, it calls not understood."""

import re

from attrs import frozen

MAX_LENGTH = 200_000  # characters
MAX_NESTING = 16

KEYWORDS = frozenset({"!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do", "done"})
_UNSUPPORTED = frozenset({"case", "coproc", "function", "select"})

ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*\+?=")
_BLANKS = re.compile(r"(?:[ \t]|\\\n)*+(?:#[^\n]*)?")
_REDIRECTION = re.compile(r"(?:[0-9]++|\{\w++\})?(<<<|<<-|<<|<>|<&|>&|>>|>\||[<>](?!\())|&>>?")
_DESCRIPTOR = re.compile(r"(?:[0-9]{0,9}|\{[A-Za-z_][A-Za-z0-9_]*\})[<>&]")
_BARE = re.compile(r"""[^ \t\n;&|()<>'"\\$`]+""")
_QUOTED = re.compile(r'[^"\\$`]+')
_VARIABLE = re.compile(r"\$(?:[A-Za-z_][A-Za-z0-9_]*|[0-9@*#?$!-]|\{[A-Za-z0-9_]+\})")
_COMPUTED = re.compile(r"\$\{[\w#](?:[\w \t#%/:=?+,.*^~\[\]-]|\[@\]|\$\w)*+\}|\$\(\([\w \t$+*/%<>=!&|^?:,-]*+\)\)")
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*+)`", re.DOTALL)
_C_STRING = re.compile(r"\$'((?:[^'\\]|\\.)*+)'", re.DOTALL)
_C_ESCAPE = re.compile(r"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{1,4})|(.))", re.DOTALL)
_C_LETTERS = dict(zip("abefnrtv\\'\"?", "\a\b\x1b\f\n\r\t\v\\'\"?", strict=True))
_UNKNOWN = "\0"  # stands for what only running the command would tell
_MARKS = "\x01\x7f"  # Bash escapes these for its own use, so a here-document that they delimit ends elsewhere.


@frozen
class Word:
    source: str  # as written
    text: str  # without its quoting
    dynamic: bool = False  # a variable, substitution, glob or brace decides what it becomes


Command = tuple[Word, ...]


@frozen
class Script:
    commands: tuple[Command, ...]  # with those inside substitutions
    understood: bool  # if not, `commands` may lack some
    plain: bool  # understood, and free of substitutions
    redirections: tuple[str, ...] = ()  # as written, without blanks


class _NotUnderstood(Exception):
    pass


def parse(source: str) -> Script:
    parser = _Parser(source[:MAX_LENGTH], [], 0)
    try:
        parser.script()
        understood = len(source) <= MAX_LENGTH and not any(each in source for each in _UNKNOWN + _MARKS)
    except _NotUnderstood:
        understood = False
    return Script(tuple(parser.commands), understood, understood and parser.plain, tuple(parser.redirections))


def _c_character(escape: re.Match[str]) -> str:
    if escape[4]:
        return _C_LETTERS.get(escape[4], _UNKNOWN)
    code = int(escape[1], 8) if escape[1] else int(escape[2] or escape[3], 16)
    return chr(code) if code < 128 and chr(code) not in _MARKS else _UNKNOWN


def _expands(bare: str) -> bool:
    """Whether the unquoted characters of a word hold a glob or a brace expansion."""
    if "*" in bare or "?" in bare or ("[" in bare and bare not in ("[", "[[")):
        return True
    braced = bare.partition("{")[2].rpartition("}")[0]
    return "," in braced or ".." in braced


class _Parser:
    def __init__(self, source: str, commands: list[Command], depth: int) -> None:
        self.source = source
        self.commands = commands
        self.depth = depth
        self.at = 0
        self.plain = True
        self.redirections: list[str] = []

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.source, self.at):
            self.at = found.end()
        return found

    def skip(self, text: str) -> bool:
        if found := self.source.startswith(text, self.at):
            self.at += len(text)
        return found

    def script(self, closer: str = "") -> None:
        """Commands, up to the closing parenthesis or the end."""
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise _NotUnderstood
        documents: list[tuple[Word, bool]] = []  # here-documents whose text begins on the next line
        while True:
            is_empty = self.command(documents)
            operator = self.source[self.at : self.at + 1]
            self.at += len(operator)
            if operator == closer and not documents:
                break
            if operator == "\n":
                while documents:
                    self.here_document(*documents.pop(0))
            elif operator == "(" and is_empty and not documents and not self.source.startswith(("(", "\\"), self.at):
                self.script(")")
            elif operator not in (";", "&", "|"):
                raise _NotUnderstood
        self.depth -= 1

    def command(self, documents: list[tuple[Word, bool]]) -> bool:
        """One simple command, up to the next operator. Says whether it had no words."""
        words: list[Word] = []
        try:
            while self.take(_BLANKS):
                if redirection := self.take(_REDIRECTION):
                    self.redirection(redirection, documents)
                elif (word := self.word()) is None:
                    break
                elif words or word.source.replace("\\\n", "") not in KEYWORDS:
                    words.append(word)
        finally:
            if words:
                self.commands.append(tuple(words))
        if words and words[0].text in _UNSUPPORTED:
            raise _NotUnderstood
        if len(words) > 2 and words[0].text == "for" and words[2].text != "in":
            raise _NotUnderstood
        return not words

    def redirection(self, found: re.Match[str], documents: list[tuple[Word, bool]]) -> None:
        operator = found[1]
        if not _DESCRIPTOR.match(found[0]):  # Bash may take it for a word, and so for the command.
            raise _NotUnderstood
        self.take(_BLANKS)
        if operator in ("<&", ">&") and self.skip("-"):  # What follows this dash is a word of its own.
            return self.redirections.append(f"{found[0]}-")
        is_continued = self.source.endswith("\\\n", 0, self.at)
        target = self.word()
        if target is None:
            raise _NotUnderstood
        self.redirections.append(found[0] + target.source)
        if operator in ("<<", "<<-"):
            if target.dynamic or is_continued or "\n" in target.source:
                raise _NotUnderstood
            documents.append((target, operator == "<<-"))

    def here_document(self, delimiter: Word, strips_tabs: bool) -> None:
        is_literal = delimiter.source != delimiter.text
        start = self.at
        while self.at < len(self.source):
            begin, end = self.at, self.source.find("\n", self.at)
            self.at = len(self.source) if end < 0 else end + 1
            line = self.source[begin : self.at].removesuffix("\n")
            line = line.lstrip("\t") if strips_tabs else line
            if line == delimiter.text:
                if not is_literal:
                    _Parser(self.source[start:begin], self.commands, self.depth).quoted(closer="")
                return
            # Bash may end the document at a continued line, or at `EOF)` inside a substitution.
            if (line.endswith("\\") and not is_literal) or (line.startswith(delimiter.text) and ")" in line):
                break
        raise _NotUnderstood

    def word(self) -> Word | None:
        start = self.at
        pieces, bare = [], []
        while True:
            if found := self.take(_BARE):
                pieces.append(found[0])
                bare.append(found[0])
            elif (piece := self.special()) is not None:
                pieces.append(piece)
            else:
                break
        if self.at == start:
            return None
        text = "".join(pieces)
        return Word(self.source[start : self.at], text, _UNKNOWN in text or _expands("".join(bare)))

    def special(self) -> str | None:
        """The text of the quotation, escape or expansion that begins here, outside of quotes."""
        if self.skip("'"):
            start, end = self.at, self.source.find("'", self.at)
            if end < 0:
                raise _NotUnderstood
            self.at = end + 1
            return self.source[start:end]
        if self.skip('"') or self.skip('$"'):
            return self.quoted()
        if found := self.take(_C_STRING):
            return _C_ESCAPE.sub(_c_character, found[1])
        if self.source.startswith("$'", self.at):
            raise _NotUnderstood
        if self.skip("\\"):
            escaped = self.source[self.at : self.at + 1]
            self.at += len(escaped)
            return "" if escaped == "\n" else escaped or "\\"
        if self.skip("<(") or self.skip(">("):
            return self.substitution()
        return self.expansion()

    def quoted(self, closer: str = '"') -> str:
        """The inside of double quotes or, with no closer, of a here-document."""
        pieces = []
        while self.at < len(self.source):
            if found := self.take(_QUOTED):
                pieces.append(found[0])
            elif self.skip('"'):
                if closer:
                    return "".join(pieces)
            elif self.skip("\\"):
                escaped = self.source[self.at : self.at + 1]
                self.at += len(escaped)
                pieces.append("" if escaped == "\n" else escaped if escaped in '$`"\\' else "\\" + escaped)
            else:
                pieces.append(self.expansion() or "")
        if closer:
            raise _NotUnderstood
        return "".join(pieces)

    def expansion(self) -> str | None:
        if self.take(_VARIABLE):
            return _UNKNOWN
        if self.take(_COMPUTED):
            self.plain = False
            return _UNKNOWN
        if (found := self.take(_BACKTICKS)) and '\\"' not in found[1]:  # what \" means depends on the context
            self.plain = False
            _Parser(re.sub(r"\\([$`\\])|\\\n", r"\1", found[1]), self.commands, self.depth).script()
            return _UNKNOWN
        if found or self.source.startswith(("`", "${", "$[", "$((", "$(\\\n", "$\\\n"), self.at):
            raise _NotUnderstood
        if self.skip("$("):
            return self.substitution()
        return "$" if self.skip("$") else None

    def substitution(self) -> str:
        self.plain = False
        self.script(")")
        return _UNKNOWN

"""Text from a user, model or tool stays text on a terminal."""

import re

# C0 and C1 controls but tab and newline, and the marks that reorder a line.
_CONTROLS = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
# How CI systems mark a command in a log: ::error::, ##[error], ##vso[ and ##teamcity[.
_CI_MARKS = r"(?m)^[^\S\n]*::(?=[\w-]+(?: .*)?::)|##(?=(?:vso|teamcity)?\[)"


def printable(text: str) -> str:
    """Each control character is spelt out, so that nothing is hidden and nothing is obeyed."""
    return re.sub(_CONTROLS, lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def exact(text: str) -> str:
    """For what a person approves: also what takes no room, or only looks like a space, is spelt out."""
    return re.sub(r"[^\t\n -~]", lambda found: found[0] if found[0].isprintable() else ascii(found[0])[1:-1], text)


def loggable(text: str) -> str:
    """Printable, and with one character of each CI command spelt out too."""
    return re.sub(_CI_MARKS, lambda found: f"{found[0][:-1]}\\x{ord(found[0][-1]):02x}", printable(text))


def one_line(text: str, width: int) -> str:
    line = " ".join(printable(text[: 4 * width]).split())
    return line if len(line) <= width else line[: width - 1] + "…"

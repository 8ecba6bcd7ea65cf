"""The matchers agree with slow and obvious ones. The input is a pattern, a line break and a text."""

import re
import warnings
from contextlib import suppress
from fnmatch import fnmatchcase

from agentctl_core.util import globs

SEEDS = [b"a*b\\*\\\\*c\nab*\\c", b"**/[a-c]?/*.{p,q}\nx/ab/c.p", b"[!]a[:digit:]\\]]*\nb", b"a/**/b/**\na/b/b"]
WORDS = [*"*?[]!^-\\{},/\n", "**", "[:alpha:]"]


def check(data):
    pattern, _, text = data.decode(errors="ignore").partition("\n")
    assert globs.literals(globs.escape(text)) == (text,)
    with suppress(ValueError):
        assert len(globs.alternatives(pattern)) <= globs.MAX_ALTERNATIVES
    with warnings.catch_warnings(action="error"):
        by_name = bool(globs.name_matcher(pattern)(text))
        by_path = globs.matches_path(pattern.split("/"), text.split("/"))
    if not re.search(r"[\[\\]", pattern):  # The harness for gitignore holds sets and escapes to git.
        assert by_name == fnmatchcase(text, pattern)
    if pattern.count("*") <= 6 and len(text) <= 30:
        stars = ".*".join(map(re.escape, globs.literals(pattern)))
        assert globs.matches_text(pattern, text) == bool(re.fullmatch(stars, text, re.DOTALL))
        assert by_path == matches_path(pattern.split("/"), text.split("/"))


def matches_path(parts, names):
    if not parts:
        return not names
    if parts[0] == "**":
        return any(matches_path(parts[1:], names[at:]) for at in range(len(names) + 1))
    is_first = bool(names) and (names[0] == parts[0] or bool(globs.name_matcher(parts[0])(names[0])))
    return is_first and matches_path(parts[1:], names[1:])

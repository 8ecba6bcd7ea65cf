"""The same files are ignored as by real git. The input is the ignore file."""

import os
import re
import string
import subprocess
import tempfile
from pathlib import Path

from agentctl_shell.tools.files import gitignore

SEEDS = [
    *(b"*.c\n!b.c\n/a/\n", b"a/**/b\n**/c\n", b"[a-c]\n[!]x]?\n[[:digit:]]\n", b"\\#\n\\!\nb\\ \nc  \r\n#a"),
    *(b"a/*\n!a/a", b"[b]a/b", b"b\\\\ ", b"a/***/b", b"c/[a/!]", b"a\\/b", b"c/[[:cntrl:][:upper:]]"),
    *(b"c/[!-/:-@]", b"c/[^[:graph:]]"),
]
WORDS = [*"*?[]!^-\\/ #\n", "**", "/**/", *(f"[:{name}:]" for name in ("alpha", "blank", "punct", "space", "print"))]
NAMES = ("b", "b.c", "ab", "b ", "b\\", "[b]", "[b")
# We read UTF-16 and old Mac line ends, and match characters, not bytes.
# Against its manual, git lets `a**/` cross folders. It also lets the `[` of a class end a range.
UNLIKE_GIT = re.compile(rb"[\0\x80-\xff]|\r(?!\n)|[^/*\n]\*\*+\\?/|-\[:")

HOME = tempfile.TemporaryDirectory(prefix="fuzz-repository-")
ROOT, ENV = Path(HOME.name), {"PATH": os.environ["PATH"], "HOME": HOME.name, "GIT_CONFIG_NOSYSTEM": "1"}
FILES = [folder + name for folder in ("", "a/", "a/a/", "c/a/", "[b]a/") for name in NAMES]
FILES += [f"c/{name}" for name in string.punctuation + "0AZz \t\v" if name not in "./"]
subprocess.run(["git", "init", "-q"], cwd=ROOT, env=ENV, check=True)
for each in FILES:
    (ROOT / each).parent.mkdir(parents=True, exist_ok=True)
    (ROOT / each).touch()


def check(data):
    (ROOT / ".gitignore").write_bytes(data)
    ignores = gitignore.entering(str(ROOT), ())
    if not UNLIKE_GIT.search(data):
        listed = subprocess.check_output(["git", "ls-files", "-oz", "--exclude-standard"], cwd=ROOT, env=ENV)
        ours = {each for each in FILES if not is_ignored(ignores, each.split("/"))}
        assert not (differing := ours ^ set(listed.decode().split("\0")) - {"", ".gitignore"}), differing


def is_ignored(ignores, names):
    return any(
        gitignore.is_ignored(ignores, "/".join((str(ROOT), *names[:count])), name, count < len(names))
        for count, name in enumerate(names, 1)
    )

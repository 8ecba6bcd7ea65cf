"""What the parser understands, it reads as it reads the same script once bash has parsed and printed it."""

import subprocess
from itertools import chain

from agentctl_core.permissions.bash_commands import analyse
from agentctl_core.permissions.bash_parser import KEYWORDS, parse

SEEDS = [
    *(b"a 'b c' \"d $e\" \\f; g && h | i &", b"a $(b `c`) <(d) # e\nf", b"if a; then b >c 2>&1; fi", b"(a); { b; }"),
    *(b"a <<E\n$(b)\nE\nc", b"a <<-'E'\n\tb\n\tE\nc", b"a $'b\\x41\\n' ${c:-d} $((1+2))", b"for a in b; do c; done"),
    *(b"x=1 env -S 'a b' sudo -u c xargs -I{} sh -c 'd {}'", b"find . -exec eval a {} +", b"[[ a && b ]] || ! c"),
    *(b'a "$(b <<E\nc\nE\n)" d', b"a \\\nb\\\nc", b"while a; do b <<<c; done", b"time a |& b", b"<&- a 2>&1- {b}>&-"),
]
WORDS = [*KEYWORDS, *"'\"\\`#;&|()<>\n\t ", "\\\n", "$(", "${", "$((", "$'", '$"', "<<E", "\nE\n", "[[ ", " ]]", " =~ "]


def check(data):
    source = data.decode(errors="ignore")
    script = analyse(source).script
    if source.endswith("\\"):  # `bash -c` keeps it, and a bash that reads its standard input does not.
        return
    if script.understood and (printed := as_bash_reads(source)) and (theirs := parse(printed)).understood:
        ours, wanted = commands(script), commands(theirs)
        if any("\0" in word for words in ours for word in words):  # Bash may spell a word that is unknown otherwise.
            assert sorted(map(len, ours)) == sorted(map(len, wanted)), printed
            assert {word for word in chain(*ours) if "\0" not in word} <= set(chain(*wanted)), printed
        else:
            assert ours == wanted, printed


def as_bash_reads(source):
    """None if bash finds a syntax error. With -n it runs nothing."""
    bash = ["bash", "--norc", "--pretty-print", "-n"]
    done = subprocess.run(bash, input=source.encode(), capture_output=True)
    return None if done.returncode or done.stderr else done.stdout.decode(errors="ignore")


def commands(script):
    """Without `-n`, which bash adds in `[[ a ]]`."""
    return sorted([word.text for word in command if word.text != "-n"] for command in script.commands)

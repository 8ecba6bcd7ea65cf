"""The parser against real bash, in which only two stub programs and a few wrappers exist."""

import random
import shlex
import shutil
import subprocess

import pytest

from agentctl_core.permissions.rules import permission_for
from agentctl_core.policy import CURRENT
from agentctl_core.settings import Rules, ToolSpec

BASH = ToolSpec("bash", "", {}, subject="command")
COMMANDS = ["ok", "ok a", "ok a", "ok bad", "ok $x", "bad", "bad a", "b'a'd", "\\bad", "./bin/bad", "$'b\\x61d'"]
FORMS = [
    *("@; @", "@ && @", "@ | @", "@\n@", "(@)", "{ @; }", "! @", "if @; then @; fi", "for x in a; do @; done"),
    *("ok '@'", 'ok "@"', "ok $'@'", "ok # @", "ok a#@", "ok \\\n@", "ok $(@)", 'ok "$(@)"', "ok `@`", "ok <<< '@'"),
    *(
        "ok <<E\n@\nE\n@",
        "ok <<'E'\n@\nE",
        "ok <<-E\n$(@)\n\tE",
        "ok ${x:-@}",
        "x=1 @",
        "@ >out",
        "2>out @",
        "<&-@",
        "x=bad; $x",
    ),
    *("env @", "command @", "time @", "xargs @", "timeout 9 @", "eval %", "sh -c %", "ok %", "ok %"),
    *("@ 2>&1", "@ >/dev/null", "@ >&out", "@ 2>&1>out", "CI=1 @", "CI=1 timeout 9 @", "PATH=. @", "ok | ~", "@ | ~"),
]
FILTERS = ["head", "tail", "wc", "sort", "grep", "tee"]
ARGUMENTS = [
    "-n",
    "1",
    "-1",
    "-c",
    "-r",
    "-o",
    "-ro",
    "-e",
    "-k",
    "-t",
    "-f",
    "--",
    "-",
    "out",
    "secret",
    "--output=out",
]
NOISE = [*"'\"\\#;()\n `${}", "\\\n"]


def line(rng, depth):
    if depth == 0:
        return rng.choice(COMMANDS)
    fill = {"@": lambda: line(rng, rng.randrange(depth)), "%": lambda: shlex.quote(line(rng, depth - 1))}
    fill["~"] = lambda: " ".join([rng.choice(FILTERS), *rng.choices(ARGUMENTS, k=rng.randrange(4))])
    return "".join(fill[each]() if each in fill else each for each in rng.choice(FORMS))


@pytest.mark.parametrize("seed", range(2))
def test_what_the_rules_allow_never_starts_the_other_program(tmp_path, seed):
    stubs = tmp_path / "bin"
    stubs.mkdir()
    for name in ("env", "xargs", "sh", "bash", "true", *FILTERS):
        (stubs / ("ok" if name == "true" else name)).symlink_to(shutil.which(name))
    for name, body in (("bad", "echo >> ran"), ("timeout", 'shift; exec "$@"')):
        (stubs / name).write_text(f"#!/bin/sh\n{body}\n")
        (stubs / name).chmod(0o755)
    (tmp_path / "secret").write_text("hidden 1 out\n")
    rng, counts = random.Random(seed), {"allowed": 0, "ran": 0}
    for _ in range(700):
        command = line(rng, 3)
        for _ in range(rng.choice((0, 0, 1, 2))):
            at = rng.randrange(len(command) + 1)
            command = command[:at] + rng.choice(NOISE) + command[at:]
        narrow, guarded = (
            permission_for(rules, BASH, {"command": command}, None, "/", CURRENT) == "allow"
            for rules in (Rules(allow=("bash(ok *)",)), Rules(allow=("*",), deny=("bash(bad *)",)))
        )
        if "tail" in command and "-f" in command and not narrow:  # It would never end.
            continue
        bash, env = [stubs / "bash", "-c", command], {"PATH": str(stubs)}
        done = subprocess.run(bash, cwd=tmp_path, env=env, input=b"", capture_output=True, timeout=60)
        assert not (narrow and (b"hidden" in done.stdout or b"secret" in done.stdout)), command
        ran, redirected = (tmp_path / "ran").exists(), (tmp_path / "out").exists()
        assert not (ran and (narrow or guarded)), command
        assert not (redirected and narrow), command
        for name in ("ran", "out"):
            (tmp_path / name).unlink(missing_ok=True)
        counts["allowed"] += narrow
        counts["ran"] += ran
    assert min(counts.values()) > 30

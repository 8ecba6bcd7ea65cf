"""Scripted work, and a way to time a whole process that does it."""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from support.model import ScriptedModel, call, say, stop, use
from support.user import BIN, User

KIB = "The quick brown fox jumps high.\n" * 32
PACE_S = 0.002  # between two deltas, so that each is a network read of its own

# A small parent, since a child's peak memory starts at its parent's.
LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
print(time.perf_counter() - started, mib, usage.ru_utime + usage.ru_stime, file=sys.stderr)
sys.exit(status != 0)
"""


class Sample(NamedTuple):
    seconds: float
    mib: float
    cpu: float


@cache
def _reply(kind, size):
    if kind == "input":
        return call("write", {"path": "out.txt", "content": KIB * size}, size=16) + stop("tool_calls")
    if kind == "paced":
        return [step for event in say(*[" word"] * size) for step in (event, PACE_S)]
    if kind == "calls":
        return use(*[("read", {"path": "note.txt"})] * size)
    return say(*[" word"] * size)


def _replies(user, kind, size):
    if kind != "turns":
        yield _reply(kind, size)
        return
    for turn in range(size):
        # Each result differs, or the journal would store it once.
        (user.workspace / "note.txt").write_text(f"{turn:08}{KIB[8:]}")
        yield use(("read", {"path": "note.txt"}))


def _script(user, model, kind, size):
    replies = _replies(user, kind, size)
    if kind != "turns":
        _reply(kind, size)  # made before the clock starts

    def respond(request):
        model.requests.clear()
        is_summary = "Summarise this" in str(request["messages"][-1]["content"])
        return say("Summary.") if is_summary else next(replies, None) or say("Done.")

    model.respond = respond


@contextmanager
def bench_user():
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        user = User(Path(folder), model)
        (user.workspace / "note.txt").write_text(KIB)
        yield user, model


def timed(user, *command):
    with (user.folder / "out").open("wb") as out:
        launcher = [sys.executable, "-I", "-S", "-c", LAUNCHER, *map(str, command)]
        streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": subprocess.PIPE}
        ran = subprocess.run(launcher, cwd=user.workspace, env=user.env, **streams)
    assert ran.returncode == 0, ran.stderr.decode()
    return Sample(*map(float, ran.stderr.split()[-3:]))


def agentctl(*options):
    return [BIN / "agentctl", "run", "--json", "--allow", "write", "--max-turns", "99999", *options, "Go."]


def do_work(user, model, work, command):
    """`work` is deltas-N, paced-N, input-KIB, turns-N or calls-N. A sample counts only if all of it was done."""
    kind, size = work.split("-")[0], int(work.split("-")[1])
    _script(user, model, kind, size)
    sample = timed(user, *command)
    with (user.folder / "out").open("rb") as out:
        printed = Counter(json.loads(line)["type"] for line in out)
    if kind == "input":
        assert user.read("out.txt") == KIB * size and printed["tool_input_delta"] >= size * 64
    else:
        assert printed["tool_completed" if kind in ("turns", "calls") else "text_delta"] == size
    return sample

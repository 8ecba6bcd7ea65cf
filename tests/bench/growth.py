"""Ten times the work: time, memory, and what is stored."""

import shutil

from bench.harness import agentctl, bench_user, do_work, timed
from support.user import BIN

SESSIONS = 10_000
ROUNDS = 3


def _compare(what, small, large):
    figures = f"{small.seconds:5.2f} s {small.mib:3.0f} MiB -> {large.seconds:5.2f} s {large.mib:3.0f} MiB"
    print(f"{what:48}{figures}  {large.seconds / small.seconds:4.1f}x the time")


def _run(work, *options):
    with bench_user() as (user, model):
        return do_work(user, model, work, agentctl(*options))


def _long_session(turns):
    with bench_user() as (user, model):
        do_work(user, model, f"turns-{turns}", agentctl("--id", "s"))
        print(f"the journal of {turns} turns: {user.journal('s').stat().st_size:,} B")
        return [
            min(timed(user, BIN / "agentctl", *command) for _ in range(ROUNDS))
            for command in (("resume", "s"), ("replay", "s"))
        ]


def _listing():
    with bench_user() as (user, _):
        user("run", "--id", "s", "Go.")
        for n in range(SESSIONS - 1):
            shutil.copytree(user.journal("s").parent, user.journal(f"s{n}").parent)
        best = min(timed(user, BIN / "agentctl", "sessions", "--json", "--limit", SESSIONS) for _ in range(ROUNDS))
        assert (user.folder / "out").read_bytes().count(b"\n") == SESSIONS
    print(f"sessions, all {SESSIONS:,}: {best.seconds:.2f} s")


def main():
    for small, large in (("deltas-20000", "deltas-200000"), ("input-256", "input-2560"), ("calls-100", "calls-1000")):
        _compare(f"{small} -> {large}", *(min(_run(work) for _ in range(ROUNDS)) for work in (small, large)))
    window = ("--context-window", "32000")
    compacted = (min(_run(work, *window) for _ in range(ROUNDS)) for work in ("turns-200", "turns-2000"))
    _compare("200 -> 2,000 turns in a 32,000-token window", *compacted)
    for what, small, large in zip(("open to resume", "replay"), _long_session(200), _long_session(2000), strict=True):
        _compare(f"{what}, 200 -> 2,000 turns", small, large)
    _listing()

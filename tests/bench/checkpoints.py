"""Snapshots of a work tree of 50,000 files, beside `git status`."""

import asyncio
import os
import subprocess
import tempfile
import time
from pathlib import Path

from agentctl_shell.checkpoints.capture import capture

FILES = 50_000
ROUNDS = 7


def _timed(job):
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def _bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def main():
    with tempfile.TemporaryDirectory() as home:
        workspace, session = Path(home, "work"), Path(home, "session")
        session.mkdir()
        files = [workspace / f"{number // 1000}/{number // 25}/{number}.txt" for number in range(FILES)]
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(os.urandom(1000).hex())
        env = {"PATH": os.environ["PATH"], "HOME": home}

        def git(*arguments):
            settings = ("user.name=b", "user.email=b@example.com", "gc.auto=0", "core.bigFileThreshold=1k")
            command = ["git", *(word for each in settings for word in ("-c", each)), *arguments]
            subprocess.run(command, cwd=workspace, env=env, check=True, capture_output=True)

        def snapshot(label):
            return _timed(lambda: asyncio.run(capture(label, folder=session, workspace=workspace, env=env)))

        for command in (["init"], ["add", "."], ["commit", "-m", "all"]):
            git(*command)
        first, stored = snapshot("before"), _bytes_in(session)
        print(f"the first snapshot of {_bytes_in(workspace / '0') * 50 >> 20} MiB: {first:.2f} s, {stored:,} B stored")
        times = {"git status": [], "after a run that changed 10 files": [], "before the next run": []}
        for round in range(ROUNDS):
            for file in files[round :: FILES // 10]:
                file.write_text(os.urandom(1000).hex())
            measured = _timed(lambda: git("status")), snapshot("after"), snapshot("before")
            for series, seconds in zip(times.values(), measured, strict=True):
                series.append(seconds)
        for name, series in times.items():
            print(f"{name:36}{min(series) * 1000:6.0f} ms  {min(series) / min(times['git status']):4.1f}x")
        print(f"stored for each such run: {(_bytes_in(session) - stored) // ROUNDS:,} B")

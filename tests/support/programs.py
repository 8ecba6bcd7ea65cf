"""Helpers for tests of the Python API."""

import asyncio
import functools
import subprocess
import sys
import textwrap

PNG = bytes.fromhex(  # One grey pixel.
    "89504e470d0a1a0a0000000d49484452000000010000000108000000003a7e9b55"
    "0000000a49444154789c636000000002000148afa4710000000049454e44ae426082"
)


def in_a_loop(test):
    """Runs an async test."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(asyncio.wait_for(test(*arguments, **fixtures), 120))

    return run


def start_python(user, source, *arguments):
    """A program of the user's, which reports every leak and warning on stderr."""
    script = user.write("program.py", textwrap.dedent(source))
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-W", "always", script, *arguments]
    return subprocess.Popen(command, cwd=user.workspace, env=user.env, **pipes)


def completions(events):
    return [(event["outcome"], event["output"]) for event in events if event["type"] == "tool_completed"]

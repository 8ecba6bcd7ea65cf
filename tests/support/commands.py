"""Runs real supervised commands in a scratch workspace."""

import asyncio
import os
import subprocess
import time

from agentctl_core.effects import Execute
from agentctl_core.settings import ToolSpec
from agentctl_shell import disk
from agentctl_shell.ports import CallContext
from agentctl_shell.process.launch import Launch
from agentctl_shell.redaction import Redactor
from agentctl_shell.tools.bash import BashTool, ProcessTool
from agentctl_shell.tools.programs import ProgramTool

SECRET = "sk-test-0123456789"


class Call:
    def __init__(self, tool, scratch, input, timeout):
        key = os.urandom(16).hex()
        self.tool, self.folder = tool, scratch / f"{key}-1"
        self.effect = Execute("t", key[:8], key, 1, tool.spec.name, input, timeout)
        self.stop = None

    def _context(self):
        self.stop = asyncio.Event()
        return CallContext(self.folder, self.stop, print)

    def run(self):
        return self.tool.run(self.effect, self._context())

    def recover(self):
        return self.tool.recover(self.effect, self._context())

    def result(self):
        return asyncio.run(self.run())

    def finding(self):
        return asyncio.run(self.recover())


class Bench:
    def __init__(self, root):
        self.root, self.work, self.state = root, root / "work", root / "state"
        self.work.mkdir()
        self.launch = Launch(self.work, {"PATH": os.environ["PATH"]}, Redactor([SECRET]))

    @property
    def scratch(self):
        return self.state / "calls"

    def _call(self, tool, input, timeout):
        if not self.scratch.exists():
            disk.make_private(self.scratch)
            (self.scratch / disk.START_LOG).touch()
        return Call(tool, self.scratch, input, timeout)

    def process(self, id, action):
        return self._call(ProcessTool(self.launch), {"id": id, "action": action}, 30.0).result()

    def bash(self, command, limit=30.0, **more):
        return self._call(BashTool(self.launch), {"command": command, **more}, limit)

    def program(self, command, input=None):
        return self._call(ProgramTool(ToolSpec("lookup", "", {}), command, self.launch), input or {}, 30.0)

    def lines(self, name):
        path = self.work / name
        return path.read_text().split() if path.exists() else []

    async def pids(self, name, count=1):
        await until(lambda: len(self.lines(name)) >= count)
        return [int(line) for line in self.lines(name)]


async def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        await asyncio.sleep(0.01)


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "state=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")

"""Calls the file tools as the runner does."""

import asyncio

from agentctl_core.effects import Execute
from agentctl_shell.ports import CallContext
from agentctl_shell.redaction import Redactor
from agentctl_shell.tools.files import Workspace, file_tools

KEY = "sk-test-0123456789abcdef"


class Files:
    def __init__(self, base):
        self.base = base.resolve()
        self.root = self.base / "work"
        self.root.mkdir(parents=True)
        self.redactor = Redactor([KEY]).protect({"HOME": str(self.base)}, self.root)
        workspace = Workspace(
            self.root, (self.base / "extra",), (self.root / "state",), (self.base / "skills",), self.redactor
        )
        self.tools = {tool.spec.name: tool for tool in file_tools(workspace)}
        self.count = 0

    def put(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def prepare(self, name, **input):
        return asyncio.run(self.tools[name].prepare(input))

    def attempt(self, name, input, timeout=30, **fields):
        self.count += 1
        call = Execute("t", "c", f"{self.count:032x}", 1, name, input, timeout, **fields)
        return call, CallContext(self.base / "calls" / str(self.count), asyncio.Event(), print)

    def run(self, call, context):
        return asyncio.run(self.tools[call.name].run(call, context))

    def recover(self, call, context):
        return asyncio.run(self.tools[call.name].recover(call, context))

    def __call__(self, name, hidden=(), seen=None, **input):
        prepared = self.prepare(name, **input)
        return prepared.refusal or self.run(*self.attempt(name, input, path=prepared.path, hidden=hidden, seen=seen))

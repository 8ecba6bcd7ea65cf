"""What the model is offered. The machinery behind each tool is imported by its first call."""

import asyncio
from importlib import import_module

from agentctl_core.effects import Execute
from agentctl_core.inputs import Finding, Preparation
from agentctl_core.messages import ToolResult
from agentctl_core.settings import ToolEffect, ToolSpec
from agentctl_core.util.json import Json
from agentctl_shell.ports import CallContext, Tool
from agentctl_shell.tools.files.workspace import Access, Bounds, Refused, Workspace

_TEXT = {"type": "string"}
_FLAG = {"type": "boolean"}


def _spec(name: str, category: str, effect: ToolEffect, description: str, required: Json, optional: Json) -> ToolSpec:
    schema = {"type": "object", "properties": required | optional, "required": list(required)}
    return ToolSpec(
        name, description, schema, effect, category, subject="path", prepares=True, searches=category == "search"
    )


def file_tools(workspace: Workspace) -> list[Tool]:
    bounds = Bounds(workspace)
    return [tool(bounds) for tool in (Read, Write, Edit, Grep, Find)]


class _FileTool(Tool):
    access: Access
    stops_itself = True
    guards_secrets = True

    def __init__(self, bounds: Bounds) -> None:
        self.bounds = bounds

    def resolve(self, input: Json) -> str:
        given = input.get("path")
        return self.bounds.resolve(given or "." if self.access == "search" else given, self.access)

    async def prepare(self, input: Json) -> Preparation:
        try:
            return await self.inspect(self.resolve(input), input)
        except Refused as refused:
            return Preparation(refusal=refused.result)

    async def run(self, call: Execute, context: CallContext) -> ToolResult:
        try:
            path = self.resolve(call.input)
            if call.path not in (None, path):
                raise Refused("The path leads elsewhere than when the call was permitted. Nothing was done.", "denied")
            return await self.perform(path, call, context)
        except Refused as refused:
            return refused.result
        except OSError as error:
            if isinstance(error, FileNotFoundError | IsADirectoryError) and self.access != "change":
                from agentctl_shell.tools.files.content import Watch
                from agentctl_shell.tools.files.near_miss import no_file

                watch = Watch(call, context)
                return ToolResult(await asyncio.to_thread(no_file, path, self.bounds, call.hidden, watch), "error")
            return ToolResult(
                f"Can't {self.access} {call.input.get('path') or '.'}: {error.strerror or error}.", "error"
            )

    async def inspect(self, path: str, input: Json) -> Preparation:
        return Preparation(path)

    async def perform(self, path: str, call: Execute, context: CallContext) -> ToolResult:
        raise NotImplementedError


class Read(_FileTool):
    access = "read"
    spec = _spec(
        "read",
        "files",
        "read",
        "Read a file: text, an image or a PDF.",
        {"path": _TEXT},
        {
            "offset": {"type": "integer", "description": "First line, from 1"},
            "limit": {"type": "integer", "description": "Number of lines"},
        },
    )

    def anticipate(self) -> None:
        import_module("agentctl_shell.tools.files.read")

    async def perform(self, path: str, call: Execute, context: CallContext) -> ToolResult:
        from agentctl_shell.tools.files.read import read

        return await read(self.bounds, path, call, context)


class _Change(_FileTool):
    access = "change"

    async def inspect(self, path: str, input: Json) -> Preparation:
        from agentctl_shell.tools.files.write import prepare

        return await asyncio.to_thread(prepare, self.bounds, path, self.spec.name, input)

    async def perform(self, path: str, call: Execute, context: CallContext) -> ToolResult:
        from agentctl_shell.tools.files.write import change
        from agentctl_shell.writer import in_turn

        return await in_turn(lambda: change(self.bounds, path, self.spec.name, call, context))

    async def recover(self, call: Execute, context: CallContext) -> ToolResult | Finding:
        from agentctl_shell.tools.files.atomic_replace import recover
        from agentctl_shell.writer import in_turn

        return await in_turn(lambda: recover(call, context.folder))


class Write(_Change):
    spec = _spec(
        "write",
        "files",
        "write",
        "Create a file, or replace all of its content. To change a part, use edit.",
        {"path": _TEXT, "content": _TEXT},
        {},
    )


class Edit(_Change):
    spec = _spec(
        "edit",
        "files",
        "write",
        "Change part of a file: replace the text `old` with `new`. Read the file first and copy `old` exactly.",
        {"path": _TEXT, "old": _TEXT, "new": _TEXT},
        {"replace_all": _FLAG | {"description": "Replace every occurrence"}},
    )


class Grep(_FileTool):
    access = "search"
    spec = _spec(
        "grep",
        "search",
        "read",
        "Search inside files for a regular expression. Gives path:line:text.",
        {"pattern": _TEXT},
        {
            "path": _TEXT,
            "glob": {"type": "string", "description": "Only such files, e.g. *.py"},
            "ignore_case": _FLAG,
            "context": {"type": "integer", "description": "Lines to show around a match"},
        },
    )

    async def perform(self, path: str, call: Execute, context: CallContext) -> ToolResult:
        from agentctl_shell.tools.files.search import grep

        return await asyncio.to_thread(grep, self.bounds, path, call, context)


class Find(_FileTool):
    access = "search"
    spec = _spec(
        "find",
        "search",
        "read",
        "List files by name, e.g. *.py, or * for all files.",
        {"pattern": _TEXT},
        {"path": _TEXT},
    )

    async def perform(self, path: str, call: Execute, context: CallContext) -> ToolResult:
        from agentctl_shell.tools.files.search import find

        return await asyncio.to_thread(find, self.bounds, path, call, context)

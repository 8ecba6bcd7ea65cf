"""The `bash` tool, and `process` for the commands that it leaves running in the background."""

import os
from pathlib import Path

from agentctl_core.effects import Execute
from agentctl_core.inputs import Finding, Preparation
from agentctl_core.messages import ToolResult
from agentctl_core.settings import ToolSpec
from agentctl_core.util.json import Json
from agentctl_shell.ports import CallContext, Tool
from agentctl_shell.process.launch import Launch
from agentctl_shell.tools.programs import SupervisedTool

BACKGROUND_SECONDS = 3600.0  # this ends a background command even if its session is never resumed


def shell_tools(launch: Launch) -> list[Tool]:
    return [BashTool(launch), ProcessTool(launch)]


class BashTool(SupervisedTool):
    spec = ToolSpec(
        name="bash",
        description="Run a shell command in the workspace and return its output.",
        schema={
            "type": "object",
            "properties": {
                "command": {"type": "string"},
                "timeout": {"type": "number", "exclusiveMinimum": 0, "description": "Seconds"},
                "background": {"type": "boolean", "description": "Only for a server that must keep running"},
            },
            "required": ["command"],
            "additionalProperties": False,
        },
        effect="write",
        category="shell",
        subject="command",
    )

    async def prepare(self, input: Json) -> Preparation:
        """Resolve the folder of a leading `cd`, which an allow rule covers only inside the workspace."""
        return Preparation(path=self._resolve(input["folder"]))

    def _resolve(self, folder: str) -> str:
        return os.path.realpath(self._launch.workspace / folder)

    async def run(self, call: Execute, context: CallContext) -> ToolResult:
        from agentctl_core.permissions.harmless import leading_folder
        from agentctl_shell.process import supervised_call

        if call.path and self._resolve(leading_folder(call.input["command"]) or "") != call.path:
            return ToolResult("The folder of `cd` has changed since the rules saw it. Nothing was run.", "error")
        in_background = bool(call.input.get("background"))
        if in_background:
            from agentctl_shell.process import background

            background.register(context.folder, call.call_id)
        limit = max(call.timeout, BACKGROUND_SECONDS) if in_background else call.timeout
        timeout = min(limit, call.input.get("timeout") or limit)
        # Without "--", a command that begins with a dash would be read as bash's own options.
        argv = ("bash", "-c", "--", call.input["command"])
        command = supervised_call.Command(argv, timeout, merge_stderr=True, background=in_background)
        return await supervised_call.run(command, call, context, self._launch)

    async def recover(self, call: Execute, context: CallContext) -> ToolResult | Finding:
        from agentctl_shell.process import supervised_call

        return await supervised_call.recover(call, context, self._launch, background=bool(call.input.get("background")))

    async def finish(self, scratch: Path) -> None:
        from agentctl_shell.process import background

        await background.stop_all(scratch, self._launch)


class ProcessTool(Tool):
    spec = ToolSpec(
        name="process",
        description="Show the output of a background command, or stop it.",
        schema={
            "type": "object",
            "properties": {"id": {"type": "string"}, "action": {"type": "string", "enum": ["output", "stop"]}},
            "required": ["id", "action"],
            "additionalProperties": False,
        },
        effect="idempotent",
        category="shell",
        preapproved=True,
    )

    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    async def run(self, call: Execute, context: CallContext) -> ToolResult:
        from agentctl_shell.process import background

        folders = dict(background.listed(context.folder.parent))  # Of two calls with one id, the later counts.
        if not (folder := folders.get(call.input["id"])):
            ids = ", ".join(f'"{each}"' for each in folders)
            advice = f"The ids are: {ids}." if ids else "Start one with bash and background: true."
            return ToolResult(f"No background command has that id on this machine. {advice}", "error")
        act = background.stop if call.input["action"] == "stop" else background.report
        return ToolResult(await act(folder, self._launch))

"""The `bash` tool."""

from agentctl_core.effects import Execute
from agentctl_core.messages import ToolResult
from agentctl_core.settings import ToolSpec
from agentctl_shell.ports import CallContext, Tool
from agentctl_shell.process.launch import Launch as Launch
from agentctl_shell.tools.programs import ProgramTool as ProgramTool
from agentctl_shell.tools.programs import SupervisedTool


def shell_tools(launch: Launch) -> list[Tool]:
    return [BashTool(launch)]


class BashTool(SupervisedTool):
    spec = ToolSpec(
        name="bash",
        description="Run a shell command in the workspace and return its output.",
        schema={
            "type": "object",
            "properties": {
                "command": {"type": "string"},
                "timeout": {"type": "number", "exclusiveMinimum": 0, "description": "Seconds"},
            },
            "required": ["command"],
            "additionalProperties": False,
        },
        effect="write",
        category="shell",
        subject="command",
    )

    async def run(self, call: Execute, context: CallContext) -> ToolResult:
        from agentctl_shell.process import supervised_call

        timeout = min(call.timeout, call.input.get("timeout") or call.timeout)
        # Without "--", a command that begins with a dash would be read as bash's own options.
        argv = ("bash", "-c", "--", call.input["command"])
        return await supervised_call.run(
            supervised_call.Command(argv, timeout, merge_stderr=True), call, context, self._launch
        )

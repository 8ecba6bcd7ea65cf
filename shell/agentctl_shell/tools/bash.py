"""The tools that run a command: `bash`, and the programs that a config names."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import frozen

from agentctl_core.effects import Execute
from agentctl_core.inputs import Finding
from agentctl_core.messages import ToolResult
from agentctl_core.settings import ToolSpec
from agentctl_core.util.json import dumps
from agentctl_shell.ports import CallContext, Tool
from agentctl_shell.redaction import Redactor

if TYPE_CHECKING:
    from agentctl_shell.process.sandbox import Sandbox


@frozen
class Launch:
    """Where and how a session's processes start."""

    workspace: Path
    env: Mapping[str, str]  # already free of keys
    redactor: Redactor
    sandbox: "Sandbox | None" = None


class _SupervisedTool(Tool):
    stops_itself = True

    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def anticipate(self) -> None:
        """A call is on its way: have a supervisor ready for it."""
        from agentctl_shell.process import launcher

        launcher.prepare()

    async def recover(self, call: Execute, context: CallContext) -> ToolResult | Finding:
        from agentctl_shell.process import supervised_call

        return await supervised_call.recover(call, context, self._launch)


class BashTool(_SupervisedTool):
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


class ProgramTool(_SupervisedTool):
    """The input arrives as JSON on stdin, stdout is the result, and a non-zero exit is an error."""

    def __init__(self, spec: ToolSpec, command: Sequence[str], launch: Launch) -> None:
        super().__init__(launch)
        self.spec = spec
        self._argv = tuple(command)

    async def run(self, call: Execute, context: CallContext) -> ToolResult:
        from agentctl_shell.process import supervised_call

        command = supervised_call.Command(self._argv, call.timeout, stdin=dumps(call.input) + b"\n")
        return await supervised_call.run(command, call, context, self._launch)

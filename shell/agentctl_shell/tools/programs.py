"""Tools that run a program under a supervisor."""

from collections.abc import Sequence

from agentctl_core.effects import Execute
from agentctl_core.inputs import Finding
from agentctl_core.messages import ToolResult
from agentctl_core.settings import ToolSpec
from agentctl_core.util.json import dumps
from agentctl_shell.ports import CallContext, Tool
from agentctl_shell.process.launch import Launch


class SupervisedTool(Tool):
    """Imports `process` late, since many runs start no command."""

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


class ProgramTool(SupervisedTool):
    """The input arrives as JSON on stdin, stdout is the result, and a non-zero exit is an error."""

    def __init__(self, spec: ToolSpec, command: Sequence[str], launch: Launch) -> None:
        super().__init__(launch)
        self.spec = spec
        self._argv = tuple(command)

    async def run(self, call: Execute, context: CallContext) -> ToolResult:
        from agentctl_shell.process import supervised_call

        command = supervised_call.Command(self._argv, call.timeout, stdin=dumps(call.input) + b"\n")
        return await supervised_call.run(command, call, context, self._launch)

"""The tool. It costs a run nothing until it is called, since the SDK takes a second to import."""

import asyncio
from collections.abc import Mapping

from agentctl_core.effects import Execute
from agentctl_core.inputs import Finding
from agentctl_core.messages import ToolResult
from agentctl_core.settings import DELEGATE, ToolSpec
from agentctl_shell.config import Options
from agentctl_shell.errors import UsageError, import_extra
from agentctl_shell.ports import CallContext, Tool
from agentctl_shell.tools.a2a.marker import Marker

DEFAULT_TIMEOUT_S = 3600.0  # unless --tool-timeout is set: its default suits one command, and not a whole task


class DelegateTool(Tool):
    spec = ToolSpec(DELEGATE, "", {}, category="agents")  # `build_settings` writes the one that the model sees
    stops_itself = True
    recovers_anywhere = True

    def __init__(self, options: Options, env: Mapping[str, str]) -> None:
        self._agents, self._env = options.agents, env
        self._has_timeout = "tool_timeout" in {*options.remembered(), *options.agents.get(options.agent or "", ())}

    async def run(self, call: Execute, context: CallContext) -> ToolResult:
        marker = Marker(context.folder, call.place)
        await marker.keep(may_be_sent=False)
        try:
            return await self._delegate(call, context, marker)
        except UsageError as error:
            return ToolResult(f"The task was not sent. {error}", "error")

    async def recover(self, call: Execute, context: CallContext) -> ToolResult | Finding:
        marker = Marker(context.folder, call.place)
        marker.read()
        if not marker.may_be_sent:
            return "not_started"
        try:
            result = await self._delegate(call, context, marker)
        except UsageError as error:
            context.progress(str(error))
            return "unknown"
        return "unknown" if result.outcome == "unknown" else result

    async def _delegate(self, call: Execute, context: CallContext, marker: Marker) -> ToolResult:
        agent = self._agents.get(call.input["agent"], {})
        if "url" not in agent:
            raise UsageError(f"No remote agent {call.input['agent']!r} is configured.")
        token = self._env.get(agent.get("token_env", ""), "").strip()
        if "token_env" in agent and not (token and token.isascii() and token.isprintable()):
            raise UsageError(f"Set {agent['token_env']} to the remote agent's token.")
        await asyncio.to_thread(import_extra, "a2a.client", "a2a")
        from agentctl_shell.tools.a2a.connection import connect
        from agentctl_shell.tools.a2a.delegation import Delegation

        async with connect(agent["url"], token, self._env, context.traceparent) as remote:
            delegation = Delegation(remote, call, context, marker)
            return await delegation.run(call.timeout if self._has_timeout else DEFAULT_TIMEOUT_S)

"""`agentctl acp`."""

import os
import stat

from agentctl.cli.context import Given, rendered, stop_on_signal, with_sessions
from agentctl.cli.options import with_run_options
from agentctl_shell.errors import UsageError, import_extra
from agentctl_shell.sessions.service import Sessions


@with_run_options(without=("workspace", "one_turn", "reset_rules"))
def acp(*, given: Given) -> None:
    """Be an editor's agent, over the Agent Client Protocol on stdin and stdout. The editor names the workspace."""
    import_extra("acp", "acp")
    if any(stat.S_IFMT(os.fstat(stream).st_mode) not in (stat.S_IFIFO, stat.S_IFSOCK) for stream in (0, 1)):
        raise UsageError(
            "`acp` talks to an editor through pipes on stdin and stdout. "
            "Name it in the editor's settings, or use `agentctl chat` in a terminal."
        )
    from agentctl.acp.agent import EditorAgent, serve

    async def serve_until_signal(sessions: Sessions) -> None:
        await serve(EditorAgent(sessions, given, lambda line: rendered(line, given)), stop_on_signal())

    with_sessions(given, serve_until_signal, to_start=True)

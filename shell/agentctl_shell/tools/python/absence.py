"""A journal can't hold a Python function, so a process that resumes a session may lack one that it relies on."""

from collections.abc import Callable, Collection

from agentctl_core.settings import DELEGATE, SUBMIT_PLAN, Settings
from agentctl_shell.config import Options
from agentctl_shell.errors import UsageError

_REMEDY = "Continue it from the program that began it, or give --tools-from FILE.py"


def check_nothing_is_lost(
    previous: Settings, options: Options, tools: Collection[str], hooks: Collection[str], notify: Callable[[str], None]
) -> None:
    """`tools` and `hooks` are the names of those that this process has."""
    # A program's hook is named NAME#N, and goes only when the user replaces it.
    lost = [hook for hook in previous.hooks if "#" not in hook.name and hook.name not in hooks]
    if (guards := [hook.name for hook in lost if hook.guard]) and not options.reset_rules:
        raise UsageError(
            f"The session is guarded by Python hooks that this process lacks: {', '.join(guards)}. "
            f"{_REMEDY}. --reset-rules goes on without them."
        )
    wanted = set(options.tools or ()) - {DELEGATE, SUBMIT_PLAN, *tools}
    if missing := [spec.name for spec in previous.tools if spec.name in wanted and spec.category != "mcp"]:
        raise UsageError(
            f"The session uses tools that this process lacks: {', '.join(missing)}. {_REMEDY}, or other --tools."
        )
    if lost:
        notify(f"Going on without these Python hooks: {', '.join(hook.name for hook in lost)}.")

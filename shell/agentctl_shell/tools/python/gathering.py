"""The Python tools and hooks of one run: the host's own, those of `--tools-from`, and those of plugins."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from agentctl_core.settings import Hook
from agentctl_shell.errors import UsageError
from agentctl_shell.ports import Tool
from agentctl_shell.runtime.executor import HookRunner
from agentctl_shell.tools.hooks import run_callable_hook
from agentctl_shell.tools.python import plugins
from agentctl_shell.tools.python.decorators import PythonHook, PythonTool
from agentctl_shell.tools.python.discovery import has_plugins
from agentctl_shell.tools.python.tool import bind


def gather(
    given: Sequence[PythonTool | PythonHook], files: Sequence[Path], session: str, workspace: Path
) -> tuple[list[Tool], list[tuple[Hook, HookRunner]]]:
    found = [*given, *(each for file in files for each in plugins.from_file(file))]
    found += plugins.from_plugins() if has_plugins() else []
    found = [each for at, each in enumerate(found) if each not in found[:at]]  # a file may import a plugin's tool
    hooks: dict[str, tuple[Hook, HookRunner]] = {}
    for function, hook in ((each.function, each.hook) for each in found if isinstance(each, PythonHook)):
        if hook.name in hooks:
            raise UsageError(f"Two hooks are named `{hook.name}`. Give one another, with @hook(name=…).")
        hooks[hook.name] = hook, partial(run_callable_hook, function)
    return [bind(each, session, workspace) for each in found if isinstance(each, PythonTool)], list(hooks.values())

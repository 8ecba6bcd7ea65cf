"""Finds a run's Python tools and hooks: the host's own, those of `--tools-from`, and those of installed plugins.

Every run asks, and most have none, so the rest of this package is imported only when there are some.
"""

import json
import sys
import traceback
import zlib
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from functools import lru_cache, partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from agentctl_core.inputs import Verdict
from agentctl_core.settings import DELEGATE, SUBMIT_PLAN, Hook, Settings
from agentctl_core.util.json import Json
from agentctl_shell.config import Options
from agentctl_shell.errors import UsageError
from agentctl_shell.ports import Tool

if TYPE_CHECKING:
    from agentctl_shell.tools.python.decorators import PythonHook, PythonTool

    Declared = PythonTool | PythonHook

GROUP = "agentctl.plugins"
MAX_FILE_BYTES = 4 * 2**20

_REMEDY = "Continue it from the program that began it, or give --tools-from FILE.py"

BoundHook = tuple[Hook, Callable[[Json, float], Awaitable[Verdict]]]


def has_plugins() -> bool:
    return bool(_entry_points(tuple(sys.path)))


@lru_cache(maxsize=1)
def _entry_points(search_path: tuple[str, ...]) -> list[EntryPoint]:
    """The argument is the key of the cache: a server must not read every package's metadata for each run."""
    return sorted(entry_points(group=GROUP), key=lambda each: (each.name, each.value))


def gather(
    given: "Sequence[Declared]", files: Sequence[Path], session: str, workspace: Path, deps: object = None
) -> tuple[list[Tool], list[BoundHook]]:
    from agentctl_shell.tools.hooks import run_callable_hook
    from agentctl_shell.tools.python.decorators import PythonHook, PythonTool
    from agentctl_shell.tools.python.tool import bind

    found = [*given, *(each for file in files for each in from_file(file)), *from_plugins()]
    found = [each for at, each in enumerate(found) if each not in found[:at]]  # a file may import a plugin's tool
    hooks: dict[str, BoundHook] = {}
    for function, hook in ((each.function, each.hook) for each in found if isinstance(each, PythonHook)):
        if hook.name in hooks:
            raise UsageError(f"Two hooks are named `{hook.name}`. Give one another, with @hook(name=…).")
        hooks[hook.name] = hook, partial(run_callable_hook, function)
    tools = [bind(each, session, workspace, deps) for each in found if isinstance(each, PythonTool)]
    return tools, list(hooks.values())


def check_nothing_is_lost(
    previous: Settings, options: Options, tools: Collection[str], hooks: Collection[str], notify: Callable[[str], None]
) -> None:
    """A journal can't hold a Python function, so a process that resumes a session may lack one that it relies on.

    `tools` and `hooks` are the names of those that this process has.
    """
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


def from_file(path: Path) -> "list[Declared]":
    source = _read(path)
    module = ModuleType(f"agentctl_tools_{zlib.crc32(bytes(path)):08x}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # where string annotations are resolved
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # last, so that its neighbours can't stand in for installed modules
    try:
        exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
        declared = _declared(vars(module).values())
    except (Exception, SystemExit) as error:
        raise UsageError(_blame(path, error)) from None
    if not declared:
        raise UsageError(f"{path} has no tool or hook. Put @tool, from agentctl, on the functions to offer.")
    return declared


def from_plugins() -> "list[Declared]":
    """An entry point names a module, one function, or a list of functions."""
    declared = []
    for entry in _entry_points(tuple(sys.path)):
        try:
            target = entry.load()
            if not (found := _offered(target)):
                raise UsageError("it has no @tool or @hook")
        except (Exception, SystemExit) as error:  # to go on without it might drop a guard
            package = entry.dist.name if entry.dist else entry.name
            raise UsageError(
                f"The plugin {entry.value} can't be loaded: {_cause(error)}. Mend or uninstall the package {package}."
            ) from None
        declared += found
    return declared


def _offered(target: Any) -> "list[Declared]":
    if isinstance(target, ModuleType):
        return _declared(vars(target).values())
    listed = [target] if callable(target) else list(target)
    if len(found := _declared(listed)) < len(listed):
        raise UsageError("it names something that is no @tool or @hook")
    return found


def _declared(values: Iterable[Any]) -> "list[Declared]":
    from agentctl_shell.tools.python.decorators import as_hook, as_tool, is_hook, is_tool

    return [as_tool(each) if is_tool(each) else as_hook(each) for each in values if is_tool(each) or is_hook(each)]


def _read(path: Path) -> bytes | str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Can't read {path}: {error.strerror}. Check the path given to --tools-from.") from None
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB. Import the bulk from another module.")
    encoding = json.detect_encoding(data)
    return data if encoding == "utf-8" else data.decode(encoding, "replace")  # Python itself reads a `coding:` line.


def _blame(path: Path, error: BaseException) -> str:
    if isinstance(error, SyntaxError) and error.filename == str(path):
        return f"{path}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == str(path)]
    return f"{path}, line {lines[-1]}: {_cause(error)}" if lines else f"{path}: {_cause(error)}"


def _cause(error: BaseException) -> str:
    from agentctl_shell.tools.python.convert import explain

    return str(error) if isinstance(error, UsageError) else explain(error)

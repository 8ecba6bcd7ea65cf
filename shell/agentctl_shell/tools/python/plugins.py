"""The tools and hooks of `--tools-from` files and of installed plugins."""

import codecs
import sys
import traceback
import zlib
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from agentctl_shell.errors import UsageError
from agentctl_shell.tools.python.convert import explain
from agentctl_shell.tools.python.decorators import PythonHook, PythonTool, as_hook, as_tool, is_hook, is_tool
from agentctl_shell.tools.python.discovery import GROUP

MAX_FILE_BYTES = 4 * 2**20

Declared = PythonTool | PythonHook


def from_file(path: Path) -> list[Declared]:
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


def from_plugins() -> list[Declared]:
    """An entry point names a module, one function, or a list of functions."""
    from importlib.metadata import entry_points

    declared = []
    for entry in sorted(entry_points(group=GROUP), key=lambda each: (each.name, each.value)):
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


def _offered(target: Any) -> list[Declared]:
    if isinstance(target, ModuleType):
        return _declared(vars(target).values())
    listed = [target] if callable(target) else list(target)
    if len(found := _declared(listed)) < len(listed):
        raise UsageError("it names something that is no @tool or @hook")
    return found


def _declared(values: Iterable[Any]) -> list[Declared]:
    return [as_tool(each) if is_tool(each) else as_hook(each) for each in values if is_tool(each) or is_hook(each)]


def _read(path: Path) -> bytes | str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Can't read {path}: {error.strerror}. Check the path given to --tools-from.") from None
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB. Import the bulk from another module.")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16", "replace") if is_utf16 else data


def _blame(path: Path, error: BaseException) -> str:
    if isinstance(error, SyntaxError) and error.filename == str(path):
        return f"{path}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == str(path)]
    return f"{path}, line {lines[-1]}: {_cause(error)}" if lines else f"{path}: {_cause(error)}"


def _cause(error: BaseException) -> str:
    return str(error) if isinstance(error, UsageError) else explain(error)

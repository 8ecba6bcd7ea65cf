"""From what a Python program passes to what the shell takes."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_origin

from attrs import frozen

from agentctl.api.events import check_callbacks
from agentctl.api.options import FilePath, RunOptions
from agentctl_core.messages import Image
from agentctl_shell.config import validators
from agentctl_shell.config.sources import checked
from agentctl_shell.errors import UsageError
from agentctl_shell.models.builtin import SCRIPT
from agentctl_shell.models.script import Script
from agentctl_shell.sessions import request
from agentctl_shell.tools.python.decorators import PythonHook, PythonTool, as_hook, as_tool
from agentctl_shell.tools.python.schema import schema_of

Images = Sequence[FilePath | bytes]

_OF_A_RUN = ("id", "images", "record", "on_event", "on_text", "on_finish")


@frozen
class Keywords:
    given: dict[str, Any]  # as the flags of `run` would give them
    functions: Sequence[PythonTool | PythonHook]
    answer_type: Any  # None unless `output_schema` is a type
    script: Script | None


def read_keywords(options: Mapping[str, Any], tools: Any, hooks: Any) -> Keywords:
    """Checked now, so that a mistake is reported on the line that made it."""
    given, script = without_script(options)
    if misplaced := [name for name in _OF_A_RUN if name in given]:
        raise UsageError(f"`{misplaced[0]}` belongs to one run. Give it to agent.run(...), not to Agent(...).")
    if "api_key" in given:
        raise UsageError("Keys come from the environment. Set the provider's variable, such as OPENAI_API_KEY.")
    if isinstance(tools, Mapping):
        raise UsageError("tools= lists functions and names. Give a table of programs as programs=.")
    chosen = [as_tool(each) if callable(each) else each for each in _listed(tools, "tools")]
    if tools is not None:
        given["tools"] = [each.spec.name if isinstance(each, PythonTool) else each for each in chosen]
    hooked = [as_hook(each) if callable(each) else each for each in _listed(hooks, "hooks")]
    given["hooks"] = [each for each in hooked if not isinstance(each, PythonHook)] or None
    if isinstance(given.get("store"), os.PathLike):
        given["store"] = os.path.abspath(given["store"])
    schema = given.get("output_schema")
    if answer_type := schema if isinstance(schema, type) or get_origin(schema) else None:
        given["output_schema"] = schema_of(answer_type, "output_schema")
    functions = [each for each in (*chosen, *hooked) if isinstance(each, PythonTool | PythonHook)]
    return Keywords(checked(given), functions, answer_type, script)


def without_script(options: Mapping[str, Any]) -> tuple[dict[str, Any], Script | None]:
    """A session can store only the name of its model."""
    model = options.get("model")
    return ({**options, "model": SCRIPT}, model) if isinstance(model, Script) else (dict(options), None)


def check_run_keywords(how: RunOptions) -> None:
    if how.keys() & {"session", "resume"}:
        raise UsageError("To continue a session, call agent.resume(session, message). To name a new one, give id=.")
    if unknown := sorted(how.keys() - RunOptions.__annotations__.keys()):
        raise UsageError(f"A run takes no `{unknown[0]}`. Options go to Agent(...).")
    check_callbacks(on_finish=how.get("on_finish"))  # `collect` checks the others


def _listed(value: Any, name: str) -> list[Any]:
    if value is None:
        return []
    if isinstance(value, str | bytes | os.PathLike | Mapping) or callable(value):
        return [value]
    if not isinstance(value, Iterable):
        raise UsageError(f"{name}= takes a list, not {type(value).__name__}.")
    return list(value)


def load_images(images: Images) -> tuple[Image, ...]:
    return request.load_images([_source(each, f"images[{n}]") for n, each in enumerate(_listed(images, "images"))])


def _source(image: object, where: str) -> Path | bytes:
    if isinstance(image, str | os.PathLike):
        return Path(validators.path(image, where))
    if not isinstance(image, bytes):
        raise UsageError(f"{where} must be a path or bytes, not {type(image).__name__}.")
    return image

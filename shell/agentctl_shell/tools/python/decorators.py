"""The `tool` and `hook` decorators. They only mark a function, which stays an ordinary one."""

import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar, cast, get_args, overload

from attrs import frozen

from agentctl_core.settings import Hook, HookPoint, ToolEffect, ToolSpec
from agentctl_shell.config import validators
from agentctl_shell.config.options import SECONDS, YEAR
from agentctl_shell.errors import UsageError
from agentctl_shell.tools.python.schema import UndefinedType
from agentctl_shell.tools.python.signatures import Signature, read_signature, signature_of

Function = TypeVar("Function", bound=Callable[..., Any])

MARK = "__agentctl__"
_CHECKS: dict[str, validators.Check] = {
    "name": validators.portable_name,
    "description": validators.text,
    "effect": validators.one_of(*get_args(ToolEffect)),
    "category": validators.portable_name,
    "timeout": validators.number(*SECONDS),
    "rate_limit": validators.number(1, 10**6, whole=True),
    "cache_seconds": validators.number(0, YEAR),
    "batched": validators.boolean,
    "on": validators.one_of(*get_args(HookPoint)),
    "guard": validators.boolean,
    "tools": lambda value, where: tuple(validators.names(value, where)),
}
_RESERVED_CATEGORIES = ("artifacts", "agents", "plan", "mcp")


@frozen
class PythonTool:
    function: Callable[..., Any]
    spec: ToolSpec
    signature: Signature


@frozen
class PythonHook:
    function: Callable[..., Any]
    hook: Hook


@overload
def tool(function: Function, /) -> Function: ...
@overload
def tool(
    *,
    effect: ToolEffect = "write",
    name: str | None = None,
    description: str | None = None,
    category: str = "python",
    timeout: float | None = None,
    rate_limit: int | None = None,
    cache_seconds: float | None = None,
    batch: bool = False,
) -> Callable[[Function], Function]: ...
def tool(
    function: Any = None,
    /,
    *,
    effect: ToolEffect = "write",
    name: str | None = None,
    description: str | None = None,
    category: str = "python",
    timeout: float | None = None,
    rate_limit: int | None = None,
    cache_seconds: float | None = None,
    batch: bool = False,
) -> Any:
    """Make a function a tool. Its signature gives the schema, and its docstring the description."""

    def mark(function: Any) -> Any:
        _check_function(function, '@tool(effect="read")')
        given = {"name": name or _name(function), "description": description, "effect": effect, "category": category}
        pacing = {"timeout": timeout, "rate_limit": rate_limit, "cache_seconds": cache_seconds, "batched": batch}
        options = _checked("@tool", given | pacing)
        if cache_seconds and effect != "read":
            raise UsageError('@tool: cache_seconds needs effect="read": a cached call is not run.')
        if category in _RESERVED_CATEGORIES:
            raise UsageError(f"@tool: the category `{category}` is agentctl's own. Choose another.")
        if next(iter(signature_of(function, options["name"]).parameters), None) not in ("self", "cls"):
            with suppress(UndefinedType):  # a type may be defined further down; `as_tool` looks again
                read_signature(function, options["name"], batch=batch)
        return _marked(function, options)

    return mark if function is None else mark(function)


def hook(
    on: HookPoint, *, tools: Sequence[str] = (), guard: bool = True, timeout: float = 30.0, name: str | None = None
) -> Callable[[Function], Function]:
    """Make a function a hook. It is given the JSON that a hook program reads, as a dict."""
    if callable(on):
        raise UsageError('@hook needs to know when to run, as in @hook(on="before_tool").')

    def mark(function: Function) -> Function:
        _check_function(function, '@hook(on="before_tool")')
        given = {"name": name or _name(function), "on": on, "guard": guard, "tools": tools, "timeout": timeout}
        options = _checked("@hook", given)
        if tools and not on.endswith("_tool"):
            raise UsageError("@hook: `tools` applies only on before_tool and after_tool.")
        return _marked(function, Hook(**options))

    return mark


def is_hook(value: object) -> bool:
    return isinstance(_mark_on(value), Hook)


def is_tool(value: object) -> bool:
    return isinstance(_mark_on(value), dict)


def as_tool(function: Callable[..., Any]) -> PythonTool:
    """A function without the decorator gets its defaults."""
    options = _mark_on(_declared(function)) or _mark_on(tool(function))
    if isinstance(options, Hook):
        raise UsageError(f"`{_name(function)}` is a hook. Give it in hooks=, not in tools=.")
    name = options["name"]
    signature = read_signature(function, name, batch=options["batched"])
    spec = ToolSpec(**{"description": signature.description, **options}, schema=signature.schema, breaker=name)
    return PythonTool(function, spec, signature)


def as_hook(function: Callable[..., Any]) -> PythonHook:
    if not isinstance(declared := _mark_on(_declared(function)), Hook):
        raise UsageError(f'`{_name(function)}` is not a hook yet. Decorate it, as in @hook(on="before_tool").')
    try:
        inspect.signature(function).bind({})
    except TypeError:
        raise UsageError(
            f"The hook `{declared.name}` must take one argument, the dict that describes the moment."
        ) from None
    return PythonHook(function, declared)


def _check_function(function: object, example: str) -> None:
    decorator = example.partition("(")[0]
    if isinstance(function, staticmethod | classmethod):
        raise UsageError(f"Put @{type(function).__name__} above {decorator}, not below it.")
    if not callable(function) or isinstance(function, type):
        raise UsageError(f"{decorator} goes on a function, and takes its options by name, as in {example}.")


def _mark_on(value: object) -> Any:
    """A decorator may have made an object of the function. Other objects of a module may answer to any attribute."""
    return getattr(value, MARK, None) if inspect.isroutine(value) else inspect.getattr_static(value, MARK, None)


def _declared(function: Any) -> Any:
    """A partial has the name and the options of its function."""
    return _declared(function.func) if isinstance(function, functools.partial) else function


def _name(function: Any) -> str:
    function = _declared(function)
    return str(getattr(function, "__name__", type(function).__name__))


def _checked(decorator: str, options: dict[str, Any]) -> dict[str, Any]:
    return {key: _CHECKS[key](value, f"{decorator}: {key}") for key, value in options.items() if value is not None}


def _marked(function: Function, mark: object) -> Function:
    """A wrapper carries the mark, so that one function can be declared twice, and a method still binds."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords)

    async def call_async(*arguments: Any, **keywords: Any) -> Any:
        return await function(*arguments, **keywords)

    wrapper = functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)
    setattr(wrapper, MARK, mark)
    return cast(Function, wrapper)

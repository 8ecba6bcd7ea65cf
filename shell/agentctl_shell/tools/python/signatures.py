"""What a function's signature and docstring say of it as a tool."""

import inspect
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import NoneType
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast, get_args, get_origin

from attrs import frozen

from agentctl_core.util.json import Json
from agentctl_shell.errors import UsageError
from agentctl_shell.tools.python.schema import (
    Field,
    hints_of,
    is_model,
    is_record,
    is_union,
    read_docstring,
    schema_of,
    schema_of_fields,
)

if TYPE_CHECKING:  # Python 3.11 has no default for a type variable, and only a type checker needs one.
    import typing_extensions

    Deps = typing_extensions.TypeVar("Deps", default=Any, covariant=True)
else:
    Deps = TypeVar("Deps", covariant=True)


@dataclass(frozen=True, kw_only=True)
class ToolContext(Generic[Deps]):
    """A tool's parameter of this type is hidden from the model, and describes the call.

    `ToolContext[Database]` gives `deps` its type.
    """

    key: str  # the idempotency key: the same for every attempt at this call, across crashes
    call_id: str
    attempt: int
    session: str
    workspace: Path
    stopped: threading.Event  # set on a timeout or a cancel, since a thread can't be interrupted
    progress: Callable[[str], None]  # emits `tool_progress`; safe in any thread
    deps: Deps = field(default=cast(Any, None), repr=False)  # what `Agent(deps=…)` was given; never stored


@frozen
class Signature:
    description: str
    schema: Json
    types: dict[str, Any]  # of the parameters that the model fills; of a batch tool, its one list's items
    context: str | None  # the parameter that takes the ToolContext, or a list of them


def read_signature(function: Callable[..., Any], name: str, *, batch: bool) -> Signature:
    source = _source(function)
    if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
        raise UsageError(f"The tool `{name}` is a generator. Return its result instead of yielding it.")
    hints, (description, notes) = _parameter_hints(source, name), read_docstring(source.__doc__)
    bound = function.keywords if isinstance(function, partial) else {}
    parameters = [each for each in signature_of(function, name).parameters.values() if each.name not in bound]
    fields = [_field(each, hints, name) for each in parameters]
    context = _context_parameter(fields, name, batch)
    fields = [each for each in fields if each.name != context]
    if not batch:
        schema = schema_of_fields(fields, notes, name)
        return Signature(description, schema, {each.name: each.type for each in fields}, context)
    if len(fields) != 1 or not (is_record(item := _item(fields[0].type)) or is_model(item)):
        kinds = "a dataclass, attrs class, TypedDict or Pydantic model"
        raise UsageError(f"The batch tool `{name}` must take one list of {kinds}.")
    return Signature(description, schema_of(item, name), {fields[0].name: item}, context)


def signature_of(function: Callable[..., Any], name: str) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:
        raise UsageError(f"`{name}` has no signature that Python can read. Call it from a function of yours.") from None


def _context_parameter(fields: list[Field], tool: str, batch: bool) -> str | None:
    """It may be optional, so that the function can be called without one elsewhere."""
    found = [each for each in fields if _mentions_context(each.type)]
    kinds = [kind for each in found for kind in (get_args(each.type) if is_union(each.type) else [each.type])]
    if found and [_is_context(_item(kind) if batch else kind) for kind in kinds if kind is not NoneType] != [True]:
        wanted = "list[ToolContext]" if batch else "ToolContext"
        raise UsageError(f"The tool `{tool}` can take its context only as one parameter of the type {wanted}.")
    return found[0].name if found else None


def _is_context(kind: Any) -> bool:
    return (get_origin(kind) or kind) is ToolContext


def _mentions_context(kind: Any) -> bool:
    return _is_context(kind) or any(map(_mentions_context, get_args(kind)))


def _source(function: Any) -> Any:
    """The function that has the annotations and the docstring."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return _source(function.func)
    return function if inspect.isroutine(function) else type(function).__call__


def _parameter_hints(source: Any, tool: str) -> dict[str, Any]:
    """Without the return type, which is not needed and may be imported only for type checkers."""

    def holder() -> None: ...

    holder.__annotations__ = {name: each for name, each in inspect.get_annotations(source).items() if name != "return"}
    return hints_of(holder, f"the tool `{tool}`", globalns=getattr(source, "__globals__", {}))


def _field(parameter: inspect.Parameter, hints: dict[str, Any], tool: str) -> Field:
    where = f"The parameter `{parameter.name}` of the tool `{tool}`"
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise UsageError(f"{where} is {parameter.kind.description}. A model gives each argument by its name.")
    if parameter.name not in hints:
        raise UsageError(f"{where} has no type. Annotate it, as in `{parameter.name}: str`.")
    return Field(parameter.name, hints[parameter.name], parameter.default is parameter.empty, parameter.default)


def _item(kind: Any) -> Any:
    return get_args(kind)[0] if get_origin(kind) in (list, Sequence) and get_args(kind) else None

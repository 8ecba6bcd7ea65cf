"""A server's questions. They go to the person at hand, one field at a time, and are declined if there is none."""

import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
from attrs import Factory, frozen
from mcp import types

from agentctl_core.util.json import Json, dumps
from agentctl_core.util.json_schema import violations
from agentctl_core.util.text import clip
from agentctl_shell.ports import CallContext

MAX_FIELDS = 50
MAX_TRIES = 3  # at one field
MAX_MESSAGE_CHARS = 2_000

_BOOLEANS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}

Asker = Callable[[str, Sequence[str]], Awaitable[str | None]]


@frozen(eq=False)
class OpenCall:
    context: CallContext
    notes: list[str] = Factory(list)  # They tell the model what was asked.

    @property
    def run(self) -> Path:
        return self.context.folder.parent


class Questions:
    """Those of one server. Older revisions don't say which call asks, so a question counts as the latest call's.

    While several runs have calls open on a server that they share, it is declined, or it might reach the wrong person.
    """

    def __init__(self, server: str, *, may_ask: bool, accepts_defaults: bool) -> None:
        self._server, self._may_ask, self._accepts_defaults = server, may_ask, accepts_defaults
        self._calls: list[OpenCall] = []
        self._waiting: dict[anyio.CancelScope, Path] = {}
        self._one_form = anyio.Lock()

    @contextmanager
    def during(self, context: CallContext) -> Iterator[OpenCall]:
        """When a run's last call ends, its questions are withdrawn."""
        self._calls.append(call := OpenCall(context))
        try:
            yield call
        finally:
            self._calls.remove(call)
            for scope, run in self._waiting.items():
                if all(each.run != run for each in self._calls):
                    scope.cancel()

    async def answer(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        if len({each.run for each in self._calls}) != 1:
            return types.ElicitResult(action="decline")
        call, message = self._calls[-1], clip(params.message, MAX_MESSAGE_CHARS)
        if self._may_ask and call.context.ask:
            result = await self._ask(
                call.run, call.context.ask, f"The MCP server `{self._server}` asks: {message}", params
            )
            fate = "The user answered." if result.action == "accept" else "The user declined."
        else:
            content = _defaults(params) if self._accepts_defaults else None
            result = types.ElicitResult(action="decline" if content is None else "accept", content=content)
            fate = f"Nobody is there, so {'it was declined' if content is None else 'its defaults were accepted'}."
        call.notes.append(f"[The server asked: {dumps(message).decode()} {fate}]")
        return result

    async def _ask(self, run: Path, ask: Asker, lead: str, params: types.ElicitRequestParams) -> types.ElicitResult:
        self._waiting[scope := anyio.CancelScope()] = run
        try:
            with scope:
                async with self._one_form:
                    if isinstance(params, types.ElicitRequestURLParams):
                        is_done = await _confirm(ask, f"{lead}\nOpen {params.url} and then say whether to go on.")
                        return types.ElicitResult(action="accept" if is_done else "decline")
                    content = await _fill_in(ask, lead, params.requested_schema)
                    return types.ElicitResult(action="decline" if content is None else "accept", content=content)
        finally:
            del self._waiting[scope]
        return types.ElicitResult(action="cancel")


def _defaults(params: types.ElicitRequestParams) -> Json | None:
    """A form without defaults asks for a person's consent, and so does a URL."""
    if isinstance(params, types.ElicitRequestURLParams):
        return None
    schema = params.requested_schema
    content = {name: field["default"] for name, field in _fields(schema).items() if field.get("default") is not None}
    return content if content and content.keys() >= set(schema.get("required") or ()) else None


def _fields(schema: Json) -> dict[str, Json]:
    return {name: field for name, field in (schema.get("properties") or {}).items() if isinstance(field, dict)}


async def _confirm(ask: Asker, question: str) -> bool:
    return _BOOLEANS.get((await ask(question, ("yes", "no")) or "").strip().lower(), False)


async def _fill_in(ask: Asker, lead: str, schema: Json) -> Json | None:
    fields, content = _fields(schema), {}
    if not fields:
        return {} if await _confirm(ask, lead) else None
    if len(fields) > MAX_FIELDS:
        return None
    for name, field in fields.items():
        problem, is_required = "", name in (schema.get("required") or ())
        for _ in range(MAX_TRIES):
            typed = await ask(f"{lead}\n{_label(name, field, is_required)}{problem}", _options(field))
            if typed is None:
                return None
            value = _value(typed.strip(), field) if typed.strip() else field.get("default")
            if value is None and not is_required:
                break
            if not (fault := "it needs an answer" if value is None else violations(field, value)):
                content[name] = value
                break
            problem = f"\nThat doesn't fit: {fault}."
        else:
            return None
    return content


def _label(name: str, field: Json, is_required: bool) -> str:
    hints = ["separate several with commas"] if field.get("type") == "array" else []
    if field.get("default") is not None:
        hints.append(f"default: {dumps(field['default']).decode()}")
    elif not is_required:
        hints.append("optional")
    label = ": ".join(filter(None, (field.get("title") or name, field.get("description"))))
    return f"{label} ({'; '.join(hints)})" if hints else label


def _choices(field: Json) -> dict[str, Any]:
    """The values of an enumeration, by the titles that a person sees."""
    field = field.get("items") or field
    titled = field.get("oneOf") or field.get("anyOf") or ()
    plain = {str(value): value for value in field.get("enum") or ()}
    return plain | {each.get("title") or str(each["const"]): each["const"] for each in titled if "const" in each}


def _options(field: Json) -> list[str]:
    return ["yes", "no"] if field.get("type") == "boolean" else list(_choices(field))


def _value(typed: str, field: Json) -> Any:
    """What can't be read as the field's type stays text, which its schema then refuses."""
    choices = {title.casefold(): value for title, value in _choices(field).items()}
    match field.get("type"):
        case "array":
            return [choices.get(each.strip().casefold(), each.strip()) for each in typed.split(",")]
        case "boolean":
            return _BOOLEANS.get(typed.lower(), typed)
        case "integer" | "number":
            with suppress(ValueError):
                return int(typed)
            with suppress(ValueError):
                return number if math.isfinite(number := float(typed)) else typed
    return choices.get(typed.casefold(), typed)

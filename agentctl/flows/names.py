"""What the names in a flow's templates stand for. One that stands for nothing is found before any step runs."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from agentctl.batch.template import Missing, as_text, look_up
from agentctl.flows.file import INPUT, ITEM, NAME, Flow, Step, faults_in, filled, names_in
from agentctl_core.util.json import Json, loads
from agentctl_shell.config.validators import advice, quoted
from agentctl_shell.errors import UsageError

RESULTS = ("text", "output", "status")


def variables(flow: Flow, given: Mapping[str, Any], input: str | None) -> Json:
    """The file's defaults, under what the caller gave."""
    used = {name.partition(".")[0] for name in flow.names()}.difference(step.id for step in flow.steps)
    for name in given.keys() - flow.vars.keys() - used:
        raise UsageError(f"The flow has no variable {quoted(name)}. {advice(name, sorted({*flow.vars, *used}))}")
    values = flow.vars | {name: _typed(name, value, flow.vars.get(name, "")) for name, value in given.items()}
    for name in (name for name in values if name == ITEM or not re.fullmatch(NAME, name)):
        raise UsageError(f"{quoted(name)} can't name a variable. Use letters, digits, '_' and '-', and not `{ITEM}`.")
    if input is not None and not flow.takes_input:
        raise UsageError("The flow takes no input: none of its steps has {{input}}.")
    if input is None and flow.takes_input and INPUT not in values:
        raise UsageError("The flow needs its {{input}}. Give it after the file's name, or pipe it in.")
    return values if input is None else values | {INPUT: input}


def _typed(name: str, value: Any, default: Any) -> Any:
    """Text from the command line is JSON where the default is no text."""
    if isinstance(default, str) or not isinstance(value, str):
        return value
    with suppress(ValueError):
        return loads(value)
    raise UsageError(f"The variable `{name}` takes JSON, as its default is no text, and {quoted(value)} is none.")


def check_names(flow: Flow, values: Json, schemas: Mapping[str, Json | None]) -> None:
    """`schemas` has the output schema of each step."""
    earlier: dict[str, Step] = {}

    def check(names: Iterable[str], *, has_item: bool = False) -> None:
        for name in names:
            root = name.partition(".")[0]
            if root in earlier:
                _check_result(name, earlier[root], schemas[root])
            elif root in values:
                _check_variable(name, values)
            elif root == ITEM and not has_item:
                raise UsageError("{{item}} exists only in a step that has `each`.")
            elif root in schemas:
                raise UsageError(f"{{{{{name}}}}} is the result of a step that has not run by then.")
            elif root != ITEM:
                known = advice(root, [*earlier, *values]) if earlier or values else "Give it with --var."
                raise UsageError(f"{quoted(root)} is no variable and no earlier step. {known}")

    for step in flow.steps:
        with faults_in(f"Step `{step.id}`"):
            if step.id.lower() in map(str.lower, (*earlier, *values, INPUT, ITEM)):
                raise UsageError("Another step or a variable has that name. Rename it.")
            check(names_in(step.each))
            check(step.names(), has_item=step.each is not None)
            if not names_in(step.condition) and all(name.partition(".")[0] in values for name in names_in(step.each)):
                listed_items(step, values)
        earlier[step.id] = step
    with faults_in("The flow's `output`"):
        check(names_in(flow.output))


def listed_items(step: Step, values: Json) -> list[Any]:
    """What its `each` stands for."""
    value = filled(step.each, values)
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError):
            value = loads(value)
    if value is not None and not isinstance(value, list):
        raise UsageError(f"`each` needs a list, and got {quoted(as_text(value))}.")
    return value or []


def _check_variable(name: str, values: Json) -> None:
    try:
        look_up(values, name)
    except Missing as error:
        raise UsageError(f"{{{{{name}}}}} leads nowhere: the variable has no {quoted(error.name)}.") from None


def _check_result(name: str, step: Step, schema: Json | None) -> None:
    _, result, *path = *name.split("."), *([""] if "." not in name else [])
    if result not in RESULTS:
        raise UsageError(f"{{{{{name}}}}} is none of a step's results: {', '.join(f'{step.id}.{r}' for r in RESULTS)}.")
    if step.each is not None and path and not path.pop(0).isdecimal():
        raise UsageError(f"{{{{{name}}}}} leads nowhere: `{step.id}` has `each`, so its {result} is a list.")
    if result == "output" and schema is None:
        raise UsageError(f"{{{{{name}}}}} needs an `output_schema` in the step `{step.id}`. Or use its text.")
    if result != "output" and path:
        raise UsageError(f"{{{{{name}}}}} leads nowhere: a {result} has no fields.")
    is_declared(schema, path)


def is_declared(schema: Any, path: Iterable[str]) -> bool:
    """Whether the schema lists that field. Raises UsageError if it lists others, and provides for no more."""
    for part in path:
        if not isinstance(schema, dict):
            return False
        if part.isdecimal() and "items" in schema:
            schema = schema["items"]
        elif part in (listed := schema.get("properties", {})):
            schema = listed[part]
        elif listed and not any(
            map(schema.get, ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf"))
        ):
            raise UsageError(f"The output schema has no field {quoted(part)}. {advice(part, listed)}")
        else:
            return False
    return True

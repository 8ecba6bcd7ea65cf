"""JSON Schema checks. References resolve inside the schema only: nothing is ever fetched."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from agentctl_core.util.json import Json, dumps, is_too_deep, loads
from agentctl_core.util.text import clip

MAX_REPORTED = 5
MAX_ALTERNATIVES = 64  # that are looked at for one value
MAX_MESSAGE_CHARS = 400


def _refuse_to_fetch(uri: str) -> Any:
    raise LookupError("only references inside the schema are followed")


@lru_cache(maxsize=1024)
def _validator(schema: bytes) -> Any:
    """The schema's validator, or a string that says why it has none."""
    import jsonschema_rs

    try:
        return jsonschema_rs.validator_for(loads(schema), retriever=_refuse_to_fetch)
    except Exception as error:  # The library's errors have no common base.
        return clip(str(error).partition("\n")[0], MAX_MESSAGE_CHARS)


def schema_problem(schema: Json) -> str | None:
    """Why this is no usable JSON Schema."""
    return problem if isinstance(problem := _validator(dumps(schema)), str) else None


def violations(schema: Json, value: object) -> str | None:
    """What is wrong with the value, in words that a model can act on."""
    if isinstance(validator := _validator(dumps(schema)), str):
        return f"the schema itself is unusable: {validator}"
    found = []
    for error in validator.iter_errors(value):
        where = "/".join(map(str, error.instance_path))
        found.append(clip(f"{where}: {error.message}" if where else error.message, MAX_MESSAGE_CHARS))
        if len(found) == MAX_REPORTED:
            break
    return "; ".join(found) or None


_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


def coerced(schema: Json, value: Any, types: Collection[str]) -> Any:
    """The value, with each part that has exactly one reading under the schema taken so, as one of these types.

    JSON inside a string is unpacked, and a null for an optional property means absent.
    Nothing is rounded or made a string.
    """

    def visit(shapes: list[Json], value: Any) -> Any:
        allowed = {name for shape in shapes for name in _types_of(shape)}
        if isinstance(value, str) and not allowed & {"string", "any"}:
            value = _unpacked(value, allowed.intersection(types))
        fitting = [shape for shape in shapes if _TYPE_NAMES.get(type(value)) in _types_of(shape)]
        if len(fitting) != 1 or not isinstance(value, list | dict):
            return value
        if isinstance(value, list):
            items = _alternatives(schema, None if "prefixItems" in fitting[0] else fitting[0].get("items"))
            return [visit(items, each) for each in value]
        properties, required = fitting[0].get("properties", {}), fitting[0].get("required", ())
        typed = {}
        for name, each in value.items():
            shapes = _alternatives(schema, properties.get(name))
            may_be_null = any({"null", "any"} & _types_of(shape) for shape in shapes)
            if each is not None or may_be_null or name in required or "null" not in types:
                typed[name] = visit(shapes, each)
        return typed

    return (
        visit(_alternatives(schema, schema), value)
        if violations(schema, value) and not schema_problem(schema)
        else value
    )


def _alternatives(root: Json, schema: object) -> list[Json]:
    """The plain schemas that this one offers a choice of. Whatever isn't understood takes any value."""
    waiting = [schema]
    found: list[Json] = []
    for _ in range(MAX_ALTERNATIVES):
        if not waiting:
            return found
        each = waiting.pop()
        if not isinstance(each, dict):
            found.append({})
        elif "type" in each or "properties" in each:
            found.append(each)
        elif local := re.fullmatch(r"#/(\$defs|definitions)/([^/]+)", str(each.get("$ref"))):
            waiting.append(root.get(local[1], {}).get(local[2]))
        else:
            choices = each.get("anyOf") or each.get("oneOf") or (len(each.get("allOf", ())) == 1 and each["allOf"])
            waiting += choices or ()
            found += () if choices else (each,)
    return [{}]


def _types_of(shape: Json) -> set[str]:
    if "type" in shape:
        named = {shape["type"]} if isinstance(shape["type"], str) else set(shape["type"])
        return named | {"integer"} if "number" in named else named
    if "enum" in shape:
        return {_TYPE_NAMES.get(type(each), "null") for each in shape["enum"]}
    return {"object" if "properties" in shape else "any"}


def _unpacked(text: str, allowed: set[str]) -> Any:
    try:
        value = loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text
    return value if _TYPE_NAMES.get(type(value), "null") in allowed and not is_too_deep(value, 32) else text

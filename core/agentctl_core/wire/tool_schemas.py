"""A tool's schema in a form that providers accept. Calls are still validated by the original."""

import re
from collections.abc import Iterator
from typing import Any

from agentctl_core.util.json import Json, dumps
from agentctl_core.util.text import derive

_BRANCHING = ("allOf", "anyOf", "oneOf")
_NOT_AT_ROOT = {*_BRANCHING, "$ref", "enum", "const", "not"}
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMAS = (*_BRANCHING, "items", "prefixItems", "additionalProperties", "contains", "not", "if", "then", "else")
_MAX_DEPTH = 16


def flattened(schema: Json) -> Json:
    """One object with the properties of all the alternatives at the root."""
    if not schema.keys() & _NOT_AT_ROOT:
        return schema
    forms: dict[str, dict[bytes, Any]] = {}
    required = _gather(schema, schema, forms, {}, _MAX_DEPTH)
    flat = {key: value for key, value in schema.items() if key not in _NOT_AT_ROOT} | {"type": "object"}
    flat["properties"] = {name: _any_of(list(each.values())) for name, each in forms.items()}
    if choices := " or ".join(filter(None, (" and ".join(_required(each)) for each in _choices(schema)))):
        flat["description"] = f"{schema.get('description', '')} Give {choices}.".lstrip()
    return flat | ({"required": required} if required else {})


def _gather(
    root: Json, node: Any, forms: dict[str, dict[bytes, Any]], seen: dict[str, list[str]], depth: int
) -> list[str]:
    """Add the node's properties to `forms`, and return those that every alternative requires."""
    if not isinstance(node, dict) or not depth:
        return []
    for name, form in _properties(node).items():
        forms.setdefault(name, {})[dumps(form)] = form
    if (reference := str(node.get("$ref"))) not in seen:
        seen[reference] = []  # Each is followed once, also if it leads back to itself.
        seen[reference] = _gather(root, _target(root, reference), forms, seen, depth - 1)
    required = _required(node) + seen[reference]
    for part in _listed(node.get("allOf")):
        required += _gather(root, part, forms, seen, depth - 1)
    for keyword in ("anyOf", "oneOf"):
        if needs := [set(_gather(root, each, forms, seen, depth - 1)) for each in _listed(node.get(keyword))]:
            required += sorted(set.intersection(*needs))
    return list(dict.fromkeys(required))


def _choices(schema: Json) -> Iterator[Json]:
    for each in (*_listed(schema.get("anyOf")), *_listed(schema.get("oneOf"))):
        if isinstance(each, dict):
            yield _target(schema, each.get("$ref")) or each


def _target(root: Json, reference: object) -> Json | None:
    if not str(reference).startswith("#/"):
        return None
    found: Any = root
    for step in str(reference).split("/")[1:]:
        found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else None


def _any_of(forms: list[Any]) -> Any:
    return forms[0] if len(forms) == 1 else {"anyOf": forms}


def with_items(schema: Any) -> Any:
    """The schema with `items` in every array."""
    if isinstance(schema, list):
        return [with_items(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    node = {key: with_items(value) if key in _SCHEMAS else value for key, value in schema.items()}
    for key in _NAMED_SCHEMAS:
        if isinstance(node.get(key), dict):
            node[key] = {name: with_items(each) for name, each in node[key].items()}
    if "array" in (node.get("type"), *_listed(node.get("type"))):
        node.setdefault("items", {})
    return node


def portable_properties(schema: Json) -> dict[str, str]:
    """A new name for each property whose own is refused. The digest keeps it from colliding."""
    refused = (name for name in _properties(schema) if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name))
    return {name: f"{re.sub(r'[^A-Za-z0-9_.-]', '_', name)[:55]}_{derive(name)[:8]}" for name in refused}


def renamed(schema: Json) -> Json:
    if not (names := portable_properties(schema)):
        return schema
    properties = {names.get(name, name): form for name, form in _properties(schema).items()}
    return schema | {"properties": properties, "required": [names.get(name, name) for name in _required(schema)]}


def _properties(node: Json) -> Json:
    return found if isinstance(found := node.get("properties"), dict) else {}


def _required(node: Json) -> list[str]:
    return [name for name in _listed(node.get("required")) if isinstance(name, str)]


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []

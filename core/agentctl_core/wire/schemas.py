"""Whether a JSON Schema lies in the subset that a provider enforces while it generates.

A schema outside it would get the whole request rejected. Every answer is validated afterwards in any case.
"""

from collections.abc import Iterator

from agentctl_core.util.json import Json

_COMMON = {"type", "title", "description", "enum", "items", "anyOf", "properties", "additionalProperties", "required"}
_COMMON |= {"$defs", "$ref", "format"}
_BOUNDS = {"minItems", "maxItems", "minimum", "maximum"}
_OPENAI = _COMMON | _BOUNDS | {"const", "pattern", "multipleOf", "exclusiveMinimum", "exclusiveMaximum"}
_ANTHROPIC = _COMMON | {"const", "allOf", "minItems"}
_GEMINI = _COMMON | _BOUNDS | {"prefixItems", "oneOf"}
_FORMATS = (None, "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


def bare(schema: Json) -> Json:
    """The schema without the notes at its root that say nothing about values."""
    return {key: value for key, value in schema.items() if key not in ("$schema", "$id", "$comment")}


def has_object_root(schema: Json) -> bool:
    return schema.get("type") == "object"


def suits_openai(schema: Json) -> bool:
    rooted = has_object_root(schema) and "anyOf" not in schema
    return rooted and all(_is_strict(node, _OPENAI) and _requires_all(node) for node in _nodes(bare(schema)))


def suits_anthropic(schema: Json) -> bool:
    nodes = list(_nodes(bare(schema)))
    strict = all(_is_strict(node, _ANTHROPIC) and node.get("minItems", 0) in (0, 1) for node in nodes)
    return strict and not _may_recurse(schema)


def suits_gemini(schema: Json) -> bool:
    return all(node.keys() <= _GEMINI for node in _nodes(bare(schema))) and not _may_recurse(schema)


def _is_strict(node: Json, keywords: set[str]) -> bool:
    kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    return (
        node.keys() <= keywords
        and bool(node.keys() & {"type", "anyOf", "allOf", "$ref"})
        and ("$ref" not in node or len(node) == 1)
        and node.get("format") in _FORMATS
        and ("array" not in kinds or "items" in node)
        and ("object" not in kinds or (node.get("additionalProperties") is False and "properties" in node))
    )


def _requires_all(node: Json) -> bool:
    return all(name in node.get("required", ()) for name in node.get("properties", ()))


def _may_recurse(schema: Json) -> bool:
    """Whether following references can go on for ever. A reference that is not into `$defs` might."""
    named = {f"#/$defs/{name}": _references(each) for name, each in schema.get("$defs", {}).items()}
    finite: set[str] = set()
    while more := {name for name, references in named.items() if references <= finite} - finite:
        finite |= more
    return not _references(schema) <= finite


def _references(schema: object) -> set[str]:
    return {str(node["$ref"]) for node in _nodes(schema) if "$ref" in node}


def _nodes(schema: object) -> Iterator[Json]:
    """The schema and those inside it. `true` and other odd forms count as an empty schema."""
    node = schema if isinstance(schema, dict) else {}
    yield node
    children = [node["items"]] if "items" in node else []
    if isinstance(extra := node.get("additionalProperties"), dict):
        children.append(extra)
    for key in ("properties", "$defs", "anyOf", "allOf", "oneOf", "prefixItems"):
        group = node.get(key, ())
        children += group.values() if isinstance(group, dict) else group
    for child in children:
        yield from _nodes(child)

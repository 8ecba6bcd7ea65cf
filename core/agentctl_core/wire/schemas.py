"""Whether a JSON Schema lies in the subset that a provider enforces while it generates.

A schema outside it would get the whole request rejected. Every answer is validated afterwards in any case.
"""

from collections.abc import Callable, Iterator

from attrs import frozen

from agentctl_core.util.json import Json

KEYWORDS = frozenset(
    {"type", "title", "description", "enum", "items", "anyOf", "properties", "additionalProperties", "required"}
    | {"$defs", "$ref", "format"}
)
BOUNDS = frozenset({"minItems", "maxItems", "minimum", "maximum"})
_FORMATS = (None, "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


@frozen(eq=False, repr=False)
class Subset:
    keywords: frozenset[str]
    whole: Callable[[Json], bool]  # what must be true of the schema
    each: tuple[Callable[[Json], bool], ...] = ()  # what must be true of it, and of every schema inside it

    def holds(self, schema: Json) -> bool:
        fitting = (
            node.keys() <= self.keywords and all(rule(node) for rule in self.each) for node in nodes(bare(schema))
        )
        return all(fitting) and self.whole(schema)


def bare(schema: Json) -> Json:
    """The schema without the notes at its root that say nothing about values."""
    return {key: value for key, value in schema.items() if key not in ("$schema", "$id", "$comment")}


def has_object_root(schema: Json) -> bool:
    return schema.get("type") == "object"


def is_closed(node: Json) -> bool:
    kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    return (
        bool(node.keys() & {"type", "anyOf", "allOf", "$ref"})
        and ("$ref" not in node or len(node) == 1)
        and node.get("format") in _FORMATS
        and ("array" not in kinds or "items" in node)
        and ("object" not in kinds or (node.get("additionalProperties") is False and "properties" in node))
    )


def _requires_all(node: Json) -> bool:
    return all(name in node.get("required", ()) for name in node.get("properties", ()))


def is_finite(schema: Json) -> bool:
    """Whether following references comes to an end. One that is not into `$defs` might not."""
    named = {f"#/$defs/{name}": _references(each) for name, each in schema.get("$defs", {}).items()}
    finite: set[str] = set()
    while more := {name for name, references in named.items() if references <= finite} - finite:
        finite |= more
    return _references(schema) <= finite


def _references(schema: object) -> set[str]:
    return {str(node["$ref"]) for node in nodes(schema) if "$ref" in node}


def nodes(schema: object) -> Iterator[Json]:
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
        yield from nodes(child)


# OpenAI's strict mode, in both of its dialects.
STRICT = Subset(
    KEYWORDS | BOUNDS | {"const", "pattern", "multipleOf", "exclusiveMinimum", "exclusiveMaximum"},
    whole=lambda schema: has_object_root(schema) and "anyOf" not in schema,
    each=(is_closed, _requires_all),
)

"""How an event is declared: its fields, each with its JSON Schema and the way to read it off a fact."""

from collections.abc import Callable, Mapping
from typing import Any

from attrs import asdict, evolve, frozen

from agentctl_core.pieces import Failure, Usage
from agentctl_core.util.json import Json


@frozen(eq=False, repr=False)
class Field:
    schema: Json
    read: Callable[[Any], object] | None = None  # By default it is the fact's attribute of the same name.
    is_decision: bool = True

    def of(self, read: Callable[[Any], object]) -> "Field":
        return Field(self.schema, read, self.is_decision)

    def worded(self) -> "Field":
        """The core worded, timed or summed this itself. A release may change it, so replay ignores it."""
        return Field(self.schema, self.read, False)

    def or_null(self) -> "Field":
        return evolve(self, schema=self.schema | {"type": [self.schema["type"], "null"]})

    def matching(self, pattern: str) -> "Field":
        return evolve(self, schema=self.schema | {"pattern": pattern})


@frozen(eq=False, repr=False)
class EventType:
    name: str
    fact: type | None  # An ephemeral event has none.
    description: str
    fields: Mapping[str, Field]
    summary: str = ""  # A view that has nothing better shows this line, with {field} filled in.


def event(name: str, fact: type | None, description: str, summary: str = "", /, **fields: Field) -> EventType:
    return EventType(name, fact, description, fields, summary)


def text(description: str, *known: str) -> Field:
    """A later release may add values, so the known ones are `examples` and no `enum`."""
    return Field({"type": "string", "description": description} | ({"examples": list(known)} if known else {}))


def count(description: str, minimum: int = 0) -> Field:
    return Field({"type": "integer", "minimum": minimum, "description": description})


def flag(description: str) -> Field:
    return Field({"type": "boolean", "description": description})


def table(description: str) -> Field:
    return Field({"type": "object", "description": description})


def listing(description: str, items: Json) -> Field:
    return Field({"type": "array", "description": description, "items": items})


def reference(name: str) -> Json:
    return {"$ref": f"#/$defs/{name}"}


def shared(name: str, description: str) -> Field:
    return Field(reference(name) | {"description": description})


def error(description: str) -> Field:
    return shared("error", description).of(lambda fact: described(fact.failure))


def maybe_error(description: str, read: Callable[[Any], Failure | None]) -> Field:
    schema = {"anyOf": [reference("error"), {"type": "null"}], "description": description}
    return Field(schema, lambda fact: described(read(fact)))


def described(failure: Failure | None) -> Json | None:
    if not failure:
        return None
    hint = {} if failure.retry_after_ms is None else {"retry_after_ms": failure.retry_after_ms}
    return {"kind": failure.kind, "message": failure.message, **hint}


def spend(whose: str) -> dict[str, Field]:
    """The fields of a fact's `metered`."""
    usage = shared("usage", f"The tokens of {whose}.")
    cost = {"type": ["number", "null"], "minimum": 0, "description": "Their cost in US dollars; null if unpriced."}
    return {
        "usage": usage.of(lambda fact: asdict(fact.metered.usage if fact.metered else Usage(), recurse=False)),
        "cost_usd": Field(cost, lambda fact: fact.metered and fact.metered.cost_usd),
    }


CALL_ID = text("The call: the provider's id if that is present and new in the session, otherwise a minted one.")
MESSAGE_ID = text("The message. Each attempt has a new id.")
NAME = text("The tool.")
INPUT = table("The call's arguments.")
MODEL = text("PROVIDER/MODEL.")

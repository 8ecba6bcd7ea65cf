"""JSON Schema checks. References resolve inside the schema only: nothing is ever fetched."""

from functools import lru_cache
from typing import Any

from agentctl_core.util.json import Json, dumps, loads
from agentctl_core.util.text import clip

MAX_REPORTED = 5
MAX_MESSAGE_CHARS = 400


def _refuse_to_fetch(uri: str) -> Any:
    raise LookupError("only references inside the schema are followed")


@lru_cache(maxsize=1024)
def _validator(schema: bytes) -> Any:
    import jsonschema_rs

    return jsonschema_rs.validator_for(loads(schema), retriever=_refuse_to_fetch)


def schema_problem(schema: Json) -> str | None:
    """Why this is no usable JSON Schema."""
    try:
        _validator(dumps(schema))
    except Exception as error:  # the library's errors have no common base
        return clip(str(error).partition("\n")[0], MAX_MESSAGE_CHARS)
    return None


def violations(schema: Json, value: object) -> str | None:
    """What is wrong with the value, in words that a model can act on."""
    if problem := schema_problem(schema):
        return f"the schema itself is unusable: {problem}"
    found = []
    for error in _validator(dumps(schema)).iter_errors(value):
        where = "/".join(map(str, error.instance_path))
        found.append(clip(f"{where}: {error.message}" if where else error.message, MAX_MESSAGE_CHARS))
        if len(found) == MAX_REPORTED:
            break
    return "; ".join(found) or None

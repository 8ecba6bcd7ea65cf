"""Structured answers."""

from agentctl_core.util.json import MAX_DEPTH, Json, is_too_deep, loads
from agentctl_core.util.json_schema import violations

FENCE = "```"


def structured(text: str, schema: Json) -> tuple[str, str | None]:
    """The answer as one line of JSON, and what is wrong with it. A code fence around it is forgiven."""
    text = text.strip()
    if text.startswith(FENCE) and text.endswith(FENCE):
        text = text.removesuffix(FENCE).partition("\n")[2]
    try:
        value = loads(text)
    except ValueError as error:
        return "", f"it is not JSON ({error})"
    if is_too_deep(value):
        return "", f"it is nested more than {MAX_DEPTH} deep"
    # Not encoded afresh, which would round long decimals. A line break in JSON is never inside a string.
    return "".join(line.strip(" \t\r") for line in text.split("\n")).replace("\r", ""), violations(schema, value)

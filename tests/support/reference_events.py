"""The reference of events in docs/events.md. Running this file rewrites it."""

import re
from pathlib import Path

from agentctl_core.events.schema import ENVELOPE, EVENTS, SHARED

PAGE = Path(__file__).parents[2] / "docs" / "events.md"


def _type(field):
    if "$ref" in field:
        name = field["$ref"].rpartition("/")[2]
        return f"[{name}](#{name})"
    if "anyOf" in field:
        return " or ".join(map(_type, field["anyOf"]))
    if "items" in field:
        return f"list of {_type(field['items'])}"
    kind = field.get("type", "any")
    return kind if isinstance(kind, str) else " or ".join(kind)


def _table(record):
    yield from ("| Field | Type | Meaning |", "|---|---|---|")
    for name, field in record["properties"].items():
        known = ", ".join(f"`{value}`" for value in field.get("examples", ()))
        optional = "" if name in record["required"] else ", optional"
        yield f"| `{name}` | {_type(field)}{optional} | {field['description']}{f' One of {known}.' if known else ''} |"


def _section(title, record):
    return "\n".join([f"### {title}", "", record["description"], "", *_table(record)])


def events_markdown():
    sections = [_section("Every event", ENVELOPE)]
    sections += [_section(f"`{name}`", record) for name, record in EVENTS.items()]
    sections += ["## Shared objects", *(_section(name, record) for name, record in SHARED.items())]
    return "\n\n".join(sections)


def current_page():
    between = r"(?s)(?<=<!-- generated: events -->\n).*?(?=<!-- end -->)"
    return re.sub(between, lambda _: events_markdown() + "\n", PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(current_page())

"""Artifacts: named outputs made of ordered parts, with a version for each change.

A change is a fact in the same journal line as its call's result, so no crash can make it twice. The state holds only
an index; the content is the fold of the `artifact_updated` events.
"""

from collections.abc import Iterable, Mapping

from attrs import frozen

from agentctl_core.messages import ToolResult
from agentctl_core.util.json import Json, dumps

MAX_ARTIFACTS = 1_000
MAX_PARTS = 10_000


@frozen(eq=False, repr=False)
class Update:
    artifact: Json  # its entry in the index afterwards
    change: Json


def carry_out(index: Mapping[str, Json], tool: str, input: Json, part: Json | None) -> tuple[ToolResult, Update | None]:
    """`part` is the call's content, as the shell has stored it."""
    if tool == "list_artifacts":
        return ToolResult(dumps(list(index.values())).decode()), None
    parts = [part] if part else []
    found = _create(index, input["name"], parts) if tool == "create_artifact" else _change(index, tool, input, parts)
    if isinstance(found, str):
        return ToolResult(found, "error"), None
    return ToolResult(dumps(found.artifact).decode()), found


def find(index: Mapping[str, Json], name_or_id: str) -> Json | None:
    return index.get(name_or_id) or next((each for each in index.values() if each["name"] == name_or_id), None)


def _create(index: Mapping[str, Json], name: str, parts: list[Json]) -> Update | str:
    taken = {*index, *(each["name"] for each in index.values())}  # a call may give either, so none may be both
    if name in taken:
        return f"{name!r} is an artifact's name or id already. Append to that, or choose another name."
    if len(index) >= MAX_ARTIFACTS:
        return f"A session holds at most {MAX_ARTIFACTS} artifacts."
    number = len(index) + 1
    while f"a{number}" in taken:
        number += 1
    entry = {"artifact_id": f"a{number}", "name": name, "version": 1, "state": "open", "part_count": len(parts)}
    return Update(entry, {"operation": "create", "index": 0, "parts": parts})


def _change(index: Mapping[str, Json], tool: str, input: Json, parts: list[Json]) -> Update | str:
    if not (old := find(index, input["artifact"])):
        return f"There is no artifact {input['artifact']!r}. list_artifacts shows those that exist."
    if old["state"] == "complete":
        return f"The artifact {old['name']!r} is complete, and can't change."
    new, count = old | {"version": old["version"] + 1}, old["part_count"]
    if tool == "complete_artifact":
        return Update(new | {"state": "complete"}, {"operation": "complete", "index": count, "parts": []})
    if tool == "replace_artifact_part":
        if not 0 <= (at := int(input["index"])) < count:
            return f"There is no part {at}: the artifact has {count}, counted from 0."
        return Update(new, {"operation": "replace", "index": at, "parts": parts})
    if count >= MAX_PARTS:
        return f"An artifact holds at most {MAX_PARTS} parts."
    return Update(new | {"part_count": count + len(parts)}, {"operation": "append", "index": count, "parts": parts})


def fold(updates: Iterable[Json]) -> dict[str, Json]:
    """Each artifact with all its `parts`, from `artifact_updated` events in order."""
    artifacts: dict[str, Json] = {}
    for event in updates:
        parts = artifacts[event["artifact_id"]]["parts"] if event["artifact_id"] in artifacts else []
        parts[event["index"] : event["index"] + len(event["parts"])] = event["parts"]
        entry = {name: event[name] for name in ("artifact_id", "name", "version", "state")}
        artifacts[event["artifact_id"]] = entry | {"parts": parts}
    return artifacts

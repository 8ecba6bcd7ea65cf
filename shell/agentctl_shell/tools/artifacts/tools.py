"""The artifact tools. They only store a call's content, which is safe to repeat; the core makes the change."""

from functools import cache

from agentctl_core.effects import Execute
from agentctl_core.messages import ToolResult
from agentctl_core.settings import ToolEffect, ToolSpec
from agentctl_core.util.json import Json
from agentctl_shell.ports import CallContext, Store, Tool
from agentctl_shell.tools.files import Workspace

_NAME = {"type": "string", "minLength": 1, "maxLength": 200}
_TARGET = {"artifact": _NAME | {"description": "Its name or id"}}
_TEXT_OR_FILE = {"text": {"type": "string"}, "path": {"type": "string", "description": "A file to attach instead"}}
_DATA = {"data": {"type": ["object", "array"]}}


def _spec(name: str, description: str, required: Json, optional: Json, effect: ToolEffect = "idempotent") -> ToolSpec:
    properties = required | optional
    schema = {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}
    return ToolSpec(name, description, schema, effect, "artifacts", preapproved=True)


def artifact_tools(store: Store, session: str, workspace: Workspace) -> list[Tool]:
    return [_ArtifactTool(spec, store, session, workspace) for spec in _specs()]


@cache
def _specs() -> list[ToolSpec]:
    position = {"index": {"type": "integer", "minimum": 0, "description": "From 0"}}
    return [
        _spec(
            "create_artifact",
            "Start a named output for the user, such as report.md.",
            {"name": _NAME},
            _TEXT_OR_FILE | _DATA,
        ),
        _spec("append_artifact", "Add text or a file to an artifact.", _TARGET, _TEXT_OR_FILE),
        _spec("append_artifact_data", "Add JSON data to an artifact.", _TARGET | _DATA, {}),
        _spec("replace_artifact_part", "Replace one part of an artifact.", _TARGET | position, _TEXT_OR_FILE | _DATA),
        _spec("complete_artifact", "Mark an artifact as finished.", _TARGET, {}),
        _spec("list_artifacts", "List the artifacts.", {}, {}, "read"),
    ]


class _ArtifactTool(Tool):
    guards_secrets = True  # An artifact never takes the place of a user's file.

    def __init__(self, spec: ToolSpec, store: Store, session: str, workspace: Workspace) -> None:
        self.spec, self._store, self._session, self._workspace = spec, store, session, workspace

    async def run(self, call: Execute, context: CallContext) -> ToolResult:
        from agentctl_shell.tools.artifacts.parts import make_part

        offered = [name for name in ("text", "path", "data") if name in self.spec.schema["properties"]]
        given = [name for name in offered if name in call.input]
        if len(given) > 1 or (offered and not given and call.name != "create_artifact"):
            return ToolResult(f"Give exactly one of: {', '.join(offered)}.", "invalid")
        return await make_part(self._store, self._session, self._workspace, call) if given else ToolResult("")

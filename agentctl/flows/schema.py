"""The JSON Schema of a flow file, for editors. A step's options come from their rows."""

from agentctl.batch.pool import MAX_JOBS
from agentctl.flows.file import MAX_STEPS, NAME, STEP_OPTIONS
from agentctl_core.util.json import Json
from agentctl_shell.config.options import OPTIONS, REPEATABLE, Option


def _key(type: str | list[str], description: str, **more: object) -> Json:
    return {"type": type, "description": description, **more}


def _option(option: Option) -> Json:
    if option.kind in ("int", "float"):
        low, high = option.bounds
        return _key("integer" if option.kind == "int" else "number", option.help, minimum=low, maximum=high)
    if option.kind in REPEATABLE:
        types = ["array", "string", *(["object"] if option.kind == "labels" else [])]
        return _key(types, option.help, items={"type": "string"})
    if option.choices:
        return _key("string", option.help, enum=list(option.choices))
    return _key(
        {"bool": "boolean"}.get(option.kind) or (["string", "object"] if option.kind == "schema" else "string"),
        option.help,
    )


def json_schema() -> Json:
    table = _key(["object", "array"], "The table of this name, as in a config file.")
    step = {
        "id": _key("string", "Its name in templates, and the end of its session's id.", pattern=f"^{NAME}$"),
        "description": _key("string", "For a reader."),
        "prompt": _key("string", "What the agent is to do. It is a template."),
        "tool": _key("string", "The tool to call, with no model."),
        "input": _key("object", "The tool's arguments. Each string is a template."),
        "if": _key(["string", "boolean"], "One {{name}}. The step is skipped if that is false, null, 0 or empty."),
        "each": _key(["string", "array"], "A list, or the {{name}} of one. The step runs for each {{item}}."),
        "jobs": _key("integer", "How many of its items run at once.", minimum=1, maximum=MAX_JOBS),
        **{name: _option(OPTIONS[name]) if name in OPTIONS else table for name in STEP_OPTIONS},
    }
    either = [{"required": ["prompt"]}, {"required": ["tool"]}]
    steps = {"type": "object", "properties": step, "required": ["id"], "oneOf": either, "additionalProperties": False}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "agentctl flow",
        "type": "object",
        "properties": {
            "$schema": _key("string", "Where an editor finds this schema."),
            "description": _key("string", "For a reader."),
            "output": {"description": "What is printed, as a template. By default it is the last step's text."},
            "vars": _key("object", "The default of each variable. --var NAME=VALUE gives another."),
            "steps": _key("array", "They run in order.", items=steps, minItems=1, maxItems=MAX_STEPS),
        },
        "required": ["steps"],
        "additionalProperties": False,
    }

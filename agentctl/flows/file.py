"""What a flow file holds, and whether it has the right form."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from attrs import frozen

from agentctl.batch.pool import MAX_JOBS
from agentctl.batch.template import Template
from agentctl.flows.command import Command
from agentctl_core.util.json import Json
from agentctl_shell.config import files, sources, trust, validators
from agentctl_shell.config.options import OPTIONS, TABLES
from agentctl_shell.config.validators import advice, printable, quoted
from agentctl_shell.errors import UsageError

MAX_STEPS = 500
NAME = "[A-Za-z][A-Za-z0-9_-]{0,39}"
INPUT, ITEM = "input", "item"

FLOW_KEYS = ("steps", "vars", "output", "description", "$schema")
STEP_KEYS = ("id", "prompt", "tool", "input", "if", "each", "jobs", "description")
# A flow has one store, and the rest can't be set in any file.
STEP_OPTIONS = (
    *(name for name, each in OPTIONS.items() if each.in_files and name not in ("store", "ephemeral")),
    *TABLES,
)
# A tool step asks no model, and has no answer to check.
OF_A_MODEL = ("model", "base_url", "fallback_model", "until", "critic", "plan", "tools", "max_tools", "agent", "system")


@frozen
class Step:
    """In `input`, `condition` and `each`, every string has become a `Template` or a `Command`."""

    id: str
    options: Json
    prompt: Template | None = None
    tool: str | None = None
    input: Any = None
    until: Command | None = None
    condition: Any = True
    each: Any = None
    jobs: int | None = None
    schema_file: Path | None = None  # where its output schema came from

    def names(self) -> list[str]:
        return names_in([self.prompt, self.input, self.until, self.condition, self.each])


@frozen
class Flow:
    source: trust.Project
    steps: tuple[Step, ...]
    vars: Json
    output: Any

    def names(self) -> list[str]:
        return [*(name for step in self.steps for name in step.names()), *names_in(self.output)]

    @property
    def takes_input(self) -> bool:
        return any(name.partition(".")[0] == INPUT for name in self.names())


def names_in(value: Any) -> list[str]:
    if isinstance(value, Template | Command):
        return list((value if isinstance(value, Template) else value.template).names)
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [name for each in parts for name in names_in(each)]


def filled(value: Any, values: Mapping[str, Any]) -> Any:
    """The JSON that a part of a step stands for."""
    if isinstance(value, Template | Command):
        return value.value(values) if isinstance(value, Template) else value.text(values)
    if isinstance(value, dict):
        return {name: filled(each, values) for name, each in value.items()}
    return [filled(each, values) for each in value] if isinstance(value, list) else value


@contextmanager
def faults_in(place: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error.notice.text}", error.notice.hint) from None


def read_flow(name: str, env: Mapping[str, str], cwd: Path) -> Flow:
    """The file is read once, so that what is trusted is what runs."""
    source = trust.read_project(path := sources.absolute(name, cwd, env))
    is_json = path.suffix.lower() == ".json" or files.decode(source.content, path).lstrip().startswith("{")
    parsed = (files.parse_json if is_json else files.parse_toml)(source.content, path)
    with faults_in(printable(name)):
        table = validators.json_table(parsed, "The flow")
        _refuse_unknown(table, FLOW_KEYS)
        listed, defaults = table.get("steps"), validators.json_table(table.get("vars", {}), "vars")
        if not isinstance(listed, list) or not 0 < len(listed) <= MAX_STEPS:
            raise UsageError(f"A flow has from 1 to {MAX_STEPS} steps. Begin each with [[steps]].")
    steps: list[Step] = []
    for number, each in enumerate(listed, 1):
        id = each.get("id") if isinstance(each, dict) else None
        with faults_in(f"{printable(name)}, step {quoted(id) if id else number}"):
            steps.append(_step(validators.json_table(each, "A step"), sources.folder_of(path, cwd), env))
    return Flow(source, tuple(steps), defaults, _templates(table.get("output", f"{{{{{steps[-1].id}.text}}}}")))


def _refuse_unknown(table: Json, known: tuple[str, ...]) -> None:
    for key in (key for key in table if key not in known):
        if key in OPTIONS and not (key in STEP_OPTIONS and known == FLOW_KEYS):
            raise UsageError(f"`{key}` can't be set in a flow file. Use {OPTIONS[key].flag}.")
        if known == FLOW_KEYS and key in (*STEP_OPTIONS, *STEP_KEYS):
            raise UsageError(f"`{key}` belongs in a step, below its [[steps]].")
        where = " It belongs at the top of the file, above the first table." if key in FLOW_KEYS else ""
        raise UsageError(f"{quoted(key)} is no key here.{where or ' ' + advice(key, known)}")


def _step(table: Json, folder: Path, env: Mapping[str, str]) -> Step:
    _refuse_unknown(table, (*STEP_KEYS, *STEP_OPTIONS))
    if not isinstance(id := table.get("id"), str) or not re.fullmatch(NAME, id):
        raise UsageError("It needs an `id`: a letter, then up to 39 letters, digits, '_' and '-'.")
    if ("prompt" in table) == ("tool" in table):
        raise UsageError("Give it a `prompt`, for an agent, or else a `tool`.")
    if "prompt" in table and not validators.text(table["prompt"], "prompt").strip():
        raise UsageError("Its `prompt` is empty. Say what the agent is to do.")
    if misplaced := [key for key in (OF_A_MODEL if "tool" in table else ("input",)) if key in table]:
        raise UsageError(f"`{misplaced[0]}` has no meaning beside `{'tool' if 'tool' in table else 'prompt'}`.")
    options = sources.checked({key: value for key, value in table.items() if key not in STEP_KEYS})
    for key in (key for key, value in options.items() if key != "until" and names_in(_templates(value))):
        raise UsageError(f"`{key}` takes no values. Only prompt, input, until, if and each do.")
    schema = options.get("output_schema")
    tool = validators.word(table["tool"], "tool") if "tool" in table else None
    input = _templates(validators.json_table(table.get("input", {}), "input"))
    if tool == "bash" and isinstance(input.get("command"), Template):
        input["command"] = Command.parse(input["command"])
    return Step(
        id,
        sources.anchored(options, folder, env),
        prompt=None if tool else Template.parse(table["prompt"]),
        tool=tool,
        input=input,
        until=Command.parse(Template.parse(options["until"])) if "until" in options else None,
        condition=_one_value(table.get("if", True), "if", bool, "true or false"),
        each=_one_value(table["each"], "each", list, "a list") if "each" in table else None,
        jobs=validators.number(1, MAX_JOBS, whole=True)(table["jobs"], "jobs") if "jobs" in table else None,
        schema_file=sources.absolute(schema, folder, env) if isinstance(schema, str) else None,
    )


def _one_value(value: Any, key: str, literal: type, described: str) -> Any:
    """Any other text would always be true, and never a list."""
    parsed = _templates(value.strip() if isinstance(value, str) else value)
    if not (isinstance(value, literal) or (isinstance(parsed, Template) and parsed.is_one_name)):
        raise UsageError(f'`{key}` is {described}, or one name and nothing else, such as "{{{{plan.output.field}}}}".')
    return parsed


def _templates(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _templates(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_templates(each) for each in value]
    return Template.parse(value) if isinstance(value, str) else value

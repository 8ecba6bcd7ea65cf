"""Sets each step up as far as can be done without running it, so that a mistake stops a flow before it begins."""

from collections.abc import Mapping
from typing import Any

from attrs import frozen

from agentctl.flows.file import OF_A_MODEL, Flow, Step, faults_in, filled, names_in
from agentctl.flows.grants import needing_trust
from agentctl.flows.names import check_names
from agentctl_core.settings import DELEGATE, ToolSpec
from agentctl_core.state import State
from agentctl_core.util.json import Json
from agentctl_core.util.json_schema import violations
from agentctl_shell.config import Options, trust
from agentctl_shell.config.options import NAMED_TABLES, OPTIONS
from agentctl_shell.config.validators import advice, quoted
from agentctl_shell.errors import Hint, UsageError
from agentctl_shell.models.builtin import CALL
from agentctl_shell.sessions.request import StartRequest, UserMessage
from agentctl_shell.sessions.service import Sessions

_BOUNDLESS = OPTIONS["context_window"].bounds[1]  # A tool step has no model that could sum its conversation up.


@frozen
class Ready:
    """A step, with all that its runs are given."""

    step: Step
    options: Json
    output_schema: Json | None
    spec: ToolSpec | None  # of its tool


async def check_flow(sessions: Sessions, flow: Flow, values: Json, given: Mapping[str, Any]) -> list[Ready]:
    """Raises UsageError, which names the step."""
    outer = _resolved(sessions, given)
    is_trusted = outer.trust or trust.is_trusted(flow.source, sessions.environment.env)
    resolved: list[tuple[Step, Json, Options]] = []
    for step in flow.steps:
        with faults_in(f"Step `{step.id}`"):
            options = _joined(step, given, outer)
            resolved.append((step, options, asked := _resolved(sessions, options)))
            if not is_trusted and (beyond := needing_trust(step, asked, outer, flow.source.file.parent)):
                raise _untrusted(flow, trust.spelt(beyond))
    check_names(flow, values, {step.id: asked.output_schema for step, _, asked in resolved})
    # Only now may anything start: listing the tools loads a step's Python files and MCP servers.
    offered, ready = None if is_trusted else {spec.name for spec in await sessions.tools(given)}, []
    for step, options, asked in resolved:
        with faults_in(f"Step `{step.id}`"):
            await sessions.check_model(asked)
            specs = {spec.name: spec for spec in await sessions.tools(options)}
            spec = _tool_of(step, specs) if step.tool else None
            if offered is not None and (more := sorted(specs.keys() - offered - {"submit_plan"})):
                raise _untrusted(flow, f"the tool {more[0]} (or add --tools +{more[0]})")
            ready.append(Ready(step, options, asked.output_schema, spec))
    return ready


def _resolved(sessions: Sessions, options: Mapping[str, Any]) -> Options:
    return sessions.options(StartRequest("", UserMessage(""), options=options), State())


def _untrusted(flow: Flow, what: str) -> UsageError:
    text = f"The flow file is not trusted, and this step asks for more than the command line gives: {what}."
    return UsageError(text, Hint("Read the file, then pass --trust, or run", "trust", str(flow.source.file)))


def _joined(step: Step, given: Mapping[str, Any], outer: Options) -> Json:
    """A step's option beats the command line's, but lists add up, and of two limits the stricter holds."""
    options = dict(given)
    if step.tool:
        options = {name: value for name, value in given.items() if name not in (*OF_A_MODEL, "output_schema")}
        options |= {name: given[name] for name in ("agent", "plan") if name in given}  # Their rules still bind it.
        options |= {"model": CALL, "tools": [step.tool], "context_window": _BOUNDLESS}
    elif "model" in step.options and step.options["model"].partition("/")[0] != (outer.model or "").partition("/")[0]:
        options.pop("base_url", None)  # It was given for one provider, and another's key must not go there.
    for name, value in step.options.items():
        row = OPTIONS.get(name)
        if name not in options:
            options[name] = value
        elif name in NAMED_TABLES:
            options[name] = options[name] | value
        elif not row or row.adds_up or row.kind == "paths" or (name == "tools" and all(w[0] == "+" for w in value)):
            options[name] = [*options[name], *value]
        else:
            options[name] = row.strictest(value, options[name]) if row.stricter else value
    return options


def _tool_of(step: Step, specs: Mapping[str, ToolSpec]) -> ToolSpec:
    if step.tool == DELEGATE:
        raise UsageError("For a sub-agent, give the step a `prompt` and an `agent`.")
    if not (spec := specs.get(step.tool or "")):
        raise UsageError(f"{quoted(step.tool)} is not one tool. {advice(step.tool, specs)}")
    # What a value will be is not known yet, so only the names of those arguments are checked.
    open_ended = dict.fromkeys((name for name, each in step.input.items() if names_in(each)), True)
    listed = spec.schema.get("properties", {})
    schema = spec.schema | {"properties": listed | {name: True for name in open_ended if name in listed}}
    input = {name: "" if name in open_ended else filled(each, {}) for name, each in step.input.items()}
    if problem := violations(schema, input):
        raise UsageError(f"Its `input` doesn't fit the tool {spec.name}: {problem}")
    return spec

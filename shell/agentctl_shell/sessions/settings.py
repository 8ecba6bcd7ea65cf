"""From Options and the tools that exist to the Settings that the core follows."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from attrs import evolve

from agentctl_core.settings import DELEGATE, SUBMIT_PLAN, Hook, Profile, Rules, Settings, ToolSpec
from agentctl_core.util.json import Json, dumps
from agentctl_shell.config import layers, secrets
from agentctl_shell.config.options import Options
from agentctl_shell.config.profiles import SHIPPED
from agentctl_shell.config.table import RULES
from agentctl_shell.errors import UsageError
from agentctl_shell.prompt.system import Prompts
from agentctl_shell.tools import selection

# Options that are settings of the same name and value.
_DIRECT = (
    *("dispatch", "strategy", "concurrency", "tool_timeout", "on_unknown", "plan", "stream", "retries", "idle_timeout"),
    *("fallback_model", "cache", "max_output_tokens", "temperature", "effort", "output_schema"),
    *("max_turns", "token_budget", "max_cost", "timeout", "max_repeats", "context_window"),
)
_MAIN = ""  # the name of the agent that the user talks to


def build_settings(
    options: Options,
    *,
    model: str,
    catalog: Sequence[ToolSpec],
    hooks: Sequence[Hook] = (),
    prompt: str,
    previous: Settings | None,
    notify: Callable[[str], None],
) -> Settings:
    """`catalog` is every tool that exists for this run; `hooks` are those from Python."""
    catalog = [spec for spec in catalog if (spec.name, spec.category) != (DELEGATE, "agents")]
    selection.check_catalog(catalog, reserved=(DELEGATE, SUBMIT_PLAN))
    delegable = _delegable(options)
    catalog.append(_delegate_spec(delegable))
    _check_guards(options, delegable, catalog, previous, notify)
    tools = selection.with_valid_schemas(_wanted(options, catalog, bool(delegable)), notify)
    tools = _trimmed(tools, options.max_tools, prompt, previous, notify)

    systems = _Systems(options, previous, notify)
    offered = [spec.name for spec in tools]
    agents: tuple[Profile, ...] = ()
    if DELEGATE in offered:
        agents = tuple(_profile(name, each, options, catalog, offered, systems) for name, each in delegable.items())
        tools = [_with_effect(spec, agents, tools) if spec.name == DELEGATE else spec for spec in tools]
    system = systems.of(
        _MAIN, options.system, can_read="read" in offered, plan=options.plan, schema=options.output_schema
    )
    return Settings(
        model=model,
        workspace=str(options.workspace),
        system=system,
        tools=(*tools, _plan_spec()) if options.plan else tuple(tools),
        rules=Rules(options.allow, options.ask, options.deny),
        agents=agents,
        hooks=(*_configured_hooks(options), *hooks),
        options=options.remembered() | {"model": model, "prompt_marks": systems.marks},
        **{name: getattr(options, name) for name in _DIRECT},
    )


def override_settings(settings: Settings, given: Mapping[str, Any]) -> Settings:
    """Recorded settings with rules and limits applied as a resume would, for `replay`. Reads nothing."""
    values = layers.checked(given)
    old = Rules() if values.get("reset_rules") else settings.rules
    rules = Rules(*(tuple(dict.fromkeys([*getattr(old, kind), *values.get(kind, ())])) for kind in RULES))
    return evolve(settings, rules=rules, **{name: values[name] for name in _DIRECT if name in values})


def hook_commands(options: Options) -> dict[str, list[str]]:
    """Each configured hook's command, by its `Hook.name`."""
    return {hook.name: each["command"] for hook, each in zip(_configured_hooks(options), options.hooks, strict=True)}


def _configured_hooks(options: Options) -> list[Hook]:
    return [
        Hook(
            f"{PurePath(each['command'][0]).name}#{n}", each["on"], each["guard"], tuple(each["tools"]), each["timeout"]
        )
        for n, each in enumerate(options.hooks, 1)
    ]


def _check_guards(
    options: Options, agents: Json, catalog: list[ToolSpec], previous: Settings | None, notify: Callable[[str], None]
) -> None:
    of_agents = [rule for agent in agents.values() for kind in ("ask", "deny") for rule in agent.get(kind, ())]
    known = (*previous.rules.ask, *previous.rules.deny) if previous else ()
    new = [rule for rule in (*options.ask, *options.deny, *of_agents) if rule not in known]
    selection.check_guards(new, catalog, notify)


def _wanted(options: Options, catalog: list[ToolSpec], has_agents: bool) -> list[ToolSpec]:
    usable = [spec for spec in catalog if has_agents or spec.name != DELEGATE]
    if options.tools is None:
        return [spec for spec in usable if spec.category != "artifacts" or options.output_dir]
    chosen = {spec.name for spec in selection.select(options.tools, catalog, options.mcp_servers, "tools")}
    with_artifacts = bool(chosen and options.output_dir)
    return [spec for spec in usable if spec.name in chosen or (with_artifacts and spec.category == "artifacts")]


def _trimmed(
    tools: list[ToolSpec], limit: int | None, prompt: str, previous: Settings | None, notify: Callable[[str], None]
) -> list[ToolSpec]:
    if limit is None or len(tools) <= limit:
        return tools
    before = {spec.name for spec in previous.tools} - {SUBMIT_PLAN} if previous else set()
    kept = selection.most_relevant(tools, limit, prompt, before)
    names = {spec.name for spec in kept}
    if names != before:
        left_out = ", ".join(spec.name for spec in tools if spec.name not in names)
        notify(f"Offering {limit} of {len(tools)} tools (--max-tools). Left out: {left_out}.")
    return kept


def _delegable(options: Options) -> Json:
    if options.tools and not {DELEGATE, "agents"}.isdisjoint(options.tools):
        return SHIPPED | options.agents
    return {name: agent for name, agent in options.agents.items() if name != options.agent}


def _delegate_spec(agents: Json) -> ToolSpec:
    lines = [f"- {name}: {agent.get('description', '')}".removesuffix(": ") for name, agent in agents.items()]
    description = "Give a task to another agent and get its answer. It sees only the task, so say all it needs."
    properties = {"agent": {"type": "string", "enum": list(agents)}, "task": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "required": ["agent", "task"]}
    return ToolSpec(DELEGATE, "\n".join([description, *lines]), schema, category="agents")


def _with_effect(delegate: ToolSpec, agents: Sequence[Profile], tools: Sequence[ToolSpec]) -> ToolSpec:
    changing = {spec.name for spec in tools if spec.effect != "read"} - {DELEGATE}
    only_reads = all(agent.url is None and changing.isdisjoint(agent.tools) for agent in agents)
    return evolve(delegate, effect="read" if only_reads else "write")


def _plan_spec() -> ToolSpec:
    schema = {"type": "object", "properties": {"plan": {"type": "string"}}, "required": ["plan"]}
    return ToolSpec(SUBMIT_PLAN, "Submit your plan for approval.", schema, effect="write", category="plan")


def _profile(
    name: str, agent: Json, options: Options, catalog: list[ToolSpec], offered: list[str], systems: "_Systems"
) -> Profile:
    description = agent.get("description", "")
    if "url" in agent:
        if secrets.embedded_keys(agent["url"]):
            raise UsageError(f"agents.{name}.url holds a credential, which the journal would keep. Use token_env.")
        return Profile(name, description, url=agent["url"])
    tools = offered
    if "tools" in agent:
        own = selection.select(agent["tools"], catalog, options.mcp_servers, f"agents.{name}.tools")
        tools = [spec.name for spec in own if spec.name in offered]
    return Profile(
        name,
        description,
        system=systems.of(name, agent.get("system"), can_read="read" in tools),
        tools=tuple(tools),
        model=agent.get("model"),
        rules=Rules(ask=tuple(agent.get("ask", ())), deny=tuple(agent.get("deny", ()))),
        max_turns=agent.get("max_turns"),
    )


class _Systems:
    """Signed reasoning binds the prompt before it, so a session keeps each text until an option behind it changes."""

    def __init__(self, options: Options, previous: Settings | None, notify: Callable[[str], None]) -> None:
        self._workspace = str(options.workspace)
        self._prompts = Prompts(options.workspace, notify)
        self._old_marks: Json = (previous.options or {}).get("prompt_marks", {}) if previous else {}
        self._old = {_MAIN: previous.system} | {each.name: each.system for each in previous.agents} if previous else {}
        self.marks: dict[str, int] = {}

    def of(self, agent: str, own: str | None, *, can_read: bool, plan: bool = False, schema: Json | None = None) -> str:
        self.marks[agent] = zlib.crc32(dumps([self._workspace, own, can_read, plan, schema]))
        if agent in self._old and self._old_marks.get(agent) == self.marks[agent]:
            return self._old[agent]
        return self._prompts.system(own, can_read=can_read, plan=plan, schema=schema)

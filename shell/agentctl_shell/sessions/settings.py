"""From `Options` and the tools that exist to the `Settings` that the core follows."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve, fields_dict

from agentctl_core import policy
from agentctl_core.decide.tools.builtin import ASK_USER_SPEC, PLAN_SPEC
from agentctl_core.settings import ASK_USER, DELEGATE, SUBMIT_PLAN, Hook, Profile, Rules, Settings, ToolSpec
from agentctl_core.util.json import Json
from agentctl_shell.config import secrets, validators
from agentctl_shell.config.layers import replay_options
from agentctl_shell.config.options import OPTIONS, RULES, Options
from agentctl_shell.config.profiles import SHIPPED, profile_options
from agentctl_shell.errors import UsageError
from agentctl_shell.prompt.surroundings import Reviewer
from agentctl_shell.prompt.system import Prompts
from agentctl_shell.tools import selection
from agentctl_shell.tools.registry import configured_hooks

Amendment = Callable[[Settings], Settings]

_SHARED = tuple(OPTIONS.keys() & fields_dict(Settings).keys())  # These options set the setting of their name.


def build_settings(
    options: Options,
    *,
    model: str,
    catalog: Sequence[ToolSpec],
    hooks: Sequence[Hook] = (),
    prompt: str,
    previous: Settings | None,
    notify: Callable[[str], None],
    reviewer: Reviewer = "later",
    snapshot_by_default: bool = False,
) -> Settings:
    """`catalog` is every tool that exists for this run; `hooks` are those from Python."""
    if options.snapshot and options.ephemeral:
        raise UsageError("An ephemeral run has nowhere to keep snapshots. Give --no-snapshot or --no-ephemeral.")
    catalog = [spec for spec in catalog if (spec.name, spec.category) != (DELEGATE, "agents")]
    selection.check_catalog(catalog, reserved=(DELEGATE, SUBMIT_PLAN))
    if selection.requests(options.tools, "ask") and all(spec.name != ASK_USER for spec in catalog):
        catalog.append(ASK_USER_SPEC)
    delegable, critic = _delegable(options), _critic(options)
    catalog.append(_delegate_spec(delegable))
    hooks = (*configured_hooks(options), *hooks)
    _check_guards(options, delegable | critic, hooks, [*catalog, PLAN_SPEC], previous)
    tools = selection.with_valid_schemas(_wanted(options, catalog, bool(delegable)), notify)
    tools = _trimmed(tools, options.max_tools, prompt, previous, notify)

    prompts = Prompts(options, previous, reviewer, notify)
    reachable = delegable if any(spec.name == DELEGATE for spec in tools) else {}
    agents = [_profile(name, each, options, catalog, tools, prompts) for name, each in (reachable | critic).items()]
    delegated = [each for each in agents if each.name in reachable]
    tools = [_with_effect(spec, delegated, tools) if spec.name == DELEGATE else spec for spec in tools]
    system = prompts.main(tools)
    worked_out: dict[str, Any] = {
        "model": model,
        "workspace": str(options.workspace),
        "system": system,
        "tools": (*tools, PLAN_SPEC) if options.plan else tuple(tools),
        "rules": Rules(options.allow, options.ask, options.deny),
        "agents": tuple(agents),
        "hooks": hooks,
        "saves_artifacts": bool(options.output_dir),
        "snapshot": snapshot_by_default if options.snapshot is None else options.snapshot,
        "policy": policy.CURRENT,
        "options": options.remembered() | {"model": model, "prompt_marks": prompts.digests} | _filing(options),
    }
    return Settings(**({name: getattr(options, name) for name in _SHARED} | worked_out))


def _filing(options: Options) -> Json:
    """What lists and searches go by. The remembered options lack what came from a profile."""
    filing = {"labels": dict(each.split("=", 1) for each in options.label), "memory_name": options.memory}
    return {name: value for name, value in filing.items() if value}


def amendment(given: Mapping[str, Any], *, env: Mapping[str, str], cwd: Path) -> Amendment | None:
    """What the rules and limits that `replay` is given make of recorded settings. They apply as on a resume."""
    values = replay_options(given, env=env, cwd=cwd)

    def amend(settings: Settings) -> Settings:
        old = Rules() if values.get("reset_rules") else settings.rules
        rules = Rules(*(tuple(dict.fromkeys([*getattr(old, kind), *values.get(kind, ())])) for kind in RULES))
        return evolve(settings, rules=rules, **{name: values[name] for name in _SHARED if name in values})

    return amend if values else None


def _check_guards(
    options: Options, agents: Json, hooks: Sequence[Hook], catalog: list[ToolSpec], previous: Settings | None
) -> None:
    """Only the new ones, so that a session can go on with those that it has."""
    old_rules = [previous.rules, *(each.rules for each in previous.agents)] if previous else []
    known = {rule for each in old_rules for rule in (*each.ask, *each.deny)}
    rules = dict.fromkeys((*options.ask, *options.deny), "A rule")
    for name, agent in agents.items():
        rules |= dict.fromkeys((*agent.get("ask", ()), *agent.get("deny", ())), f"A rule of the profile `{name}`")
    for rule, where in rules.items():
        tool, _, pattern = (part.strip() for part in rule.removesuffix(")").partition("("))
        if rule not in known:
            selection.check_guard(tool, catalog, where)
        if rule not in known and tool == DELEGATE and pattern not in agents and "*" not in pattern:
            for meant in (name for name in agents if pattern and validators.is_near(pattern, name)):
                raise UsageError(f"{where} names {validators.quoted(pattern)}, no agent here. Did you mean `{meant}`?")
    for hook in hooks:
        for word in () if previous and hook in previous.hooks else hook.tools:
            selection.check_guard(word, catalog, f"The hook {validators.quoted(hook.name)}")


def _wanted(options: Options, catalog: list[ToolSpec], has_agents: bool) -> list[ToolSpec]:
    names = _selected(options.tools, options, catalog, "tools")
    if names and options.output_dir:
        names |= {spec.name for spec in catalog if spec.category == "artifacts"}
    return [spec for spec in catalog if spec.name in names and (has_agents or spec.name != DELEGATE)]


def _selected(wanted: Sequence[str] | None, options: Options, catalog: list[ToolSpec], where: str) -> set[str]:
    absent = [name for name in options.mcp_servers if not any(selection.matches(name, spec) for spec in catalog)]
    chosen, added = selection.split(wanted)
    usual = [spec for spec in catalog if spec.category != "artifacts"]
    specs = usual if chosen is None else selection.select(chosen, catalog, absent, where)
    return {spec.name for spec in (*specs, *selection.select(added, catalog, absent, where))}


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
    if not {DELEGATE, "agents"}.isdisjoint(selection.words(options.tools)):
        return SHIPPED | options.agents
    return {name: agent for name, agent in options.agents.items() if name != options.agent}


def _critic(options: Options) -> Json:
    if options.critic is None:
        return {}
    profile_options(options.critic, options.agents, "--critic")  # It refuses an unknown or remote one.
    return {options.critic: (SHIPPED | options.agents)[options.critic]}


def _delegate_spec(agents: Json) -> ToolSpec:
    lines = [f"- {name}: {agent.get('description', '')}".removesuffix(": ") for name, agent in agents.items()]
    description = "Give a task to another agent and get its answer. It sees only the task, so say all it needs."
    properties = {"agent": {"type": "string", "enum": list(agents)}, "task": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "required": ["agent", "task"]}
    return ToolSpec(DELEGATE, "\n".join([description, *lines]), schema, category="agents", subject="agent")


def _with_effect(delegate: ToolSpec, agents: Sequence[Profile], tools: Sequence[ToolSpec]) -> ToolSpec:
    changing = {spec.name for spec in tools if spec.effect != "read"} - {DELEGATE}
    only_reads = all(agent.url is None and changing.isdisjoint(agent.tools) for agent in agents)
    return evolve(delegate, effect="read" if only_reads else "write")


def _profile(
    name: str, agent: Json, options: Options, catalog: list[ToolSpec], offered: list[ToolSpec], prompts: Prompts
) -> Profile:
    description = agent.get("description", "")
    if "url" in agent:
        if secrets.embedded_keys(agent["url"]):
            raise UsageError(f"agents.{name}.url holds a credential, which the journal would keep. Use token_env.")
        return Profile(name, description, url=agent["url"])
    tools = offered
    if "tools" in agent:
        own = _selected(agent["tools"], options, catalog, f"agents.{name}.tools")
        tools = [spec for spec in offered if spec.name in own]
    return Profile(
        name,
        description,
        system=prompts.sub_agent(name, agent, tools),
        tools=tuple(spec.name for spec in tools),
        model=agent.get("model"),
        rules=Rules(ask=tuple(agent.get("ask", ())), deny=tuple(agent.get("deny", ()))),
        max_turns=agent.get("max_turns"),
    )

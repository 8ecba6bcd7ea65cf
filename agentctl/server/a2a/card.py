"""What a server offers: its own options, and each profile as far as that narrows them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from attrs import frozen

from agentctl_core.settings import SUBMIT_PLAN, ToolSpec
from agentctl_core.util.json import Json
from agentctl_shell.config import Options
from agentctl_shell.config.options import OPTIONS
from agentctl_shell.config.profiles import SHIPPED
from agentctl_shell.errors import UsageError
from agentctl_shell.models.providers import default_model
from agentctl_shell.ports import Environment
from agentctl_shell.sessions.discovery import offered_tools
from agentctl_shell.sessions.setup import model_client, redactor_for
from agentctl_shell.tools import selection

DEFAULT = "default"


@frozen
class CardSkill:
    name: str
    description: str
    given: Mapping[str, Any]


async def skills_of(environment: Environment, given: Mapping[str, Any], options: Options) -> list[CardSkill]:
    """The first is the default. Options that no run could start with fail here, before any client comes."""
    model = options.model or default_model(environment.env)
    async with model_client(environment, options, redactor_for(environment, options), model=model) as models:
        models.check(model)
    tools = [spec for spec in await offered_tools(environment, given) if spec.name != SUBMIT_PLAN]
    # A session adds up the rules of its runs, but a task has only those that the server has now.
    given = {**given, "reset_rules": True, "one_turn": False}
    profiles = {name: each for name, each in (SHIPPED | options.agents).items() if "url" not in each}
    if options.agent:
        return [CardSkill(options.agent, profiles[options.agent].get("description", options.agent), given)]
    own = CardSkill(DEFAULT, "Carries out a task with the server's tools", given)
    others = (
        CardSkill(name, profile.get("description", name), given | _narrowing(profile, given, options, tools))
        for name, profile in profiles.items()
        if name != DEFAULT
    )
    return [own, *others]


def _narrowing(profile: Json, given: Mapping[str, Any], options: Options, tools: Sequence[ToolSpec]) -> Json:
    """A profile's model and allow rules are left out: a client chooses it, and a client can't widen anything."""
    narrowed: Json = {}
    for name, value in profile.items():
        option = OPTIONS.get(name)
        if option and option.adds_up and name != "allow":
            narrowed[name] = [*given.get(name, ()), *value]
        elif option and option.stricter:
            narrowed[name] = option.strictest(value, getattr(options, name))
        elif name in ("until", "critic") and getattr(options, name) is None:
            narrowed[name] = value
    if "system" in profile:
        narrowed["system"] = "\n\n".join(filter(None, (options.system, profile["system"])))
    if selection.split(profile.get("tools"))[0] is not None:
        narrowed["tools"] = _among(selection.words(profile["tools"]), tools) or ["none"]
    return narrowed


def _among(wanted: Sequence[str], tools: Sequence[ToolSpec]) -> list[str]:
    found: list[str] = []
    for word in wanted:
        with suppress(UsageError):  # the server offers no such tool
            found += [spec.name for spec in selection.select([word], tools, (), "tools")]
    return list(dict.fromkeys(found))

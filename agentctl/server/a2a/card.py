"""The card, and the skills on it: the server's own options, and each profile as far as that narrows them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from a2a.types import AgentCard
from attrs import frozen
from google.protobuf.json_format import ParseDict

from agentctl._version import __version__
from agentctl_core.settings import SUBMIT_PLAN, ToolSpec
from agentctl_core.util.json import Json
from agentctl_shell.config import Options
from agentctl_shell.config.options import OPTIONS
from agentctl_shell.config.profiles import SHIPPED
from agentctl_shell.errors import UsageError
from agentctl_shell.sessions.service import Sessions
from agentctl_shell.tools import selection
from agentctl_shell.tools.a2a.protocol import REPEATABLE

DEFAULT = "default"
_ANY_TASK = "Carries out a task with the server's tools"


@frozen
class CardSkill:
    name: str
    description: str
    given: Mapping[str, Any]


def card(name: str, skills: Sequence[CardSkill] | None, url: str) -> AgentCard:
    """Without `skills` it is the card that anyone may read, which holds nothing that the user wrote of a profile."""
    shown = skills or [CardSkill(DEFAULT, f"{_ANY_TASK}. With the token, this card lists all skills", {})]
    repeatable = {"uri": REPEATABLE, "description": "A message that is sent again starts no second task."}
    interfaces = (("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3"), ("HTTP+JSON", "0.3"))
    written = {
        "name": name,
        "description": f"{shown[0].description}. A message chooses a skill by its id, in metadata.skill.",
        "version": __version__,
        "supportedInterfaces": [
            {"url": url, "protocolBinding": binding, "protocolVersion": version} for binding, version in interfaces
        ],
        "capabilities": {
            "streaming": True,
            "pushNotifications": False,
            "extendedAgentCard": True,
            "extensions": [repeatable],
        },
        "securitySchemes": {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
        "securityRequirements": [{"schemes": {"bearer": {}}}],
        "defaultInputModes": ["text/plain", "application/json", "image/png", "image/jpeg", "image/gif", "image/webp"],
        "defaultOutputModes": ["text/plain", "application/json"],
        "skills": [{"id": s.name, "name": s.name, "description": s.description, "tags": [s.name]} for s in shown],
    }
    return ParseDict(written, AgentCard())


async def skills_of(sessions: Sessions, given: Mapping[str, Any], options: Options) -> list[CardSkill]:
    """The first is the default. Options that no run could start with fail here, before any client comes."""
    await sessions.check_model(options)
    tools = [spec for spec in await sessions.tools(given) if spec.name != SUBMIT_PLAN]
    # A session adds up the rules of its runs, but a task has only those that the server has now.
    given = {**given, "reset_rules": True, "one_turn": False}
    profiles = {name: each for name, each in (SHIPPED | options.agents).items() if "url" not in each}
    if options.agent:
        return [CardSkill(options.agent, profiles[options.agent].get("description", options.agent), given)]
    own = CardSkill(DEFAULT, _ANY_TASK, given)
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

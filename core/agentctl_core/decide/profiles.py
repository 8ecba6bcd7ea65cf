"""What an agent is, by its place in the tree: its model, system prompt, tools and permissions."""

from agentctl_core.decide.tools.builtin import traits
from agentctl_core.permissions.rules import Permission, default_permission, permission_for
from agentctl_core.settings import Profile, Rules, ToolSpec
from agentctl_core.state import ROOT, AgentState, CallState, State
from agentctl_core.util.json import Json

MAX_DEPTH = 3

VERDICT: Json = {
    "type": "object",
    "properties": {"passed": {"type": "boolean"}, "feedback": {"type": "string"}},
    "required": ["passed", "feedback"],
    "additionalProperties": False,
}


def profile(state: State, name: str) -> Profile:
    """A profile that has left the settings has no tools."""
    return next((each for each in state.settings.agents if each.name == name), None) or Profile(name)


def lineage(state: State, agent: AgentState) -> list[Profile]:
    return [profile(state, name) for name in agent.profiles]


def model(state: State, agent: AgentState) -> str:
    chosen = [each.model for each in lineage(state, agent) if each.model]
    return agent.fallback or (chosen[-1] if chosen else state.settings.model)


def system(state: State, agent: AgentState) -> str:
    return profile(state, agent.profiles[-1]).system if agent.profiles else state.settings.system


def output_schema(state: State, agent: AgentState) -> Json | None:
    return state.settings.output_schema if agent.id == ROOT else VERDICT if agent.is_critic else None


def tools(state: State, agent: AgentState) -> tuple[ToolSpec, ...]:
    if not agent.profiles:
        return state.settings.tools
    return tuple(spec for spec in state.settings.tools if tool(state, agent, spec.name))


def tool(state: State, agent: AgentState, name: str) -> ToolSpec | None:
    """The tool, if this agent and all its ancestors are offered it."""
    if not (spec := state.tools.get(name)) or not agent.profiles:
        return spec
    is_withheld = traits(spec).root_only or (traits(spec).kind == "delegate" and len(agent.profiles) >= MAX_DEPTH)
    return None if is_withheld or any(name not in each.tools for each in lineage(state, agent)) else spec


def permission(state: State, agent: AgentState, spec: ToolSpec, call: CallState) -> Permission:
    """The session's permission, which a sub-agent's profile can only make stricter."""
    settings = state.settings
    found = permission_for(rules(state, agent), spec, call.input, call.path, settings.workspace, settings.policy)
    return "ask" if traits(spec).always_asks and found != "deny" else found or default_permission(spec)


def rules(state: State, agent: AgentState) -> Rules:
    """The session's rules, with what reviewers have allowed and what this agent's profiles restrict."""
    own = state.settings.rules
    if not state.granted and not agent.profiles:
        return own
    every = [own, *(each.rules for each in lineage(state, agent))]
    ask, deny = (tuple(rule for each in every for rule in getattr(each, kind)) for kind in ("ask", "deny"))
    return Rules(own.allow + state.granted, ask, deny)

"""What an agent is, by its place in the tree: its model, system prompt, tools and permissions."""

from attrs import evolve

from agentctl_core.permissions.rules import Permission, permission_for
from agentctl_core.settings import DELEGATE, SUBMIT_PLAN, Profile, Rules, ToolSpec
from agentctl_core.state import AgentState, CallState, State

MAX_DEPTH = 3

_STRICTNESS: tuple[Permission, ...] = ("allow", "ask", "deny")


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


def tools(state: State, agent: AgentState) -> tuple[ToolSpec, ...]:
    if not agent.profiles:
        return state.settings.tools
    return tuple(spec for spec in state.settings.tools if tool(state, agent, spec.name))


def tool(state: State, agent: AgentState, name: str) -> ToolSpec | None:
    """The tool, if this agent and all its ancestors are offered it."""
    if agent.profiles:
        is_withheld = name == SUBMIT_PLAN or (name == DELEGATE and len(agent.profiles) >= MAX_DEPTH)
        if is_withheld or any(name not in each.tools for each in lineage(state, agent)):
            return None
    return state.tools.get(name)


def permission(state: State, agent: AgentState, spec: ToolSpec, call: CallState) -> Permission:
    """The session's verdict, which a sub-agent's profile can only make stricter."""
    path, rules = call.preparation.path if call.preparation else None, state.settings.rules
    if state.granted:
        rules = evolve(rules, allow=rules.allow + state.granted)
    default: Permission = "allow" if spec.effect == "read" or spec.preapproved else "ask"
    verdict = permission_for(rules, spec, call.input, path, state.settings.workspace) or default
    for each in lineage(state, agent):
        own = permission_for(each.rules, spec, call.input, path, state.settings.workspace)
        if own and _STRICTNESS.index(own) > _STRICTNESS.index(verdict):
            verdict = own
    return "ask" if spec.name == SUBMIT_PLAN and verdict == "allow" else verdict


def restrictions(state: State, agent: AgentState) -> Rules:
    every = [state.settings.rules, *(each.rules for each in lineage(state, agent))]
    return Rules((), tuple(r for each in every for r in each.ask), tuple(r for each in every for r in each.deny))

"""Sub-agents: a `delegate` call is carried out by another agent in the same state."""

from agentctl_core.decide import profiles
from agentctl_core.decide.tools import results
from agentctl_core.decide.transition import Transition
from agentctl_core.facts import ChildFinished, ChildSpawned, Ending
from agentctl_core.messages import ToolResult
from agentctl_core.settings import DELEGATE
from agentctl_core.state import AgentState, CallState, State
from agentctl_core.util.text import clip

MAX_FAN_OUT = 16  # in one turn
MAX_ANSWER_CHARS = 100_000


def objection(agent: AgentState, call: CallState) -> ToolResult | None:
    allowed = [each.id for each in agent.calls if each.name == DELEGATE][:MAX_FAN_OUT]
    return None if call.id in allowed else ToolResult(f"One turn may delegate at most {MAX_FAN_OUT} tasks.", "denied")


def is_local(state: State, call: CallState) -> bool:
    return profiles.profile(state, str(call.input.get("agent"))).url is None


def only_reads(state: State, call: CallState) -> bool:
    """Whether the child can change nothing. Its own children have no tool that it lacks, but may be remote."""
    offered = profiles.profile(state, str(call.input.get("agent"))).tools
    changing = {spec.name for spec in state.settings.tools if spec.effect != "read"}
    if all(each.url is None for each in state.settings.agents):
        changing.discard(DELEGATE)
    return is_local(state, call) and changing.isdisjoint(offered)


def spawn(transition: Transition, parent: AgentState, call_id: str, profile: str, task: str) -> None:
    child = f"{parent.id}/{parent.children + 1}".lstrip("/")
    transition.record(ChildSpawned(parent.id, child, call_id, profile, task))


def ending_of(state: State, child: str) -> Ending | None:
    agent = state.agents[child]
    return agent.ending if agent.phase == "finished" else None


def collect(transition: Transition, parent: AgentState, call: CallState, child: str) -> None:
    if ending := ending_of(transition.state, child):
        transition.record(ChildFinished(parent.id, child, call.id, ending))
        results.hold(transition, parent, call, _result(ending))


def _result(ending: Ending) -> ToolResult:
    text = clip(ending.text, MAX_ANSWER_CHARS)
    if ending.status == "completed":
        return ToolResult(text)
    why = (
        ending.error.message
        if ending.error
        else f"it reached its {ending.limit} limit"
        if ending.limit
        else ending.status
    )
    told = f"The sub-agent did not finish ({why}). Part of the task may have been done.\n{text}".strip()
    return ToolResult(told, "cancelled" if ending.status == "cancelled" else "error")

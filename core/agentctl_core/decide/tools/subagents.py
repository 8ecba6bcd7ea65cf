"""Sub-agents: a `delegate` call is carried out by another agent in the same state."""

from agentctl_core.decide import profiles
from agentctl_core.decide.tools import results
from agentctl_core.decide.transition import Move
from agentctl_core.facts import ChildFinished, ChildSpawned, Ending
from agentctl_core.messages import Result
from agentctl_core.settings import DELEGATE
from agentctl_core.state import Agent, Call, State
from agentctl_core.util.text import clip

MAX_FAN_OUT = 16  # in one turn
MAX_ANSWER_CHARS = 100_000


def objection(agent: Agent, call: Call) -> Result | None:
    allowed = [each.id for each in agent.calls if each.name == DELEGATE][:MAX_FAN_OUT]
    return None if call.id in allowed else Result(f"One turn may delegate at most {MAX_FAN_OUT} tasks.", "denied")


def is_local(state: State, call: Call) -> bool:
    return profiles.profile(state, str(call.input.get("agent"))).url is None


def only_reads(state: State, call: Call) -> bool:
    """Whether the child can change nothing. Its own children have no tool that it lacks, but may be remote."""
    offered = profiles.profile(state, str(call.input.get("agent"))).tools
    changing = {spec.name for spec in state.settings.tools if spec.effect != "read"}
    if all(each.url is None for each in state.settings.agents):
        changing.discard(DELEGATE)
    return is_local(state, call) and changing.isdisjoint(offered)


def spawn(move: Move, parent: Agent, call: Call) -> None:
    child = f"{parent.id}/{parent.children + 1}".lstrip("/")
    move.record(ChildSpawned(parent.id, child, call.id, str(call.input.get("agent")), str(call.input.get("task"))))


def collect(move: Move, parent: Agent, call: Call) -> None:
    child = move.state.agents[call.child or ""]
    if child.ending and child.phase == "finished":
        move.record(ChildFinished(parent.id, child.id, call.id, child.ending))
        results.hold(move, parent, call, _result(child.ending))


def _result(ending: Ending) -> Result:
    text = clip(ending.text, MAX_ANSWER_CHARS)
    if ending.status == "completed":
        return Result(text)
    why = (
        ending.error.message
        if ending.error
        else f"it reached its {ending.limit} limit"
        if ending.limit
        else ending.status
    )
    told = f"The sub-agent did not finish ({why}). Part of the task may have been done.\n{text}".strip()
    return Result(told, "cancelled" if ending.status == "cancelled" else "error")

"""How a call gets its one result."""

from attrs import evolve

from agentctl_core.decide import hooks
from agentctl_core.decide.transition import Transition
from agentctl_core.facts import ArtifactChanged, ResultHeld, ToolCompleted, ToolRecovered
from agentctl_core.inputs import Finding
from agentctl_core.messages import ToolResult
from agentctl_core.settings import ARTIFACT_TOOLS
from agentctl_core.state import AgentState, CallState, Ticket, artifacts
from agentctl_core.state.call import Held
from agentctl_core.util.json import Json, dumps

UNKNOWN = (
    "The outcome of this call is unknown: it started, and may or may not have taken effect. Check before you repeat it."
)
POSSIBLY_DONE = "It was stopped before it finished, and may have been partly or wholly done."
NEEDS_DECISION = "It runs again only if a person approves it."


def returned(transition: Transition, ticket: Ticket, result: ToolResult) -> None:
    agent = transition.state.agents[ticket.agent]
    call = agent.call(ticket.subject)
    assert call, "a tool's ticket is open only while its call is"
    if result.outcome == "unknown":
        return recovered(transition, ticket, "unknown")
    if ticket.kind == "recover":
        transition.record(ToolRecovered(agent.id, call.id, "collected"))
    if call.name in ARTIFACT_TOOLS and not result.is_error:
        result = _change_artifact(transition, agent, call, result.data)
    if call.effect != "read":
        transition.sync()  # a result that only memory holds would be an unknown outcome after a power loss
        if result.outcome in ("timeout", "cancelled"):
            result = evolve(result, output=f"{result.output}\n{POSSIBLY_DONE}".strip())
        if call.effect == "write" and result.outcome in transition.state.settings.policy.doubtful_outcomes:
            result = evolve(result, output=f"{result.output} {NEEDS_DECISION}")
    hold(transition, agent, call, result)


def _change_artifact(transition: Transition, agent: AgentState, call: CallState, part: Json | None) -> ToolResult:
    result, update = artifacts.carry_out(transition.state.artifacts, call.name, call.input, part)
    if update:
        transition.record(ArtifactChanged(agent.id, call.id, update.artifact, update.change))
    return result


def recovered(transition: Transition, ticket: Ticket, finding: Finding) -> None:
    """The call is pending again, and is admitted afresh."""
    transition.record(ToolRecovered(ticket.agent, ticket.subject, finding))
    transition.set_volatile(cleared=transition.volatile.cleared - {ticket.subject})


def hold(transition: Transition, agent: AgentState, call: CallState, result: ToolResult) -> None:
    """Keep the result of a call that ran. It is final once the turn is closed and the hooks have seen it."""
    duration_ms = max(transition.at - call.intent.at, 0)
    if agent.phase == "executing" and not hooks.progress(transition.state, agent, "after_tool", call.id)[1]:
        complete(transition, agent, call, result, duration_ms)
    else:
        transition.record(ResultHeld(agent.id, call.id, result, duration_ms))


def refuse(transition: Transition, agent: AgentState, call: CallState, result: ToolResult) -> None:
    """The call doesn't run now. If it may have run before, that is what the model must hear."""
    transition.abort_work_on(agent, call.id)
    if call.had_unknown_outcome:
        result = ToolResult(f"{UNKNOWN} {result.output}".strip(), "unknown")
    transition.record(ResultHeld(agent.id, call.id, result))


def release(transition: Transition, agent: AgentState, call: CallState, held: Held) -> None:
    """Complete a held call, once its after_tool hooks allow."""
    result = held.result
    if held.ran:
        payload: Json = {"call_id": call.id, "name": call.name, "input": call.input}
        payload |= {"output": result.output, "is_error": result.is_error}
        if not (gate := hooks.consult(transition, agent, "after_tool", call.id, lambda: payload)):
            return
        if gate.blocked is not None:
            result = ToolResult(f"The call ran, but a hook withheld its result: {gate.blocked}", "denied")
    complete(transition, agent, call, result, held.duration_ms, cached=held.cached)


def complete(
    transition: Transition,
    agent: AgentState,
    call: CallState,
    result: ToolResult,
    duration_ms: int = 0,
    *,
    cached: bool = False,
) -> None:
    transition.abort_work_on(agent, call.id)
    if call.corrected:
        told = f"The user changed this call's arguments to {dumps(call.input).decode()}"
        result = evolve(result, output=f"{told}\n{result.output}")
    transition.record(ToolCompleted(agent.id, call.id, call.name, result, duration_ms, cached))

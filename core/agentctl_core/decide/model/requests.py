"""The three requests that an agent makes: a turn, a closing answer and a summary."""

from attrs import evolve

from agentctl_core.decide import profiles
from agentctl_core.decide.model import compaction
from agentctl_core.decide.transition import Transition
from agentctl_core.effects import CallModel
from agentctl_core.facts import MessageStarted, Purpose
from agentctl_core.messages import Prompt
from agentctl_core.state import AgentState, Ticket
from agentctl_core.state.volatile import Draft
from agentctl_core.util.text import derive

BROKEN_STREAMS_BEFORE_PLAIN = 2
CLOSING = Prompt(
    "The turn limit is reached, and you can call no more tools. Give your best answer now, and say what is left."
)


def backoff_ticket(agent: AgentState) -> str:
    return f"backoff:{agent.id}"


def ask_for_turn(transition: Transition, agent: AgentState) -> None:
    _send(transition, agent, "turn", _request(transition, agent))


def ask_for_closing(transition: Transition, agent: AgentState) -> None:
    request = _request(transition, agent)
    _send(transition, agent, "closing", evolve(request, messages=(*request.messages, CLOSING), allow_tools=False))


def ask_for_summary(transition: Transition, agent: AgentState, cut: int) -> None:
    """While the conversation fits, the request extends the last one, which the provider has cached."""
    state = transition.state
    request = evolve(_request(transition, agent), allow_tools=False, is_summary=True, output_schema=None)
    if compaction.fits_whole(state, agent):
        request = evolve(request, messages=(*request.messages, compaction.instruction(state, agent)))
    else:
        transcript = compaction.transcript(state, agent, cut)
        request = evolve(request, system=compaction.SYSTEM, messages=(transcript,), tools=())
    _send(transition, agent, "summary", request, cut)


def _request(transition: Transition, agent: AgentState) -> CallModel:
    state, settings = transition.state, transition.state.settings
    model = profiles.model(state, agent)
    return CallModel(
        ticket=f"m{state.messages + 1}",
        model=model,
        system=profiles.system(state, agent),
        messages=agent.context.messages,
        tools=profiles.tools(state, agent),
        stream=settings.stream and agent.broken_streams < BROKEN_STREAMS_BEFORE_PLAIN,
        idle_timeout=settings.idle_timeout,
        cache=settings.cache,
        max_output_tokens=settings.max_output_tokens,
        temperature=settings.temperature,
        effort=settings.effort,
        output_schema=profiles.output_schema(state, agent),
        conversation=derive(settings.workspace, agent.id),
        repairs=state.repairs.get(model, ()),
        turn=state.replies + state.turns_in_flight(),
    )


def _send(transition: Transition, agent: AgentState, purpose: Purpose, request: CallModel, cut: int = 0) -> None:
    transition.record(MessageStarted(agent.id, agent.turns, request.ticket, request.model, purpose, cut))
    transition.set_volatile(drafts={**transition.volatile.drafts, request.ticket: Draft(asked_at=transition.at)})
    transition.start(request, Ticket("model", agent.id))

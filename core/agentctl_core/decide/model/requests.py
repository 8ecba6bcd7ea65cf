"""The three requests that an agent makes: a turn, a closing answer and a summary."""

from agentctl_core.decide import profiles
from agentctl_core.decide.model import compaction
from agentctl_core.decide.transition import Move
from agentctl_core.effects import CallModel
from agentctl_core.facts import MessageStarted, Purpose
from agentctl_core.messages import Prompt
from agentctl_core.state import ROOT, Agent, Draft, Ticket
from agentctl_core.util.text import derive
from agentctl_core.values import evolve

BROKEN_STREAMS_BEFORE_PLAIN = 2
CLOSING = Prompt(
    "The turn limit is reached, and you can call no more tools. Give your best answer now, and say what is left."
)


def backoff_ticket(agent: Agent) -> str:
    return f"backoff:{agent.id}"


def ask_for_turn(move: Move, agent: Agent) -> None:
    _send(move, agent, "turn", _request(move, agent))


def ask_for_closing(move: Move, agent: Agent) -> None:
    request = _request(move, agent)
    _send(move, agent, "closing", evolve(request, messages=(*request.messages, CLOSING), allow_tools=False))


def ask_for_summary(move: Move, agent: Agent, cut: int) -> None:
    request = evolve(
        _request(move, agent),
        system=compaction.SYSTEM,
        messages=(compaction.prompt(move.state, agent, cut),),
        tools=(),
        allow_tools=False,
        output_schema=None,
    )
    _send(move, agent, "summary", request, cut)


def _request(move: Move, agent: Agent) -> CallModel:
    state, settings = move.state, move.state.settings
    return CallModel(
        ticket=f"m{state.messages + 1}",
        model=profiles.model(state, agent),
        system=profiles.system(state, agent),
        messages=agent.context.messages,
        tools=profiles.tools(state, agent),
        stream=settings.stream and agent.broken_streams < BROKEN_STREAMS_BEFORE_PLAIN,
        idle_timeout=settings.idle_timeout,
        cache=settings.cache,
        max_output_tokens=settings.max_output_tokens,
        temperature=settings.temperature,
        effort=settings.effort,
        output_schema=settings.output_schema if agent.id == ROOT else None,
        conversation=derive(settings.workspace, agent.id),
    )


def _send(move: Move, agent: Agent, purpose: Purpose, request: CallModel, cut: int = 0) -> None:
    move.record(MessageStarted(agent.id, agent.turn, request.ticket, request.model, purpose, cut))
    move.set_live(drafts={**move.live.drafts, request.ticket: Draft(asked_at=move.at)})
    move.start(request, Ticket("model", agent.id))

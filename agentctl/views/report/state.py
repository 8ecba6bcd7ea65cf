"""`show --at`: the reducer's state just after one event."""

from collections.abc import Iterable, Iterator

from attrs import asdict

from agentctl.views.report.plain_text import duration, spend, wrap
from agentctl.views.text.cells import clipped
from agentctl.views.text.escape import one_line
from agentctl.views.text.phrases import counted, subject
from agentctl_core.apply import apply
from agentctl_core.journal.format import Entry
from agentctl_core.messages import Message, Prompt, Reply
from agentctl_core.pieces import Usage
from agentctl_core.state import AgentState, CallState, State, context
from agentctl_core.util.json import Json


def state_at(entries: Iterable[Entry], seq: int) -> State:
    """One entry holds many facts: the fold stops at the very one that has this seq."""
    state = State()
    for entry in entries:
        for fact in entry.facts:
            state = apply(state, fact, entry.input.at)
            if state.seq == seq:
                return state
    return state


def describe(session: str, state: State, event: Json) -> Json:
    exchange, rules = state.exchange, state.settings.rules
    return {
        "session": session,
        "seq": state.seq,
        "event": event,
        "phase": state.root.phase,
        "status": state.finished.ending.status if state.finished else "unfinished",
        "model": state.settings.model,
        "turns": state.turns,
        "usage": asdict(state.metered.usage if state.metered else Usage()),
        "cost_usd": state.metered.cost_usd if state.metered else None,
        "exchange": {name: getattr(exchange, name) for name in ("turns", "tokens", "cost_usd", "running_ms")},
        "tools": list(state.tools),
        "rules": {"allow": [*rules.allow, *state.granted], "ask": list(rules.ask), "deny": list(rules.deny)},
        "pending": [call.id for call, _ in state.reviews()],
        "artifacts": list(state.artifacts.values()),
        "agents": [_agent(session, agent) for agent in state.agents.values()],
    }


def _agent(session: str, agent: AgentState) -> Json:
    return {
        "session": f"{session}/{agent.id}" if agent.id else session,
        "profile": agent.profiles[-1] if agent.profiles else None,
        "phase": agent.phase,
        "turn": agent.turns,
        "open_message": agent.message.message_id if agent.message else None,
        "failures": agent.failures,
        "queued": [prompt.text for prompt in agent.queue],
        "calls": [_call(call) for call in agent.calls],
        "context_tokens": context.tokens(agent.context),
        "messages": [each for message in agent.context.messages for each in _messages(message)],
    }


def _call(call: CallState) -> Json:
    progress = {
        "stage": call.stage,
        "attempts": call.intent.attempt,
        "review": call.review.reason if call.review else None,
    }
    outcome = call.result.outcome if call.result else None
    return {"call_id": call.id, "name": call.name, "input": call.input, **progress, "outcome": outcome}


def _messages(message: Message) -> list[Json]:
    if isinstance(message, Prompt):
        return [{"role": "user", "text": message.text}]
    if isinstance(message, Reply):
        calls = [{"call_id": call.id, "name": call.name, "input": call.input} for call in message.calls]
        return [{"role": "assistant", "text": message.text, "tool_calls": calls}]
    return [{"role": "tool", "call_id": c.id, "text": r.output, "outcome": r.outcome} for c, r in message.pairs]


def render(state: Json, *, width: int) -> Iterator[str]:
    exchange, running = state["exchange"], duration(state["exchange"]["running_ms"])
    facts = {
        "status": state["status"],
        "model": state["model"],
        "spent": f"{counted(state['turns'], 'turn')}, {spend(state)}",
        "this exchange": f"{counted(exchange['turns'], 'turn')}, {exchange['tokens']:,} tokens, {running}",
        "tools": ", ".join(state["tools"]),
        **{kind: ", ".join(rules) for kind, rules in state["rules"].items()},
        "artifacts": ", ".join(f"{each['name']} (version {each['version']})" for each in state["artifacts"]),
    }
    yield from wrap(f"Session {state['session']} after event {state['seq']}, {state['event']['type']}", width)
    for name, value in facts.items():
        yield from wrap(f"{name}: {value}", width, "  ") if value else ()
    for agent in state["agents"]:
        yield ""
        yield from (line for text, indent in _agent_lines(agent, width) for line in wrap(text, width, "  " * indent))


def _agent_lines(agent: Json, width: int) -> Iterator[tuple[str, int]]:
    yield f"Agent {agent['session']}" + (f" ({agent['profile']})" if agent["profile"] else ""), 0
    yield f"phase: {agent['phase']}", 1
    yield f"turn: {agent['turn']}" + (f", receiving {agent['open_message']}" if agent["open_message"] else ""), 1
    for text in agent["queued"]:
        yield _line(f"queued: {text}", width - 2), 1
    for call in agent["calls"]:
        stage = f"awaits a decision ({call['review']})" if call["review"] else call["outcome"] or call["stage"]
        yield f"call {call['call_id']}: {stage}: {_named(call)}", 1
    yield f"context: {counted(len(agent['messages']), 'message')}, about {agent['context_tokens']:,} tokens", 1
    for message in agent["messages"]:
        calls = "".join(f" [{_named(call)}]" for call in message.get("tool_calls", ()))
        yield _line(f"{message['role']}: {message['text']}{calls}", width - 4), 2


def _named(call: Json) -> str:
    return f"{call['name']} {subject(call['name'], call['input'] or {})}"


def _line(text: str, room: int) -> str:
    return clipped(one_line(text, room), room)

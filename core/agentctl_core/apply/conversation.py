"""What the facts of turns and messages do to the state."""

from attrs import evolve

from agentctl_core import facts as f
from agentctl_core.apply.update import Appliers, with_agent
from agentctl_core.messages import Prompt, Reply, Results
from agentctl_core.pieces import Failure, Metered
from agentctl_core.state import EMPTY, AgentState, State, context


def _user_said(state: State, fact: f.UserSaid, at: int) -> State:
    agent = state.agents[fact.agent]
    return with_agent(
        state, evolve(agent, context=context.add_prompt(agent.context, fact.prompt), queue=agent.queue[1:])
    )


def _model_notified(state: State, fact: f.ModelNotified, at: int) -> State:
    agent = state.agents[fact.agent]
    shown = context.add_prompt(agent.context, Prompt(fact.text))
    return with_agent(state, evolve(agent, context=shown, notes=(*agent.notes, fact.note)))


def _turn_started(state: State, fact: f.TurnStarted, at: int) -> State:
    agent = evolve(state.agents[fact.agent], turn=fact.turn, turn_open=True, turn_metered=None)
    return with_agent(evolve(state, turns=state.turns + 1), agent)


def _turn_completed(state: State, fact: f.TurnCompleted, at: int) -> State:
    agent = state.agents[fact.agent]
    if pairs := tuple((call.request, call.result) for call in agent.calls if call.result):
        this_round = tuple((request.name, request.input, result) for request, result in pairs)
        repeats = agent.repeats + 1 if this_round == agent.last_round else 1
        notes = agent.notes if repeats > 1 else tuple(note for note in agent.notes if note != "repeats")
        shown = context.append(agent.context, Results(pairs))
        agent = evolve(agent, context=shown, last_round=this_round, repeats=repeats, notes=notes)
    superseded = agent.superseded and bool(agent.profiles)  # a child is never wanted again
    agent = evolve(agent, turn_open=False, stop=None, closing=False, calls=(), gates=EMPTY, superseded=superseded)
    return with_agent(state, agent)


def _message_started(state: State, fact: f.MessageStarted, at: int) -> State:
    agent = state.agents[fact.agent]
    shown = evolve(agent.context, aside=None) if agent.context.aside else agent.context
    return with_agent(evolve(state, messages=state.messages + 1), evolve(agent, attempt=fact, context=shown))


def _message_completed(state: State, fact: f.MessageCompleted, at: int) -> State:
    agent = state.agents[fact.agent]
    calls = agent.calls if fact.stop == "tool_use" else ()
    agent = evolve(agent, attempt=None, calls=calls, turn_metered=_add(agent.turn_metered, fact.metered))
    state = _charge(state, agent, fact)
    if fact.failure:
        return with_agent(state, _failed(agent, fact.failure, fact.purpose))
    agent = evolve(agent, failures=0, broken_streams=0)
    if fact.purpose == "summary":
        return with_agent(state, agent)
    if fact.stop in ("cancelled", "forced_finalize"):
        shown = evolve(agent.context, aside=Reply(fact.reply.model, fact.reply.text))
        return with_agent(state, evolve(agent, context=shown, closing=fact.stop == "forced_finalize"))
    return with_agent(state, _committed(agent, fact))


def _committed(agent: AgentState, fact: f.MessageCompleted) -> AgentState:
    shown = evolve(context.append(agent.context, fact.reply), overflowed=False, overflows=0, compacted=False)
    if fact.metered:
        window = fact.metered.context_window or shown.window
        shown = evolve(shown, measured=(fact.metered.usage.total, shown.size), window=window)
    return evolve(agent, context=shown, stop=fact.stop, cut_call=fact.cut_call)


def _failed(agent: AgentState, failure: Failure, purpose: f.Purpose) -> AgentState:
    if failure.kind != "context_overflow":
        # Once it has come to plain requests, another kind of fault is no reason to stream again.
        broken = agent.broken_streams + 1 if failure.broke_stream or agent.broken_streams > 1 else 0
        return evolve(agent, failures=agent.failures + failure.retryable, broken_streams=broken)
    shown = evolve(agent.context, overflowed=True, overflows=agent.context.overflows + 1)
    return evolve(agent, context=shown if purpose == "summary" else evolve(shown, ceiling=context.tokens(shown)))


def _charge(state: State, agent: AgentState, fact: f.MessageCompleted) -> State:
    exchange, answered = state.exchange, fact.stop not in ("error", "cancelled")
    if fact.metered:
        cost = _sum(exchange.cost_usd, fact.metered.cost_usd)
        # A server that reports no usage must not make a token budget endless.
        guess = context.tokens(agent.context) + context.weigh(fact.reply) // context.CHARS_PER_TOKEN
        exchange = evolve(exchange, tokens=exchange.tokens + (fact.metered.usage.total or guess), cost_usd=cost)
    if answered and fact.purpose == "turn":
        exchange = evolve(exchange, turns=exchange.turns + 1)
    if answered and fact.purpose == "closing":
        exchange = evolve(exchange, closed_at=exchange.turns)
    return evolve(state, exchange=exchange, metered=_add(state.metered, fact.metered))


def _add(total: Metered | None, more: Metered | None) -> Metered | None:
    if not more:
        return total
    return Metered(total.usage + more.usage, _sum(total.cost_usd, more.cost_usd)) if total else more


def _sum(total: float | None, more: float | None) -> float | None:
    return None if total is None or more is None else round(total + more, 12)


def _model_changed(state: State, fact: f.ModelChanged, at: int) -> State:
    agent = state.agents[fact.agent]
    shown = evolve(agent.context, window=None, ceiling=None)
    return with_agent(state, evolve(agent, fallback=fact.model, failures=0, broken_streams=0, context=shown))


def _compacted(state: State, fact: f.Compacted, at: int) -> State:
    agent = state.agents[fact.agent]
    return with_agent(state, evolve(agent, context=context.summarised(agent.context, fact.summary, fact.cut)))


APPLIERS: Appliers = {
    f.UserSaid: _user_said,
    f.ModelNotified: _model_notified,
    f.TurnStarted: _turn_started,
    f.TurnCompleted: _turn_completed,
    f.MessageStarted: _message_started,
    f.MessageCompleted: _message_completed,
    f.ModelChanged: _model_changed,
    f.Compacted: _compacted,
}

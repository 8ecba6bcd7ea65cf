"""What the facts of turns and messages do to the state."""

from attrs import evolve

from agentctl_core import facts as f
from agentctl_core.apply.update import Appliers, open_turn, with_agent, with_turn
from agentctl_core.messages import Prompt, Reply, Results
from agentctl_core.pieces import Failure, Metered
from agentctl_core.state import AgentState, State, context
from agentctl_core.state.agent import Checks, Closing, Committed, NotAsked, Streaming, Turn

# A model that has gone on to make calls has taken these to heart, so their counts start again.
_PASSING_NOTES = ("no_answer", "call_in_text")


def _user_said(state: State, fact: f.UserSaid, at: int) -> State:
    agent = state.agents[fact.agent]
    shown = evolve(context.add_prompt(agent.context, fact.prompt), said=(*agent.context.said, fact.prompt))
    return with_agent(state, evolve(agent, context=shown, queue=agent.queue[1:]))


def _model_notified(state: State, fact: f.ModelNotified, at: int) -> State:
    agent = state.agents[fact.agent]
    shown = context.add_prompt(agent.context, Prompt(fact.text))
    return with_agent(state, evolve(agent, context=shown, notes=(*agent.notes, fact.note)))


def _turn_started(state: State, fact: f.TurnStarted, at: int) -> State:
    agent = evolve(state.agents[fact.agent], turns=fact.turn, turn=Turn())
    return with_agent(evolve(state, turns=state.turns + 1), agent)


def _turn_completed(state: State, fact: f.TurnCompleted, at: int) -> State:
    agent = state.agents[fact.agent]
    if pairs := tuple((call.request, call.result) for call in agent.calls if call.result):
        work = tuple((request.name, request.input, result) for request, result in pairs)
        repetition = agent.repetition.after(work, state.settings.policy.longest_cycle)
        forgotten = _PASSING_NOTES if repetition.count > 1 else (*_PASSING_NOTES, "repeats")
        agent = evolve(
            agent,
            context=context.append(agent.context, Results(pairs)),
            repetition=repetition,
            notes=tuple(note for note in agent.notes if note not in forgotten),
            seen={**agent.seen, **dict(result.seen for _, result in pairs if result.seen)},
        )
    superseded = agent.superseded and bool(agent.profiles)  # A sub-agent is never wanted again.
    return with_agent(state, evolve(agent, turn=None, superseded=superseded))


def _message_started(state: State, fact: f.MessageStarted, at: int) -> State:
    agent = state.agents[fact.agent]
    shown = evolve(agent.context, aside=None) if agent.context.aside else agent.context
    turn = evolve(open_turn(agent), reply=Streaming(fact))
    return with_agent(evolve(state, messages=state.messages + 1), evolve(agent, turn=turn, context=shown))


def _message_completed(state: State, fact: f.MessageCompleted, at: int) -> State:
    turn = open_turn(agent := state.agents[fact.agent])
    turn = turn.with_only(()) if turn.calls and fact.stop != "tool_use" else turn
    turn = evolve(turn, reply=NotAsked(), metered=_add(turn.metered, fact.metered))
    state = _charge(state, agent, fact)
    if fact.failure:
        return with_turn(state, _failed(agent, fact.failure, fact.purpose), turn)
    agent = evolve(agent, failures=0, broken_streams=0, repairs=0)
    if fact.purpose == "summary":
        return with_turn(state, agent, turn)
    if fact.stop in ("cancelled", "forced_finalize"):
        agent = evolve(agent, context=evolve(agent.context, aside=Reply(fact.reply.model, fact.reply.text)))
        return with_turn(state, agent, evolve(turn, reply=Closing()) if fact.stop == "forced_finalize" else turn)
    return with_turn(state, _committed(agent, fact), evolve(turn, reply=Committed(fact.stop, fact.cut_call)))


def _committed(agent: AgentState, fact: f.MessageCompleted) -> AgentState:
    shown = evolve(context.append(agent.context, fact.reply), overflowed=False, overflows=0, compacted=False)
    if fact.metered:
        usage, window = fact.metered.usage, fact.metered.context_window or shown.window
        shown = evolve(shown, measured=(usage.total, shown.size), counted_input=usage.input_tokens, window=window)
    return evolve(agent, context=shown)


def _failed(agent: AgentState, failure: Failure, purpose: f.Purpose) -> AgentState:
    if failure.repair:  # The next request will differ, so this one says nothing about it.
        return agent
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
        exchange, state = evolve(exchange, turns=exchange.turns + 1), evolve(state, replies=state.replies + 1)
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
    shown = context.summarised(agent.context, fact.summary, fact.cut, fact.kept)
    return with_agent(state, evolve(agent, context=shown))


def _request_repaired(state: State, fact: f.RequestRepaired, at: int) -> State:
    agent, repairs = state.agents[fact.agent], (*state.repairs.get(fact.model, ()), fact.repair)
    state = evolve(state, repairs={**state.repairs, fact.model: tuple(dict.fromkeys(repairs))})
    return with_agent(state, evolve(agent, repairs=agent.repairs + 1))


def with_checks(state: State, agent: AgentState, checks: Checks) -> State:
    return with_turn(state, agent, evolve(open_turn(agent), checks=checks))


def _check_started(state: State, fact: f.CheckStarted, at: int) -> State:
    agent = state.agents[fact.agent]
    return with_checks(state, agent, Checks(fact, passed=open_turn(agent).checks.passed))


def _check_dropped(state: State, fact: f.CheckDropped, at: int) -> State:
    agent = state.agents[fact.agent]
    return with_checks(state, agent, Checks(passed=open_turn(agent).checks.passed))


def _check_completed(state: State, fact: f.CheckCompleted, at: int) -> State:
    checks = open_turn(agent := state.agents[fact.agent]).checks
    if not checks.running:
        raise LookupError(f"no open check {fact.check_id!r}")
    if fact.passed:
        return with_checks(state, agent, Checks(passed=(*checks.passed, (fact.kind, checks.running.subject))))
    if agent.superseded:  # It judged the answer of the exchange before.
        return with_checks(state, agent, Checks())
    exchange = evolve(state.exchange, failed_checks=state.exchange.failed_checks + 1)
    return with_checks(evolve(state, exchange=exchange), agent, Checks(objection=fact))


APPLIERS: Appliers = {
    f.UserSaid: _user_said,
    f.ModelNotified: _model_notified,
    f.TurnStarted: _turn_started,
    f.TurnCompleted: _turn_completed,
    f.MessageStarted: _message_started,
    f.MessageCompleted: _message_completed,
    f.ModelChanged: _model_changed,
    f.Compacted: _compacted,
    f.RequestRepaired: _request_repaired,
    f.CheckStarted: _check_started,
    f.CheckCompleted: _check_completed,
    f.CheckDropped: _check_dropped,
}

"""What the facts of tool calls do to the state."""

from attrs import evolve

from agentctl_core import facts as f
from agentctl_core.apply.update import Appliers, find_call, with_agent, with_call
from agentctl_core.settings import SUBMIT_PLAN
from agentctl_core.state import CallState, Review, State, tool_health


def _announced(state: State, fact: f.CallAnnounced, at: int) -> State:
    return evolve(state, call_ids=state.call_ids.including(fact.call_id))


def _detected(state: State, fact: f.CallDetected, at: int) -> State:
    agent, call = state.agents[fact.agent], CallState(fact.call, fact.key, fact.call.input or {}, fact.problem)
    calls = sorted((*agent.calls, call), key=lambda each: each.request.index)
    return with_agent(state, evolve(agent, calls=tuple(calls)))


def _prepared(state: State, fact: f.CallPrepared, at: int) -> State:
    call = find_call(state, fact.agent, fact.call_id)
    return with_call(state, fact.agent, evolve(call, preparation=fact.preparation))


def _review_requested(state: State, fact: f.ReviewRequested, at: int) -> State:
    call = find_call(state, fact.agent, fact.call_id)
    return with_call(state, fact.agent, evolve(call, review=Review(state.seq, fact.reason)))


def _reviewed(state: State, fact: f.Reviewed, at: int) -> State:
    call = find_call(state, fact.agent, fact.call_id)
    if fact.always:
        state = evolve(state, granted=(*state.granted, fact.always))
    return with_call(state, fact.agent, evolve(call, review=None, approved=fact.approved and not fact.by_rule))


def _started(state: State, fact: f.ToolStarted, at: int) -> State:
    call = evolve(
        find_call(state, fact.agent, fact.call_id),
        stage="running", attempt=fact.attempt, effect=fact.effect, place=fact.place, started_at=at, unstarted=False,
    )  # fmt: skip
    if spec := state.tools.get(fact.name):
        state = evolve(state, health=tool_health.after_start(state.health, spec, at))
    return with_call(state, fact.agent, call)


def _recovered(state: State, fact: f.ToolRecovered, at: int) -> State:
    call = find_call(state, fact.agent, fact.call_id)
    if fact.finding == "not_started":
        call = evolve(call, stage="pending", unstarted=True)
    elif fact.finding == "unknown":
        # An approval to write covers one start.
        approved = call.approved and call.effect != "write"
        call = evolve(call, stage="pending", lost=True, approved=approved, review=None, unstarted=False)
    return with_call(state, fact.agent, call)


def _held(state: State, fact: f.ResultHeld, at: int) -> State:
    call = evolve(
        find_call(state, fact.agent, fact.call_id),
        stage="held", result=fact.result, duration_ms=fact.duration_ms, cached=fact.cached, review=None,
    )  # fmt: skip
    return with_call(state, fact.agent, call)


def _completed(state: State, fact: f.ToolCompleted, at: int) -> State:
    call, result = state.agents[fact.agent].call(fact.call_id), fact.result
    if not call:  # an early read, gone with its attempt
        return state
    if call.attempt and (spec := state.tools.get(call.name)):
        state = evolve(state, health=tool_health.after_result(state.health, spec, call, result, at))
    if result.outcome == "unknown":
        doubted = (*state.exchange.doubted, (call.name, call.input))
        state = evolve(state, exchange=evolve(state.exchange, doubted=doubted))
    if call.name == SUBMIT_PLAN and result.outcome == "ok":
        state = evolve(state, exchange=evolve(state.exchange, plan_approved=True))
    return with_call(state, fact.agent, evolve(call, stage="done", result=result, review=None))


APPLIERS: Appliers = {
    f.CallAnnounced: _announced,
    f.CallDetected: _detected,
    f.CallPrepared: _prepared,
    f.ReviewRequested: _review_requested,
    f.Reviewed: _reviewed,
    f.ToolStarted: _started,
    f.ToolRecovered: _recovered,
    f.ResultHeld: _held,
    f.ToolCompleted: _completed,
}

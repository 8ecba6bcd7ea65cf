"""What the facts of tool calls do to the state."""

from attrs import evolve

from agentctl_core import facts as f
from agentctl_core.apply.update import Appliers, find_call, open_turn, with_agent, with_call, with_turn
from agentctl_core.messages import ToolResult
from agentctl_core.settings import SUBMIT_PLAN
from agentctl_core.state import CallState, Review, State, tool_health
from agentctl_core.state.call import Done, Held, Intent, Pending, Running
from agentctl_core.util.mappings import without


def _announced(state: State, fact: f.CallAnnounced, at: int) -> State:
    return evolve(state, call_ids=state.call_ids.including(fact.call_id))


def _detected(state: State, fact: f.CallDetected, at: int) -> State:
    turn = open_turn(agent := state.agents[fact.agent])
    input = fact.call.input if fact.input is None else fact.input
    call = CallState(fact.call, fact.key, input or {}, fact.problem)
    if not turn.calls or [*turn.calls.values()][-1].request.index <= call.request.index:
        return with_call(state, agent.id, call)
    in_order = sorted((*turn.calls.values(), call), key=lambda each: each.request.index)
    return with_turn(state, agent, turn.with_only(in_order))


def _prepared(state: State, fact: f.CallPrepared, at: int) -> State:
    call = find_call(state, fact.agent, fact.call_id)
    return with_call(state, fact.agent, evolve(call, preparation=fact.preparation))


def _review_requested(state: State, fact: f.ReviewRequested, at: int) -> State:
    call = find_call(state, fact.agent, fact.call_id)
    return with_call(state, fact.agent, with_review(call, Review(state.seq, fact.reason)))


def with_review(call: CallState, review: Review | None) -> CallState:
    return evolve(call, progress=evolve(call.progress, review=review)) if isinstance(call.progress, Pending) else call


def _reviewed(state: State, fact: f.Reviewed, at: int) -> State:
    call = with_review(find_call(state, fact.agent, fact.call_id), None)
    if fact.always:
        state = evolve(state, granted=(*state.granted, fact.always))
    if fact.input is not None:
        # The schema, the rules and the hooks have seen only the old arguments.
        turn = open_turn(agent := state.agents[fact.agent])
        state = with_turn(state, agent, evolve(turn, gates=without(turn.gates, f"before_tool:{call.id}")))
        call = evolve(call, input=fact.input, preparation=None, corrected=True)
    return with_call(state, fact.agent, evolve(call, approved=fact.approved and not fact.by_rule))


def _started(state: State, fact: f.ToolStarted, at: int) -> State:
    intent = Intent(fact.attempt, fact.effect, fact.place, at)
    call = evolve(find_call(state, fact.agent, fact.call_id), progress=Running(), intent=intent)
    if spec := state.tools.get(fact.name):
        state = evolve(state, health=tool_health.after_start(state.health, spec, at))
        if (
            spec.subject == "command"
            and "background" in spec.schema.get("properties", ())
            and fact.input.get("background")
        ):
            state = evolve(state, chores=evolve(state.chores, has_background=True))
    if fact.effect != "read" and (turn := state.root.turn) and turn.checks.passed:
        # A critic may change what the command has passed, so the command must pass again.
        state = with_turn(state, state.root, evolve(turn, checks=evolve(turn.checks, passed=())))
    return with_call(state, fact.agent, call)


def _recovered(state: State, fact: f.ToolRecovered, at: int) -> State:
    call = find_call(state, fact.agent, fact.call_id)
    if fact.finding == "not_started":
        call = evolve(call, progress=Pending(unstarted=True))
    elif fact.finding == "unknown":
        # An approval to write covers one start.
        approved = call.approved and call.effect != "write"
        call = evolve(call, progress=Pending(), had_unknown_outcome=True, approved=approved)
    return with_call(state, fact.agent, call)


def _held(state: State, fact: f.ResultHeld, at: int) -> State:
    call = find_call(state, fact.agent, fact.call_id)
    is_unstarted = isinstance(call.progress, Pending) and call.progress.unstarted
    ran = call.intent.attempt > 0 and not is_unstarted and fact.result.outcome != "unknown"
    return with_call(state, fact.agent, evolve(call, progress=Held(fact.result, ran, fact.duration_ms, fact.cached)))


def _completed(state: State, fact: f.ToolCompleted, at: int) -> State:
    call, result = state.agents[fact.agent].call(fact.call_id), fact.result
    if not call:  # An early read goes with its attempt.
        return state
    state = _counted(with_call(state, fact.agent, evolve(call, progress=Done(result))), call, result)
    if not call.intent.attempt or not (spec := state.tools.get(call.name)):
        return state
    state = evolve(state, health=tool_health.after_result(state.health, spec, call, result, at))
    if spec.effect != "read" and spec.subject == "path" and call.preparation and call.path and not result.is_error:
        before = state.written.get(call.path, (call.preparation.digest,))[0]
        state = evolve(state, written={**state.written, call.path: (before, result.seen[1] if result.seen else None)})
    if spec.effect != "read" and result.seen:  # What a read shows, the model knows only once the turn is over.
        agent = state.agents[fact.agent]
        state = with_agent(state, evolve(agent, seen={**agent.seen, result.seen[0]: result.seen[1]}))
    return state


def _counted(state: State, call: CallState, result: ToolResult) -> State:
    exchange, has_written = state.exchange, call.intent.attempt and call.effect == "write"
    if result.outcome == "unknown" or (has_written and result.outcome in state.settings.policy.doubtful_outcomes):
        return evolve(state, exchange=evolve(exchange, doubted=(*exchange.doubted, (call.name, call.input))))
    if result.outcome == "denied":
        return evolve(state, exchange=evolve(exchange, denied=exchange.denied + 1))
    if call.name == SUBMIT_PLAN and result.outcome == "ok":
        return evolve(state, exchange=evolve(exchange, plan_approved=True))
    return state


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

"""When calls start: dispatch, strategy and concurrency."""

from collections.abc import Iterable
from itertools import islice, takewhile

from agentctl_core.decide import chores, profiles
from agentctl_core.decide.model import turns
from agentctl_core.decide.tools import admission, results, subagents
from agentctl_core.decide.tools.builtin import may_change_workspace, traits
from agentctl_core.decide.transition import Transition
from agentctl_core.effects import Execute, Sleep
from agentctl_core.facts import ResultHeld, ToolStarted
from agentctl_core.messages import ToolResult
from agentctl_core.permissions.rules import EVERYWHERE, hidden_patterns, unreadable_patterns
from agentctl_core.settings import Rules, ToolSpec
from agentctl_core.state import AgentState, CallState, State, Ticket, tool_health
from agentctl_core.state.agent import NO_TURN, Turn
from agentctl_core.state.call import Done, Held, Pending, Running

MAX_EARLY = 64  # calls of one reply that may start before its end
PLAN_APPROVED = ToolResult("The plan is approved. Carry it out.")


def start_early(transition: Transition, agent: AgentState) -> None:
    """While the stream goes on, start the reads that only reads precede: dropping their results does no harm."""
    if not agent.message:
        return turns.settle_reply(transition, agent)
    if transition.state.settings.dispatch != "eager":
        return
    unfinished = transition.volatile.drafts[agent.message.message_id].opened

    def may_start_early(call: CallState) -> bool:
        if not (spec := transition.state.tools.get(call.name)) or spec.effect != "read" or spec.batched:
            return False
        return traits(spec).kind in (None, "artifact") and all(index > call.request.index for index in unfinished)

    early = list(takewhile(may_start_early, islice(agent.calls, MAX_EARLY)))
    for call in early:
        if isinstance(call.progress, Pending) and call.id not in transition.volatile.cleared:
            admission.admit(transition, agent, call)
    agent = transition.fresh(agent)
    waiting = [call for call in islice(agent.calls, len(early)) if not isinstance(call.progress, Held)]
    for call in _startable(transition.state, agent.turn or NO_TURN, waiting):
        _start(transition, agent, call)


def execute(transition: Transition, agent: AgentState) -> None:
    admission.admit_turn(transition, agent)
    turn = transition.fresh(agent).turn or NO_TURN
    for call in turn.in_order(turn.active):
        if isinstance(call.progress, Held):
            results.release(transition, agent, call, call.progress)
        else:
            follow(transition, agent, call)
    agent = transition.fresh(agent)
    turn = agent.turn or NO_TURN
    for call in _startable(transition.state, turn, turn.unfinished.values()):
        _start(transition, agent, call)
    if not turn.unfinished:
        turns.close_turn(transition, agent)


def is_waiting_for_decision(state: State, agent: AgentState) -> bool:
    turn = agent.turn or NO_TURN
    unfinished = turn.unfinished.values()
    return not turn.active and not _startable(state, turn, unfinished) and any(call.review for call in unfinished)


def _startable(state: State, turn: Turn, calls: Iterable[CallState]) -> list[CallState]:
    """The cleared calls that may start now. One that runs alone waits for all before it, and holds up all after."""
    strategy = state.settings.strategy
    running = [call.name for id in turn.active if isinstance((call := turn.calls[id]).progress, Running)]
    slots = state.settings.concurrency - len(running)
    # The calls that a batch had no room for make the next one, and don't trickle in as its places come free.
    in_batch = {name for name in running if (spec := state.tools.get(name)) and spec.batched}
    ready = []
    for position, call in enumerate(calls):
        is_alone = strategy == "sequential" or (strategy == "auto" and not _only_reads(state, call))
        if is_alone and position:
            break
        if isinstance(call.progress, Pending) and call.id in state.volatile.cleared and call.name not in in_batch:
            ready.append(call)
        if is_alone or len(ready) >= slots:
            break
    return ready[: max(slots, 0)]


def _only_reads(state: State, call: CallState) -> bool:
    if not (spec := state.tools.get(call.name)):
        return False
    return spec.effect == "read" or (traits(spec).kind == "delegate" and subagents.only_reads(state, call))


def _start(transition: Transition, agent: AgentState, call: CallState) -> None:
    state, spec = transition.state, transition.state.tools[call.name]
    if result := tool_health.cached(state.health, spec, call.input, transition.at):
        return transition.record(ResultHeld(agent.id, call.id, result, cached=True))
    if ms := tool_health.broken_for_ms(state.health, spec, transition.at):
        paused = f"{spec.breaker} keeps failing, so it was not called. It will be tried again in {-(-ms // 1000)} s."
        return results.refuse(transition, agent, call, ToolResult(paused, "error"))
    if ms := tool_health.throttled_for_ms(state.health, spec, transition.at):
        return transition.start(Sleep(f"pace:{call.id}", ms), Ticket("sleep", agent.id, call.id))
    if may_change_workspace(spec) and not chores.ready_for_change(transition):
        return
    transition.abort_work_on(agent, call.id)
    is_reissued = isinstance(call.progress, Pending) and call.progress.unstarted
    intent = (spec.effect, call.intent.attempt + (not is_reissued), transition.volatile.place, is_reissued)
    transition.record(ToolStarted(agent.id, call.id, call.name, call.input, call.key, *intent))
    if spec.effect != "read":
        transition.sync()
    agent = transition.fresh(agent)
    _carry_out(transition, agent, spec, agent.call(call.id) or call)


def _carry_out(transition: Transition, agent: AgentState, spec: ToolSpec, call: CallState) -> None:
    """The core runs the tools whose whole effect is a fact. Intent and result share a line, so no crash parts them."""
    match traits(spec).kind:
        case "plan":
            results.hold(transition, agent, call, PLAN_APPROVED)
        case "delegate" if subagents.is_local(transition.state, call):
            subagents.spawn(transition, agent, call.id, str(call.input.get("agent")), str(call.input.get("task")))
        case _:
            if spec.effect == "write":
                transition.sync(before_change=True)
            transition.start(_execution(transition.state, agent, call, recover=False), Ticket("run", agent.id, call.id))


def run_ticket(call: CallState) -> str:
    return f"run:{call.id}:{call.intent.attempt}"


def follow(transition: Transition, agent: AgentState, call: CallState) -> None:
    """See a running call through. If this process didn't start it, find out what became of it."""
    if call.child:
        subagents.collect(transition, agent, call, call.child)
    elif run_ticket(call) not in transition.volatile.tickets:
        transition.start(_execution(transition.state, agent, call, recover=True), Ticket("recover", agent.id, call.id))


def _execution(state: State, agent: AgentState, call: CallState, *, recover: bool) -> Execute:
    spec = state.tools.get(call.name)
    return Execute(
        ticket=run_ticket(call),
        call_id=call.id,
        key=call.key,
        attempt=call.intent.attempt,
        name=call.name,
        input=call.input,
        timeout=(spec and spec.timeout) or state.settings.tool_timeout,
        path=call.path,
        digest=call.preparation.digest if call.preparation and _is_pinned(agent, call) else None,
        hidden=_hidden(state, agent, spec) if spec else (),
        seen=agent.seen.get(call.path or ""),
        rules=profiles.rules(state, agent) if spec and spec.subject == "host" else Rules(),
        recover=recover,
        place=call.intent.place,
    )


def _is_pinned(agent: AgentState, call: CallState) -> bool:
    """Whether a person saw a diff against the content. Not if an earlier call of the turn was to change it first."""
    earlier = takewhile(lambda each: each.id != call.id, agent.calls)
    are_harmless = (e.effect == "read" or (isinstance(e.progress, Done) and not e.intent.attempt) for e in earlier)
    return call.approved and not call.had_unknown_outcome and all(are_harmless)


def _hidden(state: State, agent: AgentState, spec: ToolSpec) -> tuple[str, ...]:
    """What a tool may not open or name on its way: whatever `read` could not open unasked."""
    if spec.searches:
        return hidden_patterns(profiles.rules(state, agent), spec)
    if spec.subject != "path" and traits(spec).kind != "artifact":
        return ()
    return unreadable_patterns(profiles.rules(state, agent)) if profiles.tool(state, agent, "read") else (EVERYWHERE,)

"""When calls start: dispatch, strategy and concurrency."""

from collections.abc import Sequence
from itertools import takewhile

from agentctl_core.decide import profiles
from agentctl_core.decide.model import turns
from agentctl_core.decide.tools import admission, results, subagents
from agentctl_core.decide.transition import Transition
from agentctl_core.effects import Execute, Sleep
from agentctl_core.facts import ResultHeld, ToolStarted
from agentctl_core.messages import ToolResult
from agentctl_core.permissions.rules import EVERYWHERE, hidden_patterns, unreadable_patterns
from agentctl_core.settings import ARTIFACT_TOOLS, DELEGATE, SUBMIT_PLAN, ToolSpec
from agentctl_core.state import AgentState, CallState, State, Ticket, tool_health

MAX_EARLY = 64  # calls of one reply that may start before its end
PLAN_APPROVED = ToolResult("The plan is approved. Carry it out.")


def start_early(transition: Transition, agent: AgentState) -> None:
    """While the stream goes on, start the reads that only reads precede: dropping their results does no harm."""
    if not agent.attempt:
        return turns.settle_reply(transition, agent)
    if transition.state.settings.dispatch != "eager":
        return
    unfinished = transition.volatile.drafts[agent.attempt.message_id].opened

    def may_start_early(call: CallState) -> bool:
        spec = transition.state.tools.get(call.name)
        is_plain_read = spec is not None and spec.effect == "read" and not spec.batched and spec.name != DELEGATE
        return is_plain_read and all(index > call.request.index for index in unfinished)

    early = list(takewhile(may_start_early, agent.calls[:MAX_EARLY]))
    for call in early:
        if call.stage == "pending" and call.id not in transition.volatile.cleared:
            admission.admit(transition, agent, call)
    agent = transition.fresh(agent)
    for call in _startable(transition.state, [call for call in agent.calls[: len(early)] if call.stage != "held"]):
        _start(transition, agent, call)


def execute(transition: Transition, agent: AgentState) -> None:
    admission.admit_turn(transition, agent)
    for call in transition.fresh(agent).calls:
        if call.stage == "held":
            results.release(transition, agent, call)
        elif call.stage == "running":
            follow(transition, agent, call)
    agent = transition.fresh(agent)
    for call in _startable(transition.state, agent.calls):
        _start(transition, agent, call)
    if all(call.stage == "done" for call in agent.calls):
        turns.close_turn(transition, agent)


def is_waiting_for_decision(state: State, agent: AgentState) -> bool:
    return (
        any(call.review for call in agent.calls)
        and all(call.stage in ("pending", "done") for call in agent.calls)
        and not _startable(state, agent.calls)
    )


def _startable(state: State, calls: Sequence[CallState]) -> list[CallState]:
    """The cleared calls that may start now. One that runs alone waits for all before it, and holds up all after."""
    strategy = state.settings.strategy
    running = [call.name for call in calls if call.stage == "running"]
    slots = state.settings.concurrency - len(running)
    # The calls that a batch had no room for make the next one, and don't trickle in as its places come free.
    in_batch = {name for name in running if (spec := state.tools.get(name)) and spec.batched}
    ready = []
    for position, call in enumerate(call for call in calls if call.stage != "done"):
        is_alone = strategy == "sequential" or (strategy == "auto" and not _only_reads(state, call))
        if is_alone and position:
            break
        if call.stage == "pending" and call.id in state.volatile.cleared and call.name not in in_batch:
            ready.append(call)
        if is_alone or len(ready) >= slots:
            break
    return ready[: max(slots, 0)]


def _only_reads(state: State, call: CallState) -> bool:
    if not (spec := state.tools.get(call.name)):
        return False
    return spec.effect == "read" or (spec.name == DELEGATE and subagents.only_reads(state, call))


def _start(transition: Transition, agent: AgentState, call: CallState) -> None:
    state, spec = transition.state, transition.state.tools[call.name]
    if result := tool_health.cached(state.health, spec, call.input, transition.at):
        return transition.record(ResultHeld(agent.id, call.id, result, cached=True))
    if ms := tool_health.broken_for_ms(state.health, spec, transition.at):
        paused = f"{spec.breaker} keeps failing, so it was not called. It will be tried again in {-(-ms // 1000)} s."
        return results.refuse(transition, agent, call, ToolResult(paused, "error"))
    if ms := tool_health.throttled_for_ms(state.health, spec, transition.at):
        return transition.start(Sleep(f"pace:{call.id}", ms), Ticket("sleep", agent.id, call.id))

    transition.abort_work_on(agent, call.id)
    attempt = call.attempt if call.unstarted else call.attempt + 1
    place = transition.volatile.place
    transition.record(
        ToolStarted(agent.id, call.id, call.name, call.input, call.key, spec.effect, attempt, place, call.unstarted)
    )
    if spec.effect != "read":
        transition.sync()
    agent = transition.fresh(agent)
    _carry_out(transition, agent, spec, agent.call(call.id) or call)


def _carry_out(transition: Transition, agent: AgentState, spec: ToolSpec, call: CallState) -> None:
    """The core runs the tools whose whole effect is a fact. Intent and result share a line, so no crash parts them."""
    if spec.name == SUBMIT_PLAN:
        results.hold(transition, agent, call, PLAN_APPROVED)
    elif spec.name == DELEGATE and subagents.is_local(transition.state, call):
        subagents.spawn(transition, agent, call)
    else:
        transition.start(_execution(transition.state, agent, call, recover=False), Ticket("run", agent.id, call.id))


def run_ticket(call: CallState) -> str:
    return f"run:{call.id}:{call.attempt}"


def follow(transition: Transition, agent: AgentState, call: CallState) -> None:
    """See a running call through. If this process didn't start it, find out what became of it."""
    if call.child:
        subagents.collect(transition, agent, call)
    elif run_ticket(call) not in transition.volatile.tickets:
        transition.start(_execution(transition.state, agent, call, recover=True), Ticket("recover", agent.id, call.id))


def _execution(state: State, agent: AgentState, call: CallState, *, recover: bool) -> Execute:
    spec, prepared = state.tools.get(call.name), call.preparation
    earlier = takewhile(lambda each: each.id != call.id, agent.calls)
    # A person saw a diff against this content, unless an earlier call of the turn was to change it first.
    is_pinned = (
        call.approved
        and not call.lost
        and all(e.effect == "read" or (e.stage == "done" and not e.attempt) for e in earlier)
    )
    return Execute(
        ticket=run_ticket(call),
        call_id=call.id,
        key=call.key,
        attempt=call.attempt,
        name=call.name,
        input=call.input,
        timeout=(spec and spec.timeout) or state.settings.tool_timeout,
        path=prepared.path if prepared else None,
        digest=prepared.digest if prepared and is_pinned else None,
        hidden=_hidden(state, agent, spec) if spec else (),
        recover=recover,
        place=call.place,
    )


def _hidden(state: State, agent: AgentState, spec: ToolSpec) -> tuple[str, ...]:
    """What a tool may not open on its way. An artifact takes only files that `read` could open unasked."""
    if spec.name not in ARTIFACT_TOOLS:
        return hidden_patterns(profiles.restrictions(state, agent), spec) if spec.subject == "path" else ()
    return (
        unreadable_patterns(profiles.restrictions(state, agent))
        if profiles.tool(state, agent, "read")
        else (EVERYWHERE,)
    )

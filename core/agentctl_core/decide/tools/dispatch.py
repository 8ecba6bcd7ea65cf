"""When calls start: dispatch, strategy and concurrency."""

from collections.abc import Sequence
from itertools import takewhile

from agentctl_core.decide import profiles
from agentctl_core.decide.model import turns
from agentctl_core.decide.tools import admission, results, subagents
from agentctl_core.decide.transition import Move
from agentctl_core.effects import Execute, Sleep
from agentctl_core.facts import ResultHeld, ToolStarted
from agentctl_core.messages import Result
from agentctl_core.permissions.rules import EVERYWHERE, hidden_patterns, unreadable_patterns
from agentctl_core.settings import ARTIFACT_TOOLS, DELEGATE, SUBMIT_PLAN, ToolSpec
from agentctl_core.state import Agent, Call, State, Ticket, tool_health

MAX_EARLY = 64  # calls of one reply that may start before its end
PLAN_APPROVED = Result("The plan is approved. Carry it out.")


def start_early(move: Move, agent: Agent) -> None:
    """While the stream goes on, start the reads that only reads precede: dropping their results does no harm."""
    if not agent.attempt:
        return turns.settle_reply(move, agent)
    if move.state.settings.dispatch != "eager":
        return
    unfinished = move.live.drafts[agent.attempt.message_id].opened

    def may_start_early(call: Call) -> bool:
        spec = move.state.tools.get(call.name)
        is_plain_read = spec is not None and spec.effect == "read" and not spec.batched and spec.name != DELEGATE
        return is_plain_read and all(index > call.request.index for index in unfinished)

    early = list(takewhile(may_start_early, agent.calls[:MAX_EARLY]))
    for call in early:
        if call.stage == "pending" and call.id not in move.live.cleared:
            admission.screen(move, agent, call)
    agent = move.fresh(agent)
    for call in _startable(move.state, [call for call in agent.calls[: len(early)] if call.stage != "held"]):
        _start(move, agent, call)


def execute(move: Move, agent: Agent) -> None:
    admission.screen_turn(move, agent)
    for call in move.fresh(agent).calls:
        if call.stage == "held":
            results.release(move, agent, call)
        elif call.stage == "running":
            follow(move, agent, call)
    agent = move.fresh(agent)
    for call in _startable(move.state, agent.calls):
        _start(move, agent, call)
    if all(call.stage == "done" for call in agent.calls):
        turns.close_turn(move, agent)


def is_waiting_for_decision(state: State, agent: Agent) -> bool:
    return (
        any(call.review for call in agent.calls)
        and all(call.stage in ("pending", "done") for call in agent.calls)
        and not _startable(state, agent.calls)
    )


def _startable(state: State, calls: Sequence[Call]) -> list[Call]:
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
        if call.stage == "pending" and call.id in state.live.cleared and call.name not in in_batch:
            ready.append(call)
        if is_alone or len(ready) >= slots:
            break
    return ready[: max(slots, 0)]


def _only_reads(state: State, call: Call) -> bool:
    if not (spec := state.tools.get(call.name)):
        return False
    return spec.effect == "read" or (spec.name == DELEGATE and subagents.only_reads(state, call))


def _start(move: Move, agent: Agent, call: Call) -> None:
    state, spec = move.state, move.state.tools[call.name]
    if result := tool_health.cached(state.health, spec, call.input, move.at):
        return move.record(ResultHeld(agent.id, call.id, result, cached=True))
    if ms := tool_health.broken_for_ms(state.health, spec, move.at):
        paused = f"{spec.breaker} keeps failing, so it was not called. It will be tried again in {-(-ms // 1000)} s."
        return results.refuse(move, agent, call, Result(paused, "error"))
    if ms := tool_health.throttled_for_ms(state.health, spec, move.at):
        return move.start(Sleep(f"pace:{call.id}", ms), Ticket("sleep", agent.id, call.id))

    move.abort_work_on(agent, call.id)
    attempt = call.attempt if call.unstarted else call.attempt + 1
    place = move.live.place
    move.record(
        ToolStarted(agent.id, call.id, call.name, call.input, call.key, spec.effect, attempt, place, call.unstarted)
    )
    if spec.effect != "read":
        move.sync()
    agent = move.fresh(agent)
    _carry_out(move, agent, spec, agent.call(call.id) or call)


def _carry_out(move: Move, agent: Agent, spec: ToolSpec, call: Call) -> None:
    """The core runs the tools whose whole effect is a fact. Intent and result share a line, so no crash parts them."""
    if spec.name == SUBMIT_PLAN:
        results.hold(move, agent, call, PLAN_APPROVED)
    elif spec.name == DELEGATE and subagents.is_local(move.state, call):
        subagents.spawn(move, agent, call)
    else:
        move.start(_execution(move.state, agent, call, recover=False), Ticket("run", agent.id, call.id))


def run_ticket(call: Call) -> str:
    return f"run:{call.id}:{call.attempt}"


def follow(move: Move, agent: Agent, call: Call) -> None:
    """See a running call through. If this process didn't start it, find out what became of it."""
    if call.child:
        subagents.collect(move, agent, call)
    elif run_ticket(call) not in move.live.tickets:
        move.start(_execution(move.state, agent, call, recover=True), Ticket("recover", agent.id, call.id))


def _execution(state: State, agent: Agent, call: Call, *, recover: bool) -> Execute:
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


def _hidden(state: State, agent: Agent, spec: ToolSpec) -> tuple[str, ...]:
    """What a tool may not open on its way. An artifact takes only files that `read` could open unasked."""
    if spec.name not in ARTIFACT_TOOLS:
        return hidden_patterns(profiles.restrictions(state, agent), spec) if spec.subject == "path" else ()
    return (
        unreadable_patterns(profiles.restrictions(state, agent))
        if profiles.tool(state, agent, "read")
        else (EVERYWHERE,)
    )

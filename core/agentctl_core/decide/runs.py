"""How a run begins and ends."""

from attrs import evolve

from agentctl_core import events
from agentctl_core.decide import chores, hooks
from agentctl_core.decide.model import streams, turns
from agentctl_core.decide.transition import Transition
from agentctl_core.effects import Sleep
from agentctl_core.facts import Configured, Ending, Forked, HandedOver, RunFinished, RunStarted, Status, ToolRecovered
from agentctl_core.inputs import Begin, Fork
from agentctl_core.messages import Prompt
from agentctl_core.pieces import Failure
from agentctl_core.state import ROOT, State, Ticket, Volatile, context
from agentctl_core.state.call import Pending

# The tickets of the two timers.
DEADLINE = "deadline"
GRACE = "grace"

EXIT_CODES: dict[Status, int] = {
    "completed": 0, "failed": 1, "paused": 3, "limit": 4, "refused": 5, "yielded": 7, "unavailable": 75,
    "cancelled": 130,
}  # fmt: skip
SIGNAL_EXIT_CODES = {"sighup": 129, "sigpipe": 141, "sigterm": 143}


def begin(transition: Transition, begin: Begin) -> None:
    resumed = transition.state.seq > 0
    volatile = Volatile(True, begin.seed, begin.reviewer, begin.one_turn, begin.place, resumed, begin.patience_ms)
    transition.reset(volatile)
    settings = begin.settings or transition.state.settings
    if settings != transition.state.settings or begin.reset_rules:
        transition.record(Configured(ROOT, settings, begin.reset_rules))
    transition.record(RunStarted(ROOT, settings.model, resumed))
    if settings.deadline is not None:
        left_ms = max(round(settings.deadline * 1000) - begin.setup_ms, 0)
        transition.start(Sleep(DEADLINE, left_ms), Ticket("timer", ROOT))
    for agent in transition.state.agents.values():
        if agent.message:
            streams.close_after_crash(transition, agent, begin.salvaged)
        if not agent.has_answer:
            turns.close_turn(transition, agent)


def opens_exchange(state: State, prompt: Prompt) -> bool:
    """Not if this is a retry of the command that opened the present one."""
    is_answered = state.finished is not None and state.finished.ending.status == "completed"
    return is_answered or prompt != state.exchange.prompt


def fork(transition: Transition, fork: Fork) -> None:
    """What the parent did after this point is hidden from the fork, so its open calls have unknown outcomes."""
    transition.reset(Volatile())
    transition.sync()
    transition.record(Forked(ROOT, fork.parent))
    for agent in transition.state.agents.values():
        for call in () if agent.message else agent.calls:  # the calls of an unfinished reply go with it
            spec = transition.state.tools.get(call.name)
            may_have_written = (
                isinstance(call.progress, Pending) and call.id in fork.started and spec and spec.effect == "write"
            )
            if may_have_written or call.is_executing:
                transition.record(ToolRecovered(agent.id, call.id, "unknown"))


def hand_over(transition: Transition) -> None:
    """Leave the run open for another process, which asks again for whatever was in flight."""
    for agent in transition.state.agents.values():
        if agent.message:
            streams.close_message(transition, agent.message, "cancelled")
    transition.record(HandedOver(ROOT))
    _leave(transition)


def _leave(transition: Transition) -> None:
    for name in transition.volatile.tickets:
        transition.abort(name)
    transition.sync()
    transition.set_volatile(active=False)


def may_work(transition: Transition) -> bool:
    """Nothing happens in a run until its before_run hooks have passed, nor while it is being wound up."""
    state, volatile = transition.state, transition.volatile
    if volatile.cancelling:
        return True
    if chores.is_finishing(state):
        return False
    if not state.settings.hooks:
        return True
    if hooks.is_running(state, "after_run"):
        return False
    payload = {"prompt": state.exchange.prompt.text if state.exchange.prompt else "", "resumed": volatile.resumed}
    gate = hooks.consult(transition, state.root, "before_run", "", lambda: payload)
    if gate and gate.blocked is not None and not volatile.halt:
        transition.set_volatile(halt=hooks.failure("before_run", gate.blocked))
    return gate is not None and gate.blocked is None


def rest(transition: Transition) -> None:
    """No agent can move. Wait for what is in flight, or else wind the run up: its chores, its hooks and its end."""
    state, volatile = transition.state, transition.volatile
    if any(ticket.kind != "timer" for ticket in volatile.tickets.values()):
        return
    finished = _finished(state)
    if not chores.ready_to_finish(transition, finished.ending.status):
        return
    has_time = not volatile.cancelling or GRACE in volatile.tickets
    if has_time and not hooks.consult(transition, state.root, "after_run", "", lambda: events.payload(finished)):
        return
    transition.record(finished)
    _leave(transition)


def _finished(state: State) -> RunFinished:
    ending = _ending(state)
    if error := state.chores.save_error:
        failure = Failure("output", f"The artifacts were not saved. {error}")
        status = "failed" if ending.status == "completed" else ending.status
        ending = evolve(ending, status=status, error=ending.error or failure)
    return RunFinished(
        ROOT,
        ending,
        SIGNAL_EXIT_CODES.get(ending.cause or "", EXIT_CODES[ending.status]),
        state.metered,
        state.turns,
        pending=tuple(call.id for call, _ in state.reviews()),
        waiting=tuple(state.waiting()),
        denied=state.exchange.denied,
    )


def _ending(state: State) -> Ending:
    if state.root.ending:
        return state.root.ending
    ending = state.volatile.halt or Ending("paused")
    if ending.status == "cancelled" and state.reviews():  # A shutdown has left a question waiting.
        ending = evolve(ending, status="paused")
    is_unheard = state.exchange.prompt in state.root.queue  # Then the last words belong to the exchange before.
    return evolve(ending, text="" if is_unheard else context.last_words(state.root.context))

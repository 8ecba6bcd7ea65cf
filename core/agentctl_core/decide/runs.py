"""How a run begins and ends."""

from attrs import evolve

from agentctl_core.decide import hooks
from agentctl_core.decide.model import streams, turns
from agentctl_core.decide.transition import Transition
from agentctl_core.facts import (
    Configured,
    Ending,
    Forked,
    RunFinished,
    RunStarted,
    Status,
    ToolRecovered,
)
from agentctl_core.inputs import Begin, Fork
from agentctl_core.messages import Prompt
from agentctl_core.state import ROOT, State, Volatile, context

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
    for agent in transition.state.agents.values():
        if agent.attempt:
            streams.close_after_crash(transition, agent, begin.salvaged)
        if not agent.has_answer:
            turns.close_turn(transition, agent)


def opens_exchange(state: State, prompt: Prompt) -> bool:
    """Not if this is a retry of the command that opened the present one."""
    is_answered = state.finished is not None and state.finished.ending.status == "completed"
    return is_answered or prompt != state.exchange.prompt


def fork(transition: Transition, fork: Fork) -> None:
    """What the parent did after this point is hidden from the fork, so its open calls are in doubt."""
    transition.reset(Volatile())
    transition.sync()
    transition.record(Forked(ROOT, fork.parent))
    for agent in transition.state.agents.values():
        for call in () if agent.attempt else agent.calls:  # the calls of an unfinished reply go with it
            spec = transition.state.tools.get(call.name)
            may_have_written = call.stage == "pending" and call.id in fork.started and spec and spec.effect == "write"
            if may_have_written or (call.stage == "running" and not call.child):
                transition.record(ToolRecovered(agent.id, call.id, "unknown"))


def may_work(transition: Transition) -> bool:
    """Nothing happens in a run until its before_run hooks have passed, nor while an after_run hook runs."""
    if transition.volatile.cancelling or not transition.state.settings.hooks:
        return True
    if hooks.is_running(transition.state, "after_run"):
        return False
    prompt = transition.state.exchange.prompt
    payload = {"prompt": prompt.text if prompt else "", "resumed": transition.volatile.resumed}
    gate = hooks.consult(transition, transition.state.root, "before_run", "", lambda: payload)
    if gate and gate.blocked is not None and not transition.volatile.halt:
        transition.set_volatile(halt=hooks.failure("before_run", gate.blocked))
    return gate is not None and gate.blocked is None


def rest(transition: Transition) -> None:
    """No agent can move. Wait for what is in flight, or else end the run."""
    if transition.volatile.tickets:
        return
    state, ending = transition.state, _ending(transition.state)
    payload = {"status": ending.status, "text": ending.text}
    if not transition.volatile.cancelling and not hooks.consult(
        transition, state.root, "after_run", "", lambda: payload
    ):
        return
    exit_code = SIGNAL_EXIT_CODES.get(ending.cause or "", EXIT_CODES[ending.status])
    pending = tuple(call.id for call, _ in state.reviews())
    transition.record(RunFinished(ROOT, ending, exit_code, state.metered, state.turns, pending))
    transition.sync()
    transition.set_volatile(active=False)


def _ending(state: State) -> Ending:
    if state.root.ending:
        return state.root.ending
    is_unheard = state.exchange.prompt in state.root.queue  # then the last words belong to the exchange before
    return evolve(
        state.volatile.halt or Ending("paused"), text="" if is_unheard else context.last_words(state.root.context)
    )

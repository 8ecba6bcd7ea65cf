"""How a run begins and ends."""

from agentctl_core.decide import hooks
from agentctl_core.decide.model import streams, turns
from agentctl_core.decide.transition import Move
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
from agentctl_core.state import ROOT, Live, State, context
from agentctl_core.values import evolve

EXIT_CODES: dict[Status, int] = {
    "completed": 0, "failed": 1, "paused": 3, "limit": 4, "refused": 5, "yielded": 7, "unavailable": 75,
    "cancelled": 130,
}  # fmt: skip
SIGNAL_EXIT_CODES = {"sighup": 129, "sigpipe": 141, "sigterm": 143}


def begin(move: Move, begin: Begin) -> None:
    resumed = move.state.seq > 0
    live = Live(True, begin.seed, begin.reviewer, begin.one_turn, begin.place, resumed, begin.patience_ms)
    move.set_live(**vars(live))
    settings = begin.settings or move.state.settings
    if settings != move.state.settings or begin.reset_rules:
        move.record(Configured(ROOT, settings, begin.reset_rules))
    move.record(RunStarted(ROOT, settings.model, resumed))
    for agent in move.state.agents.values():
        if agent.attempt:
            streams.close_after_crash(move, agent, begin.salvaged)
        if not agent.has_answer:
            turns.close_turn(move, agent)


def opens_exchange(state: State, prompt: Prompt) -> bool:
    """Not if this is a retry of the command that opened the present one."""
    is_answered = state.finished is not None and state.finished.ending.status == "completed"
    return is_answered or prompt != state.exchange.prompt


def fork(move: Move, fork: Fork) -> None:
    """What the parent did after this point is hidden from the fork, so its open calls are in doubt."""
    move.set_live(**vars(Live()))
    move.sync()
    move.record(Forked(ROOT, fork.parent))
    for agent in move.state.agents.values():
        for call in () if agent.attempt else agent.calls:  # the calls of an unfinished reply go with it
            spec = move.state.tools.get(call.name)
            may_have_written = call.stage == "pending" and call.id in fork.started and spec and spec.effect == "write"
            if may_have_written or (call.stage == "running" and not call.child):
                move.record(ToolRecovered(agent.id, call.id, "unknown"))


def may_work(move: Move) -> bool:
    """Nothing happens in a run until its before_run hooks have passed, nor while an after_run hook runs."""
    if move.live.cancelling or not move.state.settings.hooks:
        return True
    if hooks.is_running(move.state, "after_run"):
        return False
    prompt = move.state.exchange.prompt
    payload = {"prompt": prompt.text if prompt else "", "resumed": move.live.resumed}
    gate = hooks.consult(move, move.state.root, "before_run", "", lambda: payload)
    if gate and gate.blocked is not None and not move.live.halt:
        move.set_live(halt=hooks.failure("before_run", gate.blocked))
    return gate is not None and gate.blocked is None


def rest(move: Move) -> None:
    """No agent can move. Wait for what is in flight, or else end the run."""
    if move.live.tickets:
        return
    state, ending = move.state, _ending(move.state)
    payload = {"status": ending.status, "text": ending.text}
    if not move.live.cancelling and not hooks.consult(move, state.root, "after_run", "", lambda: payload):
        return
    exit_code = SIGNAL_EXIT_CODES.get(ending.cause or "", EXIT_CODES[ending.status])
    pending = tuple(call.id for call, _ in state.reviews())
    move.record(RunFinished(ROOT, ending, exit_code, state.metered, state.turns, pending))
    move.sync()
    move.set_live(active=False)


def _ending(state: State) -> Ending:
    if state.root.ending:
        return state.root.ending
    is_unheard = state.exchange.prompt in state.root.queue  # then the last words belong to the exchange before
    return evolve(
        state.live.halt or Ending("paused"), text="" if is_unheard else context.last_words(state.root.context)
    )

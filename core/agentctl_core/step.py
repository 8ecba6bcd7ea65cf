"""The reducer, and every transition of its state machine.

A step has two halves. First it writes down what the input says. Then, until nothing more changes, each agent either
moves to its next phase or does the work of the phase that it is in. That second half looks only at the state, never at
the input, so a process that resumes after a crash needs no logic of its own: it finds the same state with nothing in
flight, and asks for whatever is missing.
"""

from collections.abc import Callable

from agentctl_core.decide import cancellation, receive, runs
from agentctl_core.decide.model import streams, turns
from agentctl_core.decide.tools import admission, dispatch, reviews
from agentctl_core.decide.transition import Transition
from agentctl_core.effects import Effect
from agentctl_core.facts import Phase, PhaseChanged
from agentctl_core.inputs import Input, Streamed
from agentctl_core.state import AgentState, State


def step(state: State, input: Input) -> tuple[State, tuple[Effect, ...]]:
    if receive.is_stale(state, input):
        return state, ()
    transition = Transition(state, input.at)
    if isinstance(input, Streamed):
        # Acting on each call as it is detected makes the outcome the same wherever the network cut the bytes.
        for _ in streams.read(transition, input):
            _advance(transition)
    else:
        receive.receive(transition, input)
        _advance(transition)
    return transition.state, transition.effects()


def next_phase(state: State, agent: AgentState) -> Phase:
    match agent.phase:
        case _ if agent.ending:
            return "finished"
        case "finished":
            return "idle"
        case "idle" | "resuming" | "retrying" if agent.message:
            return "compacting" if agent.message.purpose == "summary" else "streaming"
        case "streaming" if agent.calls:
            return "tool_detected"
        case "streaming" if agent.turn and agent.turn.checks.running:
            return "checking"
        case "checking" if not agent.turn:
            return "resuming"
        case "tool_detected" if agent.stop == "tool_use":
            return "paused"
        case "streaming" | "tool_detected" | "compacting" if not agent.message and not agent.stop:
            return "retrying" if agent.turn and agent.failures else "resuming"
        case "paused" if not admission.is_admitted(state, agent):
            return "paused"
        case "executing" if not agent.calls:
            return "resuming"
        case "paused" | "awaiting_decision" | "executing":
            return "awaiting_decision" if dispatch.is_waiting_for_decision(state, agent) else "executing"
        case phase:
            return phase


WORK: dict[Phase, Callable[[Transition, AgentState], None]] = {
    "idle": turns.ask_model,
    "resuming": turns.ask_model,
    "retrying": turns.ask_model,
    "streaming": turns.settle_reply,
    "checking": turns.settle_reply,
    "tool_detected": dispatch.start_early,
    "paused": admission.admit_turn,
    "awaiting_decision": admission.admit_turn,
    "executing": dispatch.execute,
}


def _advance(transition: Transition) -> None:
    before = None
    while transition.volatile.active and transition.state is not before:
        before = transition.state
        if runs.may_work(transition):
            for agent_id in before.agents:
                _advance_agent(transition, agent_id)
            if transition.state is before:
                reviews.ask_reviewer(transition)
        if transition.state is before:
            runs.rest(transition)


def _advance_agent(transition: Transition, agent_id: str) -> None:
    if not (agent := transition.state.agents.get(agent_id)):
        return
    if (phase := next_phase(transition.state, agent)) != agent.phase:
        transition.record(PhaseChanged(agent.id, phase))
    elif transition.volatile.cancelling:
        cancellation.wind_down(transition, agent)
    elif work := WORK.get(phase):
        work(transition, agent)

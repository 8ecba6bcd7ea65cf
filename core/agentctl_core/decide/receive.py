"""The first half of a step: write down what an input says."""

from typing import assert_never

from agentctl_core import inputs as i
from agentctl_core.decide import cancellation, chores, hooks, runs
from agentctl_core.decide.model import finish_gate
from agentctl_core.decide.tools import results, reviews
from agentctl_core.decide.transition import Transition
from agentctl_core.facts import CallPrepared, MessageQueued, ToolProgressed
from agentctl_core.messages import Prompt
from agentctl_core.state import ROOT, State, Volatile

# The kinds of ticket that each input may answer.
_TICKETS: dict[type, tuple[str, ...]] = {
    i.Streamed: ("model",),
    i.Prepared: ("prepare",),
    i.Progressed: ("run", "recover"),
    i.Returned: ("run", "recover", "check"),
    i.Recovered: ("recover", "check"),
    i.HookAnswered: ("hook",),
    i.ChoreDone: ("chore",),
    i.Woke: ("sleep", "timer"),
}


def is_stale(state: State, input: i.Input) -> bool:
    """Whether nobody waits for this input any more: its attempt is over, or the run is."""
    if isinstance(input, i.Begin | i.Amend | i.Fork):
        return False
    if isinstance(input, i.Letter | i.HandOver):
        return not state.volatile.active
    ticket = state.volatile.tickets.get(input.ticket)
    return ticket is None or ticket.kind not in _TICKETS[type(input)]


def receive(transition: Transition, input: i.Input) -> None:
    match input:
        case i.Begin():
            is_new = input.prompt is not None and runs.opens_exchange(transition.state, input.prompt)
            runs.begin(transition, input)
            _read_letters(transition, input.letters)
            if input.prompt and is_new:
                transition.record(MessageQueued(ROOT, input.prompt, opens_exchange=True))
        case i.Amend():
            transition.reset(Volatile())
            _read_letters(transition, tuple(each for each in input.letters if not isinstance(each, i.Cancel)))
        case i.Fork():
            runs.fork(transition, input)
        case i.HandOver():
            runs.hand_over(transition)
        case i.Steer() | i.Decide() | i.Cancel():
            _read_letters(transition, (input,))
        case i.Progressed():
            ticket = transition.volatile.tickets[input.ticket]
            transition.record(ToolProgressed(ticket.agent, ticket.subject, input.text))
        case i.Prepared() | i.Returned() | i.Recovered() | i.HookAnswered() | i.ChoreDone() | i.Woke():
            _close_ticket(transition, input)


def _close_ticket(transition: Transition, input: i.WorkInput) -> None:
    ticket = transition.volatile.tickets[input.ticket]
    transition.close(input.ticket)
    match input:
        case i.Prepared():
            transition.record(CallPrepared(ticket.agent, ticket.subject, input.preparation))
        case i.Returned() if ticket.kind == "check":
            finish_gate.returned(transition, input.result)
        case i.Recovered() if ticket.kind == "check":
            finish_gate.recovered(transition, input.finding)
        case i.Returned():
            results.returned(transition, ticket, input.result)
        case i.Recovered():
            results.recovered(transition, ticket, input.finding)
        case i.HookAnswered():
            hooks.answered(transition, ticket, input.verdict)
        case i.ChoreDone():
            chores.done(transition, ticket, input)
        case i.Woke() if input.ticket == runs.DEADLINE:
            cancellation.at_deadline(transition)
        case i.Woke() if input.ticket == runs.GRACE:
            hooks.out_of_time(transition)


def _read_letters(transition: Transition, letters: tuple[i.Letter, ...]) -> None:
    for letter in letters:
        transition.sync()  # the sender's copy is discarded next
        match letter:
            case i.Steer():
                _steer(transition, letter)
            case i.Decide():
                reviews.decide(transition, letter)
            case i.Cancel():
                cancellation.cancel(transition, letter.cause)
            case _:
                assert_never(letter)


def _steer(transition: Transition, letter: i.Steer) -> None:
    if letter.id not in transition.state.letters:
        ending = transition.state.root.ending
        too_late = ending is not None and ending.status == "completed"
        transition.record(MessageQueued(ROOT, Prompt(letter.text), opens_exchange=too_late, letter=letter.id))

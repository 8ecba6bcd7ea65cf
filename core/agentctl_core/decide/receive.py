"""The first half of a step: write down what an input says."""

from typing import assert_never

from agentctl_core import inputs as i
from agentctl_core.decide import cancellation, hooks, runs
from agentctl_core.decide.tools import results, reviews
from agentctl_core.decide.transition import Transition
from agentctl_core.facts import CallPrepared, MessageQueued, ToolProgressed
from agentctl_core.messages import Prompt
from agentctl_core.state import ROOT, State, Volatile

_ANSWERS: dict[type, tuple[str, ...]] = {
    i.Streamed: ("model",),
    i.Prepared: ("prepare",),
    i.Progressed: ("run", "recover"),
    i.Returned: ("run", "recover"),
    i.Recovered: ("recover",),
    i.HookAnswered: ("hook",),
    i.Woke: ("sleep",),
}


def is_stale(state: State, input: i.Input) -> bool:
    """Whether nobody waits for this input any more: its attempt is over, or the run is."""
    if isinstance(input, i.Begin | i.Amend | i.Fork):
        return False
    if isinstance(input, i.Letter | i.HandOver):
        return not state.volatile.active
    ticket = state.volatile.tickets.get(input.ticket)
    return ticket is None or ticket.kind not in _ANSWERS[type(input)]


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
        case i.Steer() | i.Decide() | i.Cancel():
            _read_letters(transition, (input,))
        case i.Progressed():
            ticket = transition.volatile.tickets[input.ticket]
            transition.record(ToolProgressed(ticket.agent, ticket.subject, input.text))
        case i.Prepared() | i.Returned() | i.Recovered() | i.HookAnswered() | i.Woke():
            _take_answer(transition, input)


def _take_answer(
    transition: Transition, answer: i.Prepared | i.Returned | i.Recovered | i.HookAnswered | i.Woke
) -> None:
    ticket = transition.volatile.tickets[answer.ticket]
    transition.close(answer.ticket)
    match answer:
        case i.Prepared():
            transition.record(CallPrepared(ticket.agent, ticket.subject, answer.preparation))
        case i.Returned():
            results.returned(transition, ticket, answer.result)
        case i.Recovered():
            results.recovered(transition, ticket, answer.finding)
        case i.HookAnswered():
            hooks.answered(transition, ticket, answer.verdict)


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

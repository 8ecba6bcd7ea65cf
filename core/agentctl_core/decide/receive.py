"""The first half of a step: write down what an input says."""

from typing import assert_never

from agentctl_core import inputs as i
from agentctl_core.decide import cancellation, hooks, runs
from agentctl_core.decide.tools import results, reviews
from agentctl_core.decide.transition import Move
from agentctl_core.facts import CallPrepared, MessageQueued, ToolProgressed
from agentctl_core.messages import Prompt
from agentctl_core.state import ROOT, Live, State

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
    if isinstance(input, i.Letter):
        return not state.live.active
    ticket = state.live.tickets.get(input.ticket)
    return ticket is None or ticket.kind not in _ANSWERS[type(input)]


def hear(move: Move, input: i.Input) -> None:
    match input:
        case i.Begin():
            is_new = input.prompt is not None and runs.opens_exchange(move.state, input.prompt)
            runs.begin(move, input)
            _read_letters(move, input.letters)
            if input.prompt and is_new:
                move.record(MessageQueued(ROOT, input.prompt, opens_exchange=True))
        case i.Amend():
            move.set_live(**vars(Live()))
            _read_letters(move, tuple(each for each in input.letters if not isinstance(each, i.Cancel)))
        case i.Fork():
            runs.fork(move, input)
        case i.Steer() | i.Decide() | i.Cancel():
            _read_letters(move, (input,))
        case i.Progressed():
            ticket = move.live.tickets[input.ticket]
            move.record(ToolProgressed(ticket.agent, ticket.subject, input.text))
        case i.Prepared() | i.Returned() | i.Recovered() | i.HookAnswered() | i.Woke():
            _take_answer(move, input)


def _take_answer(move: Move, answer: i.Prepared | i.Returned | i.Recovered | i.HookAnswered | i.Woke) -> None:
    ticket = move.live.tickets[answer.ticket]
    move.close(answer.ticket)
    match answer:
        case i.Prepared():
            move.record(CallPrepared(ticket.agent, ticket.subject, answer.preparation))
        case i.Returned():
            results.returned(move, ticket, answer.result)
        case i.Recovered():
            results.recovered(move, ticket, answer.finding)
        case i.HookAnswered():
            hooks.answered(move, ticket, answer.verdict)


def _read_letters(move: Move, letters: tuple[i.Letter, ...]) -> None:
    for letter in letters:
        move.sync()  # the sender's copy is discarded next
        match letter:
            case i.Steer():
                _steer(move, letter)
            case i.Decide():
                reviews.decide(move, letter)
            case i.Cancel():
                cancellation.cancel(move, letter.cause)
            case _:
                assert_never(letter)


def _steer(move: Move, letter: i.Steer) -> None:
    if letter.id not in move.state.letters:
        ending = move.state.root.ending
        too_late = ending is not None and ending.status == "completed"
        move.record(MessageQueued(ROOT, Prompt(letter.text), opens_exchange=too_late, letter=letter.id))

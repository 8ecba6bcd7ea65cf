import pytest

from agentctl_core import step
from agentctl_core.effects import Record
from agentctl_core.facts import MessageCompleted
from agentctl_core.inputs import Begin, Streamed
from agentctl_core.journal.deltas import Merger
from agentctl_core.journal.format import Entry
from agentctl_core.messages import Prompt
from agentctl_core.pieces import CallOpened, Delta, Failure, Metered, Stopped, Usage
from agentctl_core.settings import Settings
from agentctl_core.state import State


def entries(inputs):
    state = State()
    for input in inputs:
        state, effects = step(state, input)
        yield Entry(input, tuple(each.fact for each in effects if isinstance(each, Record)), state.seq)


def first_tokens(found):
    return [fact.first_token_ms for entry in found for fact in entry.facts if isinstance(fact, MessageCompleted)]


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([Delta("text", "a"), Delta("text", "b"), Stopped("end_turn")], 10),
        ([Metered(Usage(9)), Delta("reasoning", "a"), Delta("text", "b"), Stopped("end_turn")], 20),
        ([CallOpened(0, "read"), Delta("input", "{"), Delta("text", "a"), Failure("auth", "no")], 10),
        ([Metered(Usage(9)), Failure("auth", "no")], None),
    ],
)
def test_it_is_the_same_live_and_from_merged_deltas(pieces, expected):
    begin = Begin(1000, "seed", Settings("p/m"), Prompt("Hi"))
    live = list(entries([begin, *(Streamed(1000 + 10 * n, "m1", (piece,)) for n, piece in enumerate(pieces, 1))]))
    merger = Merger()
    stored = [each for entry in live for each in merger.add(entry)]
    assert first_tokens(live) == first_tokens(entries(entry.input for entry in stored)) == [expected]

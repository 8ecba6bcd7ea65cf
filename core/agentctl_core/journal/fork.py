"""Where a fork cuts its parent's journal, and which calls it can't vouch for."""

from collections.abc import Sequence

from attrs import frozen

from agentctl_core.facts import MessageQueued, ToolStarted
from agentctl_core.inputs import Fork
from agentctl_core.journal.format import Entry, numbered
from agentctl_core.journal.restore import Restorer
from agentctl_core.state import State


@frozen
class Cut:
    kept: Sequence[Entry]
    state: State  # as the kept entries leave it
    started: tuple[str, ...]  # for the input `Fork`: the open calls that may have taken effect since


def cut(entries: Sequence[Entry], at: int, *, is_whole: bool = True) -> Cut:
    """Keep whole steps, up to the one that holds event `at`, which must be among them.

    A fork doesn't undo what its parent went on to do. So a call that is open at the cut has an unknown outcome if the
    parent, or a parent of the parent, ever started it. If damage hides the rest of the journal, any of them may have.
    """
    count = next(number for number, entry in enumerate(entries, 1) if entry.seq >= at)
    if count > 1 and _only_starts_run(entries[count - 1], at):
        count -= 1
    restorer = Restorer("")
    for entry in entries[:count]:
        restorer.add(entry)
    started = {fact.call_id for entry in entries for fact in entry.facts if isinstance(fact, ToolStarted)}
    started.update(each for entry in entries if isinstance(entry.input, Fork) for each in entry.input.started)
    open_calls = (call.id for agent in restorer.state.agents.values() for call in agent.calls)
    return Cut(entries[:count], restorer.state, tuple(each for each in open_calls if each in started or not is_whole))


def _only_starts_run(entry: Entry, at: int) -> bool:
    """Whether the point is the start of a run, before the message that came with it."""
    return any(isinstance(fact, MessageQueued) for fact in entry.facts) and numbered(entry)[0][0] == at

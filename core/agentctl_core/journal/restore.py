"""The two readings of stored facts: as state, to resume, and as events."""

from agentctl_core import events
from agentctl_core.apply import apply
from agentctl_core.effects import Record
from agentctl_core.facts import MessageCompleted, RunFinished
from agentctl_core.inputs import Streamed
from agentctl_core.journal.deltas import merged
from agentctl_core.journal.format import Entry, numbered
from agentctl_core.state import State
from agentctl_core.util.json import Json


class Restorer:
    """Folds `apply` over entries, one at a time. It never calls `step`."""

    def __init__(self, session: str, state: State | None = None, created: int = 0) -> None:
        self.state = state or State()
        self.created, self.updated = created, self.state.clock
        self.finished: Json | None = None  # the last run_finished event
        self._session = session
        self._streamed: dict[str, list[Streamed]] = {}

    def add(self, entry: Entry) -> None:
        self.created, self.updated = self.created or entry.input.at, entry.input.at
        if isinstance(entry.input, Streamed):
            self._streamed.setdefault(entry.input.ticket, []).append(entry.input)
        for fact in entry.facts:
            self.state = apply(self.state, fact, entry.input.at)
            if type(fact) is MessageCompleted:
                self._streamed.pop(fact.message_id, None)
            elif type(fact) is RunFinished:
                self.finished = events.durable(self._session, entry.input.at, Record(fact, self.state.seq))

    def salvaged(self) -> tuple[Streamed, ...]:
        """What had arrived of the messages that are still open."""
        return tuple(
            Streamed(inputs[-1].at, ticket, merged(piece for each in inputs for piece in each.pieces))
            for ticket, inputs in self._streamed.items()
        )


def events_of(session: str, entry: Entry) -> list[Json]:
    return [events.durable(session, entry.input.at, Record(fact, seq)) for seq, fact in numbered(entry)]

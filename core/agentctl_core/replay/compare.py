"""Replay: feed recorded inputs to today's `step`, and compare its decisions with the recorded ones."""

from collections.abc import Callable
from itertools import zip_longest

from attrs import evolve, frozen

from agentctl_core import events
from agentctl_core.effects import Record, Show
from agentctl_core.inputs import Begin
from agentctl_core.journal.format import Entry, numbered
from agentctl_core.journal.restore import events_of
from agentctl_core.settings import Settings
from agentctl_core.state import State
from agentctl_core.step import step
from agentctl_core.util.json import Json


@frozen
class Divergence:
    seq: int
    expected: Json | None  # the recorded event; None if today's reducer says more
    actual: Json | None


def decision(event: Json) -> Json:
    """The event without its wording."""
    fields = events.TYPES[event["type"]].fields
    decided = {name: value for name, value in event.items() if name not in fields or fields[name].is_decision}
    return decided | {"error": event["error"]["kind"]} if event.get("error") else decided


class Replayer:
    """Takes entries one at a time, until `divergence` is set."""

    def __init__(self, session: str, amend: Callable[[Settings], Settings] | None = None) -> None:
        self.state = State()
        self.divergence: Divergence | None = None
        self._session, self._amend = session, amend

    def add(self, entry: Entry) -> list[Json]:
        """The events that the run printed for this entry, as far as today's reducer agrees."""
        input = entry.input
        if self._amend and isinstance(input, Begin) and input.settings:
            input = evolve(input, settings=self._amend(input.settings))
        self.state, effects = step(self.state, input)
        records = [each for each in effects if isinstance(each, Record) and each.fact.public]
        agreed = recorded = events_of(self._session, entry)
        if [(each.seq, each.fact) for each in records] != numbered(entry):  # They may differ only in wording.
            actual = [events.durable(self._session, input.at, each) for each in records]
            agreed = recorded[: self._compare(recorded, actual)]

        printed: list[Json] = []
        for effect in effects:
            if isinstance(effect, Show) and entry.raw is not None:
                printed += events.ephemeral(self._session, input.at, effect)
            elif isinstance(effect, Record) and effect.fact.public:
                if not agreed:
                    break
                printed.append(agreed.pop(0))
        return printed

    def _compare(self, recorded: list[Json], actual: list[Json]) -> int:
        """How many events agree."""
        for agreed, (expected, found) in enumerate(zip_longest(recorded, actual)):
            if not expected or not found or decision(expected) != decision(found):
                self.divergence = Divergence((expected or found)["seq"], expected, found)
                return agreed
        return len(recorded)

"""Deltas are merged before they are stored, so that the journal doesn't grow by a line for each token."""

from collections.abc import Iterable
from itertools import groupby

from agentctl_core.facts import MessageCompleted
from agentctl_core.inputs import Streamed
from agentctl_core.journal.format import Entry
from agentctl_core.pieces import Delta, Piece

HOLD_MS = 250  # the most streamed text that a kill can take from a partial message


def merged(pieces: Iterable[Piece]) -> tuple[Piece, ...]:
    """Runs of text become one delta. Fragments of arguments go: no decision needs them, and the call has them whole."""
    kept: list[Piece] = []
    for kind, run in groupby(pieces, lambda piece: piece.kind if isinstance(piece, Delta) else None):
        if kind is None:
            kept.extend(run)
        elif kind != "input":
            kept.append(Delta(kind, "".join([piece.text for piece in run if isinstance(piece, Delta)])))
    return tuple(kept)


class Merger:
    """Holds back the stream inputs that caused no fact. Those of different attempts commute.

    An attempt's first text is never held, because its time is the time to first token.
    """

    def __init__(self) -> None:
        self._held: dict[str, list[Piece]] = {}
        self._begun: set[str] = set()  # the open attempts whose first text is stored
        self._since = self._at = self._seq = 0

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def add(self, entry: Entry) -> list[Entry]:
        """The entries to store now."""
        stored = self._merge(entry)
        if entry.facts:
            self._begun -= {fact.message_id for fact in entry.facts if isinstance(fact, MessageCompleted)}
        return stored

    def _merge(self, entry: Entry) -> list[Entry]:
        input = entry.input
        if not isinstance(input, Streamed):
            return [*self.flush(), entry]
        pieces = merged(input.pieces)
        if is_first := input.ticket not in self._begun and any(isinstance(piece, Delta) for piece in pieces):
            self._begun.add(input.ticket)
        if is_first or entry.facts or not all(isinstance(piece, Delta) for piece in pieces):
            whole = Streamed(input.at, input.ticket, merged([*self._held.pop(input.ticket, ()), *pieces]))
            return [*self.flush(), Entry(whole, entry.facts, entry.seq)]
        if pieces:
            self._since = self._since if self._held else input.at
            self._at, self._seq = input.at, entry.seq
            self._held.setdefault(input.ticket, []).extend(pieces)
        return self.flush() if input.at - self._since >= HOLD_MS else []

    def flush(self) -> list[Entry]:
        held, self._held = self._held, {}
        return [Entry(Streamed(self._at, ticket, merged(pieces)), (), self._seq) for ticket, pieces in held.items()]

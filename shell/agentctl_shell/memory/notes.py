"""The notes of one scope. Each is a value of its own in the store, so runs that write at the same time lose none."""

import json
from collections.abc import Callable, Sequence

from attrs import asdict, frozen

from agentctl_core.events import timestamp
from agentctl_core.util.json import Json, dumps, well_formed
from agentctl_core.util.text import derive
from agentctl_shell.clock import now
from agentctl_shell.errors import UsageError
from agentctl_shell.ports import Store
from agentctl_shell.redaction import Redactor

FORMAT = 1
MAX_NOTE_CHARS = 4000
ID_DIGITS = 12


@frozen
class Note:
    id: str
    text: str
    session: str | None  # None if a person wrote it.
    created: int

    def as_json(self) -> Json:
        return asdict(self) | {"created": timestamp(self.created)}


def scope_of(name: str | None, workspace: str) -> str:
    """Whose notes and sessions these are. A digest of it names the notes in the store, so its form must stay."""
    return f"name:{name}" if name else f"workspace:{workspace}"


class Notes:
    def __init__(self, store: Store, scope: str, redactor: Redactor, notify: Callable[[str], None]) -> None:
        self._store, self._scope, self._redactor, self._notify = store, scope, redactor, notify
        self.key = derive("notes", scope)

    async def read(self) -> list[Note]:
        """Oldest first. One that can't be read is named in a notice, and stays as it is."""
        notes = []
        for id, data in (await self._store.notes(self.key)).items():
            try:
                notes.append(_parsed(id, data))
            except ValueError as error:
                self._notify(f"The note {id} is left out: {error}")
        return sorted(notes, key=lambda note: (note.created, note.id))

    async def add(self, text: str, key: str, session: str | None = None) -> Note:
        """The same key gives the same id, so a call that is repeated after a crash leaves one note."""
        if not 0 < len(text := well_formed(text).strip()) <= MAX_NOTE_CHARS:
            raise UsageError(f"A note takes 1 to {MAX_NOTE_CHARS:,} characters, and this has {len(text):,}.")
        self._redactor.refresh()
        note = Note(derive(key, "note")[:ID_DIGITS], self._redactor.result(text), session, now())
        stored = {"format": FORMAT, "scope": self._scope, "text": note.text, "session": session}
        await self._store.put_note(self.key, note.id, dumps(stored | {"created": note.created}) + b"\n")
        return note

    async def remove(self, ids: Sequence[str], *, missing_ok: bool) -> None:
        """All of them, or none if one doesn't exist."""
        stored = await self._store.notes(self.key)
        if not missing_ok and (unknown := [id for id in ids if id not in stored]):
            scope = self._scope.replace(":", " ", 1)
            raise UsageError(f"There is no note {unknown[0][:100]!r} for the {scope}. `memory list` shows the ids.")
        for id in stored.keys() & ids:
            await self._store.drop_note(self.key, id)


def _parsed(id: str, data: bytes) -> Note:
    try:
        stored = json.loads(data)
    except (ValueError, RecursionError):
        stored = None
    match stored:
        case {"format": int(format)} if format > FORMAT:
            raise ValueError(f"it has format {format}, and this agentctl reads up to {FORMAT}. Upgrade agentctl.")
        case {"format": 1, "text": str(text), "session": str() | None as session, "created": int(created)}:
            if 0 <= created < 10**14:  # No later time can be shown.
                return Note(id, well_formed(text), session, created)
    raise ValueError("it is damaged. `memory forget` removes it.")

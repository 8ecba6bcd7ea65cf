"""`Memory`: the notes of one scope, and search over them and over past sessions."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from attrs import frozen

from agentctl_core.util.json import Json
from agentctl_core.util.text import derive
from agentctl_shell.config import Options
from agentctl_shell.errors import AgentctlError, UsageError
from agentctl_shell.memory import ranking
from agentctl_shell.memory.archive import Archive, Progress, Selection, problems
from agentctl_shell.memory.documents import Document, Text
from agentctl_shell.memory.embedders import open_embedder
from agentctl_shell.memory.index import Index, Listing, with_index
from agentctl_shell.memory.notes import Note, Notes, scope_of
from agentctl_shell.memory.ranking import Hit, Scores
from agentctl_shell.ports import Store
from agentctl_shell.redaction import Redactor

MAX_QUERY_CHARS = 2000
RECALLED_NOTES = 10
RECALLED_SESSIONS = 5
EMBEDDED_IN_A_RECALL = 256  # New passages. A model is waiting, so the rest are left to later calls.


@frozen
class Recollection:
    notes: list[Note]
    other_notes: int
    sessions: list[tuple[Hit, str | None]]  # With the answer, if the hit is something that a user asked.


class Memory:
    def __init__(
        self,
        store: Store,
        options: Options,
        env: Mapping[str, str],
        redactor: Redactor,
        notify: Callable[[str], None],
        progress: Progress | None = None,
    ) -> None:
        self._store, self._options, self._redactor = store, options, redactor
        self._notify, self._progress = notify, progress or (lambda doing, done, total: None)
        self._open_embedder = partial(open_embedder, options, env, redactor, notify)
        self._has_lost_meaning = False
        self.scope, self.is_durable = scope_of(options.memory, str(options.workspace)), store.durable
        self.notes = Notes(store, self.scope, redactor, notify)
        self.archive = Archive(store, redactor, self._progress)

    async def forget(self, ids: Sequence[str], *, missing_ok: bool = False) -> None:
        """The index is left with no trace of them either."""
        await self.notes.remove(ids, missing_ok=missing_ok)
        await with_index(self._store.index_folder, self.notes.key, self._index_notes)

    async def search(self, query: str, labels: tuple[str, ...], limit: int) -> list[Json]:
        """Among all the store's sessions that have these labels."""
        if not (query := self._checked(query)):
            raise UsageError("The query is empty. Give some words to look for.")

        async def find(index: Index, listed: dict[str, Listing]) -> list[Hit]:
            for problem in problems(listed):
                self._notify(problem)
            return await self._ranked(index, query, listed, limit, patience_s=None)

        return [hit.as_json(query) for hit in await self.archive.consult(Selection(labels=labels), find)]

    async def recall(self, query: str, session: str, patience_s: float) -> Recollection:
        """For a model: the notes, and what was said in the scope's other sessions. No query gives the newest notes.

        What tools read in those sessions is left out, since the rules of this one may forbid it.
        """
        if not (query := self._checked(query)):
            notes = (await self.notes.read())[::-1]
            return Recollection(notes[:RECALLED_NOTES], len(notes[RECALLED_NOTES:]), [])

        async def find_notes(index: Index) -> tuple[list[Note], int]:
            notes = await self._index_notes(index)
            hits = await self._ranked(index, query, await index.listings(), RECALLED_NOTES, patience_s)
            found = [notes[hit.passage.document] for hit in hits if hit.passage.document in notes]
            return found, len(notes) - len(found)

        async def find_sessions(index: Index, listed: dict[str, Listing]) -> list[tuple[Hit, str | None]]:
            hits = await self._ranked(index, query, listed, RECALLED_SESSIONS, patience_s)
            return [
                (hit, await index.answer_to(hit.passage) if hit.passage.speaker == "user" else None) for hit in hits
            ]

        found, others = await with_index(self._store.index_folder, self.notes.key, find_notes)
        return Recollection(
            found, others, await self.archive.consult(Selection(self.scope, (), session), find_sessions)
        )

    def _checked(self, query: str) -> str:
        if len(query) > MAX_QUERY_CHARS:
            raise UsageError(f"A query takes up to {MAX_QUERY_CHARS:,} characters, and this has {len(query):,}.")
        return self._redactor.result(query).replace("\0", " ").strip()

    async def _index_notes(self, index: Index) -> dict[str, Note]:
        known, notes = await index.listings(), {note.id: note for note in await self.notes.read()}
        documents = [
            Document(
                id, version=derive(note.text), updated=note.created, texts=[Text(0, note.created, "user", note.text)]
            )
            for id, note in notes.items()
        ]
        changed = [each for each in documents if each.name not in known or known[each.name].version != each.version]
        await index.drop({*(known.keys() - notes.keys()), *(each.name for each in changed if each.name in known)})
        if not changed:
            return notes
        await index.put(changed, self._redactor.result)
        return await self._index_notes(index)  # One may have been forgotten between the reading and the writing.

    async def _ranked(
        self, index: Index, query: str, listed: dict[str, Listing], limit: int, patience_s: float | None
    ) -> list[Hit]:
        """A person's search has no end to its patience, and also covers the work of tools."""
        worded = await ranking.by_words(index, query, listed, with_work=patience_s is None)
        meant = await self._by_meaning(index, query, listed, patience_s)
        return await ranking.merged(index, worded, meant, {name: each.updated for name, each in listed.items()}, limit)

    async def _by_meaning(
        self, index: Index, query: str, listed: dict[str, Listing], patience_s: float | None
    ) -> Scores:
        """Words still find something when the embedder fails. Only a search that named it fails with it."""
        if self._has_lost_meaning:
            return {}
        try:
            async with asyncio.timeout(patience_s), self._open_embedder() as embedder:
                most = None if patience_s is None else EMBEDDED_IN_A_RECALL
                return (
                    await ranking.by_meaning(index, query, listed, embedder, self._progress, most) if embedder else {}
                )
        except (AgentctlError, OSError) as error:  # A timeout is an OSError, as is a cache that can't be written.
            if self._options.embedder and patience_s is None:
                raise
            self._has_lost_meaning = True
            cause = self._redactor.text(str(error)) or "The embedder took too long."
            self._notify(f"Searching by words alone, as --embedder none does. {cause}")
            return {}

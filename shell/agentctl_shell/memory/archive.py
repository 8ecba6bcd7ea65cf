"""The index of sessions, kept in step with their journals. No run writes to it: whoever reads it catches up first."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from attrs import frozen

from agentctl_core.journal.format import LineReader, Unreadable
from agentctl_core.util.json import Json
from agentctl_shell.errors import StoreError, UsageError
from agentctl_shell.memory.documents import Document, Gatherer
from agentctl_shell.memory.index import Index, Listing, with_index
from agentctl_shell.memory.notes import scope_of
from agentctl_shell.ports import Store
from agentctl_shell.redaction import Redactor

NAME = "sessions"
BATCH_SESSIONS = 200  # A transaction holds this many, or the first that pass the characters below.
BATCH_CHARS = 2**21

Progress = Callable[[str, int, int], None]  # It takes what is being done, how many are done, and of how many.
Returned = TypeVar("Returned")


@frozen
class Selection:
    """Which sessions are of interest."""

    scope: str | None = None
    labels: tuple[str, ...] = ()  # Each is KEY=VALUE.
    without: str = ""

    def has(self, session: str, scope: str, labels: Json) -> bool:
        pairs = (each.partition("=") for each in self.labels)
        is_labelled = all(labels.get(key) == value for key, _, value in pairs)
        return is_labelled and session != self.without and self.scope in (None, scope)

    def may_have(self, session: str, summary: Json | None) -> bool:
        if not summary or not _stamp(summary):
            return session != self.without
        return self.has(
            session, scope_of(summary.get("memory"), summary.get("workspace", "")), summary.get("labels", {})
        )


@frozen
class Archive:
    store: Store
    redactor: Redactor
    progress: Progress

    async def consult(
        self, selection: Selection, job: Callable[[Index, dict[str, Listing]], Awaitable[Returned]]
    ) -> Returned:
        """The job gets the index, and the selected sessions, which are up to date in it."""

        async def caught_up(index: Index) -> Returned:
            known, summaries = await _pruned(index, self.store)
            stamps = {name: _stamp(each) for name, each in summaries.items() if selection.may_have(name, each)}
            due = {name: stamp for name, stamp in stamps.items() if not (stamp and stamp == _known(known, name)[0])}
            if due:
                await self._catch_up(index, due, known)
                known = await index.listings()
            listed = ((name, known[name]) for name in stamps if name in known)
            return await job(
                index, {name: each for name, each in listed if selection.has(name, each.scope, each.labels)}
            )

        return await with_index(self.store.index_folder, NAME, caught_up)

    async def _catch_up(self, index: Index, due: dict[str, str], known: dict[str, Listing]) -> None:
        batch: list[Document] = []
        size = 0
        for count, (session, stamp) in enumerate(due.items(), 1):
            document = await _read(self.store, session, stamp)
            if document and (document.stamp, document.version) != _known(known, session):
                batch.append(document)
                size += sum(len(each.text) for each in document.texts)
            if batch and (count == len(due) or len(batch) == BATCH_SESSIONS or size >= BATCH_CHARS):
                await index.put(batch, self.redactor.result)
                # A `gc` that came between the reading and the writing found nothing to drop.
                await index.drop([each.name for each in batch if not await _exists(self.store, each.name)])
                batch, size = [], 0
            self.progress("Indexing sessions", count, len(due))


async def prune(store: Store) -> None:
    """Drop the sessions that the store no longer has."""
    await with_index(store.index_folder, NAME, lambda index: _pruned(index, store))


async def _pruned(index: Index, store: Store) -> tuple[dict[str, Listing], dict[str, Json | None]]:
    """The index is read first, or a session that began in between would look removed."""
    known, summaries = await index.listings(), await store.summaries()
    await index.drop(known.keys() - summaries.keys())
    return known, summaries


def _known(known: dict[str, Listing], session: str) -> tuple[str, str]:
    return (listing.stamp, listing.version) if (listing := known.get(session)) else ("", "")


def _stamp(summary: Json | None) -> str:
    """Only the summary of a session at rest speaks for its journal."""
    if not summary or summary.get("stale") or summary.get("status") in ("running", "queued"):
        return ""
    return f"{summary.get('updated')} {summary.get('turns')} {summary.get('status')}"


async def _read(store: Store, session: str, stamp: str) -> Document | None:
    """As much of the journal as can be read, or None if the session has gone."""
    document, reader = Document(session, stamp), LineReader()
    gatherer = Gatherer(document)
    try:
        cursor = await store.open(session)
        while lines := await cursor.read():
            for entry in filter(None, map(reader.read, lines)):
                gatherer.add(entry)
            await asyncio.sleep(0)  # A file is read with no wait, and the run has other things to do.
    except UsageError:
        return None
    except Unreadable as error:
        is_newer = error.why == "newer"
        document.problem = "a later agentctl wrote it" if is_newer else f"its journal is damaged at line {error.line}"
    except StoreError as error:
        document.problem = error.notice.text
    if document.problem:
        document.stamp = ""  # It may be mended, or agentctl upgraded.
    document.version = f"{reader.position.checksum.decode()} {document.problem}"
    return document


async def _exists(store: Store, session: str) -> bool:
    try:
        await store.open(session)
    except UsageError:
        return False
    return True


def problems(listed: dict[str, Listing]) -> Iterator[str]:
    for session, listing in listed.items():
        if listing.problem:
            yield f"Session {session!r} could not be read to its end: {listing.problem.rstrip('.')}."

"""An index: one SQLite file that holds documents as passages, with their words, their vectors and their charges.

It is only a cache, so it is thrown away at any sign of damage. Any number of processes may use it at the same time.
Each method is one transaction, made in the index's own thread, so that a run's event loop never waits for SQLite.
"""

import asyncio
import sqlite3
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from hashlib import blake2b
from itertools import takewhile
from json import JSONDecodeError
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from attrs import astuple, frozen

from agentctl_core.util.json import dumps, loads
from agentctl_shell import disk
from agentctl_shell.errors import StoreError
from agentctl_shell.memory import words
from agentctl_shell.memory.documents import Document, Speaker
from agentctl_shell.stores.base import store_errors

VERSION = 1  # Raise it with any change to the tables, or to what `words` and `documents` put in them.
BUSY_SECONDS = 60
EMBEDDED_PASSAGES = 16  # Of one message. The rest of a long one, like the work of tools, is found by its words.

_TABLES = (
    "CREATE TABLE documents (name PRIMARY KEY, stamp, version, updated, scope, problem, labels) WITHOUT ROWID",
    "CREATE TABLE passages (id INTEGER PRIMARY KEY AUTOINCREMENT, document TEXT, seq, at, speaker, digest BLOB, text)",
    "CREATE INDEX passages_of_document ON passages (document)",
    "CREATE INDEX passages_to_embed ON passages (digest, document) WHERE digest IS NOT NULL",
    "CREATE VIRTUAL TABLE words USING fts5 (text, tokenize = 'porter unicode61 remove_diacritics 2')",
    "CREATE TABLE vectors (embedder TEXT, digest BLOB, vector, PRIMARY KEY (digest, embedder))",
    "CREATE TABLE charges (document TEXT, at, model, input_tokens, output_tokens, cost_usd)",
    "CREATE INDEX charges_of_document ON charges (document)",
    "CREATE TABLE unwiped (id INTEGER PRIMARY KEY)",  # A row says that removed bytes may still be in the file.
    f"PRAGMA user_version = {VERSION}",
)
# Faults of the surroundings, which a new file would meet too. Any other fault is damage.
_NOT_DAMAGE = ("BUSY", "LOCKED", "READONLY", "IOERR", "FULL", "CANTOPEN", "PERM", "NOMEM")

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
_Row = tuple[int, int, Speaker, bytes | None, str]  # A passage's seq, time, speaker, digest and text.


@frozen
class Listing:
    """What the index knows of a document, but for its content."""

    stamp: str
    version: str
    updated: int
    scope: str
    problem: str
    labels: dict[str, str]


@frozen
class Passage:
    document: str
    seq: int
    at: int
    speaker: Speaker
    text: str


def _in_thread(
    method: Callable[Concatenate["Index", Arguments], Returned],
) -> Callable[Concatenate["Index", Arguments], Coroutine[Any, Any, Returned]]:
    async def call(index: "Index", /, *given: Arguments.args, **named: Arguments.kwargs) -> Returned:
        return await asyncio.get_running_loop().run_in_executor(index.thread, partial(method, index, *given, **named))

    return call


class Index:
    def __init__(self, path: Path | None) -> None:
        """With no path, it lasts until it is closed."""
        if path:
            with store_errors("open", path):
                disk.make_private(path.parent)
                if not path.exists():  # To close the file would drop the locks that SQLite holds on it.
                    path.touch(disk.PRIVATE)
        self._db = sqlite3.connect(path or ":memory:", BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        self.thread = ThreadPoolExecutor(1, "agentctl-index")

    def close(self) -> None:
        """A transaction that a cancel left running ends first."""
        self.thread.submit(self._db.close)
        self.thread.shutdown(wait=False)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    @_in_thread
    def prepare(self) -> None:
        if self._version() == VERSION:
            return
        with self._writing():
            if (version := self._version()) == 0:
                for statement in _TABLES:
                    self._db.execute(statement)
            elif version != VERSION:
                raise sqlite3.DatabaseError("another version of agentctl made it")

    def _version(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    # Documents

    @_in_thread
    def listings(self) -> dict[str, Listing]:
        rows = self._db.execute("SELECT * FROM documents")
        return {
            name: Listing(stamp, version, updated, scope, problem, loads(labels))
            for name, stamp, version, updated, scope, problem, labels in rows
        }

    @_in_thread
    def put(self, documents: Sequence[Document], redact: Callable[[str], str]) -> None:
        """Each takes the place of any other of its name."""
        with self._writing():
            for each in documents:
                row = (each.name, each.stamp, each.version, each.updated, each.scope, each.problem, dumps(each.labels))
                self._db.execute("INSERT OR REPLACE INTO documents VALUES (?, ?, ?, ?, ?, ?, ?)", row)
                self._db.execute("DELETE FROM charges WHERE document = ?", (each.name,))
                charges = ((each.name, *astuple(charge)) for charge in each.charges)
                self._db.executemany("INSERT INTO charges VALUES (?, ?, ?, ?, ?, ?)", charges)
                self._set_passages(each.name, _rows(each, redact))

    def _set_passages(self, document: str, rows: Sequence[_Row]) -> None:
        """A journal only grows. The passages that it had keep their ids, which another search may be holding."""
        query = "SELECT id, seq, at, speaker, digest, text FROM passages WHERE document = ? ORDER BY id"
        old = self._db.execute(query, (document,)).fetchall()
        same = sum(takewhile(bool, (was[1:] == row for was, row in zip(old, rows, strict=False))))
        for table in ("words", "passages"):
            self._db.executemany(f"DELETE FROM {table} WHERE rowid = ?", (was[:1] for was in old[same:]))
        for row in rows[same:]:
            id = self._db.execute("INSERT INTO passages VALUES (NULL, ?, ?, ?, ?, ?, ?)", (document, *row)).lastrowid
            self._db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (id, words.indexed(row[-1])))

    @_in_thread
    def drop(self, names: Collection[str]) -> None:
        """Leave no byte of them, nor of those whose dropping a crash cut off.

        A deleted row's words stay in FTS5's segments until they are merged, and its bytes in the file until a vacuum.
        """
        if names:
            with self._writing():
                for name in names:
                    self._db.execute("DELETE FROM documents WHERE name = ?", (name,))
                    self._db.execute("DELETE FROM charges WHERE document = ?", (name,))
                    self._set_passages(name, ())
                self._db.execute("INSERT INTO unwiped VALUES (NULL)")
                kept = "SELECT digest FROM passages WHERE digest IS NOT NULL"
                self._db.execute(f"DELETE FROM vectors WHERE digest NOT IN ({kept})")
                self._db.execute("INSERT INTO words (words) VALUES ('optimize')")
        if last := self._db.execute("SELECT max(id) FROM unwiped").fetchone()[0]:
            self._db.execute("VACUUM")
            self._db.execute("DELETE FROM unwiped WHERE id <= ?", (last,))

    # Searching. A match is a passage's id, its document and its score.

    @_in_thread
    def matching(self, expression: str, with_work: bool) -> list[tuple[int, str, float]]:
        joined = "SELECT id, document, -bm25(words) FROM words JOIN passages ON id = words.rowid"
        condition = "words MATCH ? AND (? OR speaker != 'work')"
        return self._db.execute(f"{joined} WHERE {condition}", (expression, with_work)).fetchall()

    @_in_thread
    def containing(self, text: str, with_work: bool) -> list[tuple[int, str, float]]:
        condition = "instr(lower(text), lower(?)) AND (? OR speaker != 'work')"
        return self._db.execute(
            f"SELECT id, document, 1.0 FROM passages WHERE {condition}", (text, with_work)
        ).fetchall()

    @_in_thread
    def passages(self, ids: Sequence[int]) -> dict[int, Passage]:
        """In the order given, those that another process has not removed since."""
        query = "SELECT id, document, seq, at, speaker, text FROM passages WHERE id = ?"
        return {row[0]: Passage(*row[1:]) for id in ids for row in self._db.execute(query, (id,))}

    @_in_thread
    def answer_to(self, asked: Passage) -> str | None:
        """The beginning of the last thing that the model said before the user spoke again."""
        query = (
            "SELECT seq, speaker, text FROM passages WHERE document = ? AND seq > ? AND speaker != 'work' ORDER BY id"
        )
        answers: dict[int, str] = {}
        for seq, speaker, text in self._db.execute(query, (asked.document, asked.seq)).fetchall():
            if speaker == "model":
                answers.setdefault(seq, text)
            elif answers:
                break
        return answers[max(answers)] if answers else None

    @_in_thread
    def vectors(self, embedder: str) -> list[tuple[int, str, bytes, bytes | None]]:
        """Each passage that is to have one: its id, document and digest, and the vector, if it has been made."""
        joined = "passages LEFT JOIN vectors ON vectors.digest = passages.digest AND embedder = ?"
        query = f"SELECT id, document, passages.digest, vector FROM {joined} WHERE passages.digest IS NOT NULL"
        return self._db.execute(query, (embedder,)).fetchall()

    @_in_thread
    def put_vectors(self, embedder: str, vectors: dict[bytes, bytes]) -> None:
        """By digest. One whose passage has been removed meanwhile is not kept."""
        query = "INSERT OR REPLACE INTO vectors SELECT ?, digest, ? FROM passages WHERE digest = ? LIMIT 1"
        with self._writing():
            self._db.executemany(query, ((embedder, vector, digest) for digest, vector in vectors.items()))

    # Usage

    @_in_thread
    def charges(self, since: int) -> list[tuple[str, str, str, int, int, float, int]]:
        """By document, model and local day: the tokens in and out, the known cost, and the replies that have none."""
        groups = "document, model, date(at / 1000, 'unixepoch', 'localtime')"
        sums = "sum(input_tokens), sum(output_tokens), total(cost_usd), sum(cost_usd IS NULL)"
        return self._db.execute(
            f"SELECT {groups}, {sums} FROM charges WHERE at >= ? GROUP BY 1, 2, 3", (since,)
        ).fetchall()


def _rows(document: Document, redact: Callable[[str], str]) -> list[_Row]:
    """Vectors go by digest, so the prompt that a nightly job repeats is embedded once."""
    rows: list[_Row] = []
    for said in document.texts:
        for number, text in enumerate(words.passages(redact(said.text))):
            is_embedded = said.speaker != "work" and number < EMBEDDED_PASSAGES
            digest = blake2b(text.encode(), digest_size=16).digest() if is_embedded else None
            rows.append((said.seq, said.at, said.speaker, digest, text))
    return rows


async def with_index(folder: Path | None, name: str, job: Callable[[Index], Awaitable[Returned]]) -> Returned:
    """If the index proves damaged, the job runs again on an empty one."""
    path = folder / f"{name}.sqlite" if folder else None
    try:
        try:
            return await _using(path, job)
        except (sqlite3.DatabaseError, JSONDecodeError) as error:
            if not path or getattr(error, "sqlite_errorname", "_").split("_")[1] in _NOT_DAMAGE:
                raise
        with store_errors("remove", path):
            for each in (path.with_name(f"{path.name}-journal"), path):
                each.unlink(missing_ok=True)
        return await _using(path, job)
    except sqlite3.DatabaseError as error:
        remedy = "Check its permissions and the free space, then try again. It is only a cache, and may be deleted."
        raise StoreError(f"Can't use the index {path or 'in memory'}: {error}. {remedy}") from None


async def _using(path: Path | None, job: Callable[[Index], Awaitable[Returned]]) -> Returned:
    index = Index(path)
    try:
        await index.prepare()
        return await job(index)
    finally:
        index.close()

"""Whether a request may go on with a session as it is stored. The core's `lifecycle` decides."""

import hashlib
import os
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from attrs import evolve

from agentctl_core import lifecycle
from agentctl_core.facts import MessageQueued
from agentctl_core.inputs import Decide, Letter
from agentctl_core.journal.format import Header
from agentctl_core.messages import Image
from agentctl_core.state import State
from agentctl_core.util.json import Json
from agentctl_shell.config import Options, load_options
from agentctl_shell.errors import Hint, SessionBusy, UndoneSession, UsageError
from agentctl_shell.ports import Environment, Store
from agentctl_shell.runtime.journal import JournalReader, Stored, load_first_exchange
from agentctl_shell.sessions.request import CancelRequest, ResumeRequest, RunRequest, StartRequest
from agentctl_shell.sessions.setup import redactor_for

MAX_NAMED_FILES = 10
UNDO_NOTE = "I ran `agentctl undo`, which took back your changes to these files. Don't make them again unless I ask"


def options_for(
    environment: Environment, request: RunRequest, state: State, *, quietly: bool = False, check_paths: bool = True
) -> Options:
    def load() -> Options:
        options = load_options(
            request.options,
            env=environment.env,
            cwd=environment.cwd,
            notify=(lambda _: None) if quietly else environment.notify,
            remembered=remembered,
            check_paths=check_paths,
        )
        return evolve(options, mcp_servers=(environment.mcp_servers or {}) | options.mcp_servers)

    remembered, memo = request.remembered or state.settings.options, environment.memo
    if memo is None or remembered:
        return load()
    key = (repr(request.options), frozenset(environment.env.items()), environment.cwd, quietly, check_paths)
    options: Options = memo.get(key) or memo.setdefault(key, load())
    return options


def _asked(environment: Environment, request: RunRequest, state: State) -> Json:
    """The request's options, in the form in which a session stores them."""
    options = options_for(environment, request, state, quietly=True, check_paths=False)
    asked: Json = redactor_for(environment, options).json(options.remembered())
    return asked


def check_unchanged(request: RunRequest, stored: Stored) -> None:
    if request.at_seq not in (None, stored.state.seq):
        raise SessionBusy(f"Session {request.session!r} has just changed. Read it again.")


async def stored_answer(environment: Environment, request: RunRequest, stored: Stored) -> Stored | None:
    """The session at the ending that answers this request, if there is one. Raises UsageError if it may not go on."""
    session, has_moved_on = request.session, isinstance(request, StartRequest) and stored.outline.exchanges > 1
    if has_moved_on:
        stored = await load_first_exchange(environment.store, session)
    state = stored.state
    if isinstance(request, StartRequest) and stored.header:
        images = state.opening.images if state.opening else request.message.images
        check_same_start(environment, request, stored.header, images, state.settings.options)
    has_letters = bool(state.finished and await environment.store.letters(session))
    if not lifecycle.is_settled(request.intent, state, has_message=bool(request.message), has_letters=has_letters):
        if has_moved_on:
            raise UsageError(
                f"Session {session!r} went on to another message before it had answered this one. Use another --id.",
                Hint("To continue it", "resume", session),
            )
        return None
    if isinstance(request, ResumeRequest) and (
        other := lifecycle.other_checks(state.settings.options or {}, _asked(environment, request, state))
    ):
        raise UsageError(
            f"Session {session!r} gave its answer under another {_listed(other)}.",
            Hint("Ask for a new one, with that option", "resume", session, "MESSAGE"),
        )
    if isinstance(request, StartRequest) and stored.finished:
        if stored.finished["status"] == "completed" and (
            (has_letters and await awaits_news_of_undo(environment.store, session))
            or (has_moved_on and await _was_told_of_undo(environment.store, session, after=state.seq))
        ):
            raise UndoneSession(session)
        when = stored.finished["ts"]
        environment.notify(f"Session {session!r} ended at {when}. This is its stored result; nothing ran again.")
    return stored


async def awaits_news_of_undo(store: Store, session: str) -> bool:
    return any(UNDO_NOTE.encode() in letter for _, letter in await store.letters(session))


async def _was_told_of_undo(store: Store, session: str, *, after: int) -> bool:
    async for entry in await JournalReader.open(store, session):
        said = (fact.prompt.text for fact in entry.facts if isinstance(fact, MessageQueued))
        if entry.seq > after and any(UNDO_NOTE in text for text in said):
            return True
    return False


def check_same_start(
    environment: Environment, request: StartRequest, began: Header, images: tuple[Image, ...], options: Json | None
) -> None:
    """A repeated start must be the same job. Only its stdin may be left out, as a pipe is often gone by then."""
    message, session = request.message, request.session
    asked, has_other_files = (
        message.header(session),
        [each.data for each in message.images] != [each.data for each in images],
    )
    has_other_input = asked.context != began.context  # One digest covers the stdin, the images and the PDFs.
    differs = {
        "prompt or file" if message.text.endswith("</file>") else "prompt": asked.prompt != began.prompt,
        "stdin": has_other_input and bool(message.context) and not has_other_files,
        "file": has_other_input and has_other_files,
    }
    other = [name for name, is_other in differs.items() if is_other]
    if options:
        other += lifecycle.other_start(options, _asked(environment, request, State()))
    if other:
        where = f" Its workspace is {options['workspace']}." if options and "workspace" in other else ""
        raise UsageError(
            f"Session {session!r} began with another {_listed(other)}.{where} Use another --id for another job.",
            Hint("To continue this one", "resume", session, *(["MESSAGE"] if any(differs.values()) else [])),
        )


def check_workspace(
    environment: Environment, request: RunRequest, state: State, options: Options, letters: Iterable[Letter]
) -> None:
    """A session that has moved neither acts where it used to be, nor goes on where its work is missing."""
    if not state.seq or request.remembered or isinstance(request, CancelRequest):
        return
    session, workspace = request.session, options.workspace
    if "workspace" not in request.options and str(workspace) != os.path.realpath(environment.cwd):
        store, remembered = environment.store, state.settings.options or {}
        if str(workspace) == state.settings.workspace and lifecycle.may_be_copy(
            remembered, store.location, is_folder=bool(store.folder)
        ):
            origin = (
                "was copied from another store, where it"
                if "store_location" in remembered
                else "may be a copy, which the release that stored it can't tell. It"
            )
            raise UsageError(
                f"Session {session!r} {origin} worked in {workspace}. Say where it is to work now: "
                f"add -C {shlex.quote(str(workspace))} to stay there, or -C . for the current folder."
            )
        environment.notify(f"Session {session!r} works in {workspace}.")
    wanted, old = lifecycle.work_to_find(state, letters, str(workspace)), Path(state.settings.workspace)
    if missing := [name for name, before in wanted.items() if _lacks(name, before, workspace, old)]:
        named = ", ".join(missing[:MAX_NAMED_FILES]) + ", …" * (len(missing) > MAX_NAMED_FILES)
        raise UsageError(
            f"{workspace} lacks what session {session!r} wrote, and an approved call may count on it: {named}. "
            f"Copy those files from {old}, or deny the call."
        )


def _digest(path: Path) -> str | None:
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def _lacks(name: str, before: str | None, new: Path, old: Path) -> bool:
    """A command may have removed the file or put it back since, and then the old workspace lacks the change too."""
    found = _digest(new / name)
    return found in (None, before) and not (old.is_dir() and _digest(old / name) == found)


class Receipts:
    """Learns from a session's events what became of decisions that another process read."""

    def __init__(self, session: str, sent: tuple[Decide, ...]) -> None:
        self._session, self._sent = session, sent
        self._took_effect: dict[str, bool] = {}

    def add(self, events: Iterable[Json]) -> None:
        for event in events:
            self._took_effect = lifecycle.took_effect(self._sent, event) | self._took_effect

    @property
    def are_in(self) -> bool:
        return len(self._took_effect) == len(self._sent)

    def check(self) -> None:
        if lost := [call for call, took_effect in self._took_effect.items() if not took_effect]:
            raise UsageError(
                f"This decision had no effect on {', '.join(lost)}: another came first.",
                Hint("To see it", "show", self._session),
            )


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))

"""What a session changed in its workspace, and taking that back."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from attrs import evolve, frozen

from agentctl_core.facts import Configured
from agentctl_core.inputs import Steer
from agentctl_core.settings import Settings
from agentctl_shell import disk
from agentctl_shell.checkpoints import restore
from agentctl_shell.checkpoints.capture import capture, file_errors, snapshot
from agentctl_shell.checkpoints.changes import Change, Changes, Form, History, changes_of, history, patch
from agentctl_shell.checkpoints.git import Files, Project, Repository
from agentctl_shell.clock import now
from agentctl_shell.errors import AgentctlError, Hint, SessionBusy, StoreError, UsageError
from agentctl_shell.models import providers
from agentctl_shell.paths import state_dir
from agentctl_shell.ports import Environment
from agentctl_shell.redaction import Redactor, secret_files
from agentctl_shell.runtime.inbox import post
from agentctl_shell.runtime.journal import JournalReader
from agentctl_shell.sessions.admission import UNDO_NOTE, awaits_news_of_undo
from agentctl_shell.sessions.catalog import has_live_command
from agentctl_shell.sessions.neighbours import neighbours_of
from agentctl_shell.tools.registry import ToolSetup

MAX_NAMED = 20


@frozen
class Diff:
    patch: bytes
    gaps: Sequence[str]  # why some changes of the session may be missing
    doubt: str  # why some changes may not be the session's


@frozen
class Undone:
    count: int  # of files
    root: Path  # from which the paths in a patch count
    way_back: Path | None = None  # a patch that takes the undoing back


@frozen
class _Session:
    history: History
    settings: Settings  # as they were last
    repository: Repository
    environment: Environment
    theirs: frozenset[str]  # absolute paths that only other sessions changed while this one ran

    @classmethod
    async def read(cls, environment: Environment, session: str) -> "_Session":
        store = environment.store
        facts = [fact async for entry in await JournalReader.open(store, session) for fact in entry.facts]
        if not (found := history(facts)).spans:
            why = " ".join(found.gaps) or "It made no call that could change a file."
            remedy = " A run takes them in a git work tree, or with --snapshot." * bool(found.gaps)
            raise UsageError(f"Session {session!r} has no snapshots. {why}{remedy}")
        if not (repository := Repository(store.session_folder(session), environment.env)).exists():
            raise UsageError(f"The snapshots of session {session!r} are not here. Try on the machine that ran it.")
        settings = [fact.settings for fact in facts if isinstance(fact, Configured)][-1]
        neighbours = await neighbours_of(store, session, Path(settings.workspace))
        if neighbours.entangled:
            named = _named(map(str.encode, neighbours.entangled))
            doubt = f"These sessions worked there at the same time, and their changes count as its own: {named}."
            found = evolve(found, doubt=f"{found.doubt} {doubt}".lstrip())
        return cls(found, settings, repository, environment, neighbours.theirs)

    async def project(self) -> Project:
        return await Project.find(Path(self.settings.workspace), self.environment.env)

    async def changes(self) -> Changes:
        *spans, last = self.history.spans
        if not last.after:
            present = await snapshot(self.repository, await self.project(), _own_files(self.environment))
            last = evolve(last, after=present)
        changes = await changes_of(self.repository, [*spans, last])
        if not self.theirs:
            return changes
        root = (await self.project()).root
        return {path: each for path, each in changes.items() if str(root / os.fsdecode(path)) not in self.theirs}


def _own_files(environment: Environment | ToolSetup) -> tuple[Path, ...]:
    """What a snapshot must leave out even if it lies in the workspace, or `undo` would delete journals."""
    return state_dir(environment.env), *environment.store.own_folders


async def checkpoint(setup: ToolSetup, record: Path | None, label: Literal["before", "after"]) -> str:
    """For a run, which holds the session. `record` is the fixture that it writes."""
    spared = (*_own_files(setup), *filter(None, [record]))
    folder = setup.store.session_folder(setup.session)
    return await capture(label, folder=folder, workspace=setup.options.workspace, env=setup.env, spared=spared)


async def diff(environment: Environment, session: str, form: Form = "patch") -> Diff:
    """The form "text" is for showing to others, and has no secrets."""
    found = await _Session.read(environment, session)
    with file_errors("read the snapshots"):
        changes = await found.changes()
        text = await (_shareable(found, changes) if form == "text" else patch(found.repository, changes, form))
    is_running = await environment.store.is_held(session) and not found.history.spans[-1].after
    return Diff(text, found.history.gaps, "It is still running." if is_running else found.history.doubt)


async def _shareable(found: _Session, changes: Changes) -> bytes:
    """A file of secrets is only named, since no redactor knows the values that it used to hold."""
    env, workspace = found.environment.env, Path(found.settings.workspace)
    hidden = [path for path in changes if secret_files.is_secret_file(os.fsdecode(b"/" + path))]
    text = await patch(found.repository, {path: each for path, each in changes.items() if path not in hidden}, "text")
    text += b"".join(b"diff --git a/%b b/%b\nThis file holds secrets.\n" % (path, path) for path in hidden)
    names = (found.settings.options or {}).get("secret", ())
    redactor = Redactor(providers.secrets(env, {})).protect(env, workspace, names)
    return redactor.result(text.decode(errors="replace")).encode()


async def undo(environment: Environment, session: str, *, force: bool = False) -> Undone:
    lease = await environment.store.acquire(session)
    try:
        if has_live_command(lease.scratch):
            raise SessionBusy(f"A command of session {session!r} still runs.", Hint("To stop it", "cancel", session))
        with file_errors("undo"):
            return await _undo(environment, session, force)
    finally:
        await lease.release()


async def _undo(environment: Environment, session: str, force: bool) -> Undone:
    found = await _Session.read(environment, session)
    repository, project, changes = found.repository, await found.project(), await found.changes()
    if outside := [path for path in changes if not path.startswith(project.prefix)]:
        raise UsageError(f"These are outside the session's present workspace: {_named(outside)}. Nothing was changed.")
    present = await restore.present(repository, project, changes)
    wanted = {path: each[0].old for path, each in changes.items() if present[path] != each[0].old}
    if not wanted:
        restore.clear_stage(project)
        return Undone(0, project.root)
    if obstacles := restore.obstacles(project, wanted):
        raise UsageError(f"These stand where a file must go back: {_named(obstacles)}. Move them, then try again.")
    if not force and (objection := _objection(found.history, changes, present, wanted)):
        hint = Hint("To go ahead, and keep a patch of what is overwritten", "undo", session, "--force")
        raise UsageError(f"Session {session!r} was not undone. {objection}", hint)

    way_back = repository.folder / f"undo-{now()}.patch"
    redo = await patch(repository, {path: [Change(version, present[path])] for path, version in wanted.items()})
    disk.put_file(way_back, redo, durably=True)
    # The letter comes first: after a kill, the model must not go on as if its files were there.
    letter = await _tell_model(environment, session, changes)
    try:
        await restore.restore(repository, project, present, wanted)
    except (OSError, AgentctlError):
        with suppress(StoreError):
            await environment.store.discard(session, letter) if letter else None
        raise
    return Undone(len(wanted), project.root, way_back)


def _objection(known: History, changes: Changes, present: Files, wanted: Files) -> str:
    later = [path for path in wanted if present[path] != changes[path][-1].new or len(changes[path]) > 1]
    # What changed in a gap may be the session's own work.
    changed = "These have changed outside its snapshots" if known.gaps else "Somebody else has changed these since"
    return " ".join(filter(None, (*known.gaps, known.doubt, f"{changed}: {_named(later)}." * bool(later))))


async def _tell_model(environment: Environment, session: str, changes: Changes) -> str | None:
    """Returns the letter's id, unless an `undo` that was cut off has left one."""
    if await awaits_news_of_undo(environment.store, session):
        return None
    return await post(environment.store, session, Steer(now(), "", f"{UNDO_NOTE}: {_named(changes)}."))


def _named(paths: Iterable[bytes]) -> str:
    names = [path.decode(errors="replace") for path in paths]
    return ", ".join(names[:MAX_NAMED]) + (f" and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else "")

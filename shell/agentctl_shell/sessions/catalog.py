"""Listing sessions, and removing old ones."""

import asyncio
import fcntl
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from agentctl_core import events
from agentctl_core.effects import Record
from agentctl_core.inputs import Begin
from agentctl_core.state import State
from agentctl_core.util.json import Json, loads
from agentctl_shell.errors import AgentctlError, Hint, SessionBusy, StoreError, UsageError
from agentctl_shell.ports import Lease, Store
from agentctl_shell.runtime.journal import load
from agentctl_shell.timeouts import Ticker

PROMPT_CHARS = 200
REFRESH_S = 5.0
_AWAITED = ("paused", "queued")
_CAUSE = ("exit_code", "error", "limit")
_CHOSEN = {"labels": "labels", "memory": "memory_name"}  # A field of a summary, and its key in `Settings.options`.


def summarise(state: State, created: int, updated: int, begin: Begin | None = None) -> Json:
    """A session in a few fields; with `begin`, as it will be once that run has started."""
    settings, prompt = (begin and begin.settings) or state.settings, state.opening or (begin and begin.prompt)
    end = events.durable("", updated, Record(state.finished, state.seq)) if state.finished and not begin else {}
    return {
        "status": end.get("status", "running"),
        **{name: end.get(name) for name in _CAUSE},
        "model": settings.model,
        "workspace": settings.workspace,
        "prompt": prompt.text[:PROMPT_CHARS] if prompt else "",
        "turns": state.turns,
        "cost_usd": state.metered and state.metered.cost_usd,
        "pending": [call.id for call, _ in state.reviews()],
        # Only a session that has labels, or a memory with a name, has these.
        **{name: value for name, key in _CHOSEN.items() if (value := (settings.options or {}).get(key))},
        "created": created,
        "updated": updated,
    }


@asynccontextmanager
async def kept_fresh(lease: Lease, summary: Callable[[], Json]) -> AsyncIterator[None]:
    """Store the summary now and then, so that the list follows a long run."""
    writing: list[asyncio.Task[None]] = []

    async def write() -> None:
        with suppress(StoreError):  # only a cache
            await lease.describe(summary())

    def refresh() -> None:
        if all(task.done() for task in writing):
            writing[:] = [asyncio.create_task(write())]

    ticker = Ticker(REFRESH_S, refresh)  # Most runs end before it, and so need no task.
    try:
        yield
    finally:
        ticker.cancel()
        for task in writing:
            await task  # or a late write could replace the final summary


async def list_sessions(store: Store) -> list[Json]:
    """Summaries with their `session`, newest first. A status may also be queued, running, interrupted or damaged."""
    found = [
        {"session": session, **await _summary(store, session, cached)}
        for session, cached in (await store.summaries()).items()
    ]
    return sorted(found, key=lambda each: (each["updated"], each["session"]), reverse=True)


async def status(store: Store, session: str) -> str:
    return str((await _summary(store, session, (await store.summaries()).get(session)))["status"])


async def _summary(store: Store, session: str, cached: Json | None) -> Json:
    """The journal is read only where the cache can't be believed."""
    cached, is_stale = _checked(cached)
    if cached and cached["status"] != "running" and not is_stale:
        return cached
    if await store.is_held(session):
        return cached or await _from_journal(store, session, None)
    summary = await _from_journal(store, session, cached)
    return summary | {"status": "interrupted"} if summary["status"] == "running" else summary


def _checked(cached: Json | None) -> tuple[Json | None, bool]:
    """The cached summary with all its fields, and whether the journal may say otherwise."""
    if not cached or not cached.keys() >= {"status", "turns", "updated"}:
        return None, True
    if "exit_code" in cached and "stale" not in cached:
        return cached, False
    # An earlier release stored no cause. Where there is one, only the journal has it.
    is_completed = cached["status"] == "completed"
    whole = dict.fromkeys(_CAUSE) | {"exit_code": 0 if is_completed else None} | cached
    return whole, bool(whole.pop("stale", not is_completed))


async def _from_journal(store: Store, session: str, cached: Json | None) -> Json:
    """If the journal can't be read, what was last known of the session."""
    try:
        stored = await load(store, session)
        if cached and (cached["turns"] or cached["status"] == "damaged") and not stored.state.seq:
            raise StoreError(f"The journal of session {session!r} is empty, though the session has run.")
    except AgentctlError as error:
        cause = {"kind": "store", "message": error.notice.text}
        return (cached or summarise(State(), 0, 0)) | {"status": "damaged", "exit_code": None, "error": cause}
    if cached and stored.updated <= cached["updated"] and _only_workers_know(cached, stored.state):
        return cached
    return summarise(stored.state, stored.created, stored.updated)


def _only_workers_know(cached: Json, state: State) -> bool:
    """That an order waits, or failed before its run began, is in no journal."""
    return bool(cached["status"] == "queued" or (cached["status"] == "failed" and not state.seq))


def has_labels(summary: Json, labels: Sequence[str]) -> bool:
    """Whether the session has every one of these, each given as KEY=VALUE."""
    return all(
        summary.get("labels", {}).get(key) == value for key, _, value in (each.partition("=") for each in labels)
    )


async def newest(store: Store, workspace: Path) -> str:
    for summary in await list_sessions(store):
        if summary["workspace"] == str(workspace):
            return str(summary["session"])
    raise UsageError(f"No session has run in {workspace}.", Hint("To list those of other workspaces", "sessions"))


async def collect_garbage(
    store: Store,
    before: int,
    *,
    paused: bool,
    dry_run: bool,
    statuses: Collection[str] = (),
    sessions: Sequence[str] = (),
    labels: Sequence[str] = (),
) -> AsyncIterator[Json]:
    """Remove the sessions last touched before that time, and yield them. A live one is never removed.

    Nor is one that awaits something or can't be read, unless it is named, by its id or among the `statuses`.
    A session that is named by its id and stays is an error, raised once the others are gone.
    """

    def is_garbage(summary: Json, touched: int) -> bool:
        status = summary["status"]
        if touched >= before or (statuses and status not in statuses) or not has_labels(summary, labels):
            return False
        if sessions or status in statuses:
            return True
        return status != "damaged" and (paused or not (summary["pending"] or status in _AWAITED))

    listed, busy = await list_sessions(store), []
    for unlisted in set(sessions).difference(each["session"] for each in listed):
        await store.open(unlisted)  # It raises the reason, before anything is removed.
    try:
        for summary in listed:
            if (not sessions or summary["session"] in sessions) and is_garbage(summary, summary["updated"]):
                try:
                    if await _remove(store, summary, is_garbage, dry_run):
                        yield summary
                except SessionBusy:
                    busy.append(summary["session"])
    finally:
        if not dry_run and store.index_folder and store.index_folder.exists():
            from agentctl_shell.memory.archive import prune

            await prune(store)
    if not dry_run:
        await store.sweep()
    if sessions and busy:
        raise SessionBusy(f"Session {busy[0]!r} is in use, so it stays.", Hint("To stop it", "cancel", busy[0]))


async def _remove(store: Store, listed: Json, is_garbage: Callable[[Json, int], bool], dry_run: bool) -> bool:
    session, is_damaged = listed["session"], listed["status"] == "damaged"
    if is_damaged and dry_run:
        return True
    try:
        lease = await store.acquire(session, create=is_damaged)  # The damage may be that its journal is gone.
    except UsageError:  # Another `gc` has taken it.
        return False
    try:
        if has_live_command(lease.scratch):
            raise SessionBusy
        # The list is a cache, and the session may have run or been given a letter since.
        present, letters = await _from_journal(store, session, listed), await store.letters(session)
        present["status"] = "interrupted" if present["status"] == "running" else present["status"]
        if not is_garbage(present, max([present["updated"], *(_sent(letter) for _, letter in letters)])):
            return False
        if not dry_run and not await lease.remove(letters=len(letters)):
            raise SessionBusy
        return True
    finally:
        await lease.release()


def _sent(letter: bytes) -> int:
    with suppress(ValueError, TypeError, LookupError):
        return int(loads(letter)["at"])
    return 0


def has_live_command(scratch: Path) -> bool:
    """A command that outlived its runner holds its call's lock."""
    from agentctl_shell.process import markers

    for path in scratch.glob(f"*/{markers.LOCK}"):
        try:
            with path.open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False

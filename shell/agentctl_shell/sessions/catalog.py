"""Listing sessions, and removing old ones."""

import asyncio
import fcntl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from agentctl_core.inputs import Begin
from agentctl_core.state import State
from agentctl_core.util.json import Json
from agentctl_shell.errors import AgentctlError, SessionBusy, StoreError, UsageError
from agentctl_shell.process import markers
from agentctl_shell.runtime.journal import load
from agentctl_shell.stores.base import Lease, Store

PROMPT_CHARS = 200
REFRESH_S = 5.0
_AWAITED = ("paused", "queued")


def summarise(state: State, created: int, updated: int, begin: Begin | None = None) -> Json:
    """A session in a few fields; with `begin`, as it will be once that run has started."""
    settings, prompt = (begin and begin.settings) or state.settings, state.opening or (begin and begin.prompt)
    return {
        "status": state.finished.ending.status if state.finished and not begin else "running",
        "model": settings.model,
        "workspace": settings.workspace,
        "prompt": prompt.text[:PROMPT_CHARS] if prompt else "",
        "turns": state.turns,
        "cost_usd": state.metered and state.metered.cost_usd,
        "pending": [call.id for call, _ in state.reviews()],
        "created": created,
        "updated": updated,
    }


@asynccontextmanager
async def kept_fresh(lease: Lease, summary: Callable[[], Json]) -> AsyncIterator[None]:
    """Store the summary now and then, so that the list follows a long run."""
    over = asyncio.get_running_loop().create_future()

    async def refresh() -> None:
        while not (await asyncio.wait([over], timeout=REFRESH_S))[0]:
            with suppress(StoreError):  # only a cache
                await lease.describe(summary())

    refreshing = asyncio.create_task(refresh())
    try:
        yield
    finally:
        over.set_result(None)
        await refreshing  # or a late write could replace the final summary


async def list_sessions(store: Store) -> list[Json]:
    """Summaries with their `session`, newest first. A status may also be queued, running, interrupted or damaged."""
    found = []
    for session, cached in (await store.summaries()).items():
        summary = cached if cached and "updated" in cached else await _from_journal(store, session, cached)
        if summary["status"] == "running" and not await store.is_held(session):
            summary = await _from_journal(store, session, cached)
            summary["status"] = "interrupted" if summary["status"] == "running" else summary["status"]
        found.append({"session": session, **summary})
    return sorted(found, key=lambda each: (each["updated"], each["session"]), reverse=True)


async def _from_journal(store: Store, session: str, cached: Json | None) -> Json:
    """If the journal can't be read, what was last known of the session."""
    try:
        stored = await load(store, session)
    except AgentctlError:
        return (cached or summarise(State(), 0, 0)) | {"status": "damaged"}
    return summarise(stored.state, stored.created, stored.updated)


async def newest(store: Store, workspace: Path) -> str:
    for summary in await list_sessions(store):
        if summary["workspace"] == str(workspace):
            return str(summary["session"])
    raise UsageError(f"No session has run in {workspace}. `agentctl sessions` lists those of other workspaces.")


async def collect_garbage(store: Store, before: int, *, paused: bool, dry_run: bool) -> AsyncIterator[Json]:
    """Remove the sessions last touched before that time, and yield them. Never a live one, nor a paused one unasked."""

    def is_garbage(summary: Json) -> bool:
        return bool(
            summary["updated"] < before and (paused or not (summary["pending"] or summary["status"] in _AWAITED))
        )

    for summary in filter(is_garbage, await list_sessions(store)):
        try:
            lease = await store.acquire(summary["session"])
        except (SessionBusy, UsageError):
            continue
        try:
            # The list is a cache, and the session may have run since.
            present = await _from_journal(store, summary["session"], summary)
            if is_garbage(present) and not _has_live_command(lease.scratch):
                if not dry_run:
                    await lease.remove()
                yield summary
        finally:
            await lease.release()
    if not dry_run:
        await store.sweep()


def _has_live_command(scratch: Path) -> bool:
    """A command that outlived its runner holds its call's lock."""
    for path in scratch.glob(f"*/{markers.LOCK}"):
        try:
            with path.open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False

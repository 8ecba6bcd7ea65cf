"""Sessions that worked in one workspace at the same time, as a batch's items do. Each one's snapshots hold all."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from agentctl_core.facts import CheckStarted, Forked, HookRan, RunFinished, RunStarted, ToolCompleted, ToolStarted
from agentctl_core.journal.restore import Restorer
from agentctl_shell.clock import now
from agentctl_shell.errors import AgentctlError
from agentctl_shell.ports import Store
from agentctl_shell.runtime.journal import JournalReader
from agentctl_shell.sessions.catalog import list_sessions


@frozen
class Work:
    """When a session could change files, and what its journal says of which."""

    session: str
    periods: Sequence[tuple[int, int]]
    written: frozenset[str]  # the absolute paths that its file tools changed
    is_complete: bool  # Nothing else ran that can change a file, such as a command or a hook.

    @classmethod
    async def read(cls, store: Store, session: str, *, is_running: bool = False) -> "Work":
        restorer, ends = Restorer(session), dict[int, int]()  # of the runs that could change files, by their starts
        start, is_complete, unsettled = None, True, set[tuple[str, str]]()
        async for entry in await JournalReader.open(store, session):
            restorer.add(entry)
            for fact in entry.facts:
                if isinstance(fact, RunStarted):
                    start = entry.input.at
                is_change = isinstance(fact, ToolStarted) and fact.effect != "read"
                if start is not None and (is_change or start in ends or isinstance(fact, CheckStarted | HookRan)):
                    ends[start] = entry.input.at
                match fact:
                    case Forked():  # What came before is the parent's work.
                        start, ends, is_complete, unsettled = None, {}, True, set()
                    case RunFinished():
                        start = None
                    case ToolStarted() if is_change:
                        spec = restorer.state.tools.get(fact.name)
                        is_complete &= bool(spec and spec.subject == "path")
                        unsettled.add((fact.agent, fact.call_id))
                    case ToolCompleted() if fact.result.outcome in ("ok", "error"):
                        unsettled.discard((fact.agent, fact.call_id))
                    case CheckStarted() | HookRan():
                        is_complete = False
        if is_running and start in ends:
            ends[start] = now()
        return cls(session, list(ends.items()), frozenset(restorer.state.written), is_complete and not unsettled)

    def overlaps(self, start: int, end: int) -> bool:
        return any(start < own_end and own_start < end for own_start, own_end in self.periods)


@frozen
class Neighbours:
    theirs: frozenset[str]  # absolute paths that they changed, and the session did not
    entangled: Sequence[str]  # those of them whose changes can't be told from the session's


async def neighbours_of(store: Store, session: str, workspace: Path) -> Neighbours:
    own, others = await Work.read(store, session), []
    for summary in await list_sessions(store):
        is_running, folder = summary["status"] == "running", Path(summary["workspace"])
        is_near = folder.is_relative_to(workspace) or workspace.is_relative_to(folder)
        last = now() if is_running else summary["updated"]
        if summary["session"] != session and is_near and own.overlaps(summary["created"], last):
            with suppress(AgentctlError):  # It is damaged, or has just been removed.
                work = await Work.read(store, summary["session"], is_running=is_running)
                others += [work] * any(own.overlaps(*period) for period in work.periods)
    written = frozenset[str]().union(*(each.written for each in others))
    is_apart = (own.is_complete and each.is_complete and own.written.isdisjoint(each.written) for each in others)
    entangled = [each.session for each, apart in zip(others, is_apart, strict=True) if not apart]
    return Neighbours(written - own.written if own.is_complete else frozenset(), sorted(entangled))

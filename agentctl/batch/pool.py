"""Runs items side by side, and gives their results in input order.

The pool keeps nothing of its own. An item's session says whether it is done, so the same items again, after any kill,
give the stored answers and go on with the rest.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any

from attrs import define, evolve, field, frozen

from agentctl.batch.items import Item
from agentctl.batch.pace import Pace
from agentctl_core.decide.model.retries import MAX_HINT_MS
from agentctl_core.decide.runs import EXIT_CODES, SIGNAL_EXIT_CODES
from agentctl_core.effects import Ask
from agentctl_core.inputs import CancelCause
from agentctl_core.settings import Settings
from agentctl_core.state import State
from agentctl_core.util.json import Json, loads
from agentctl_shell.errors import AgentctlError, RemovedSession, SessionBusy, UndoneSession, UsageError
from agentctl_shell.ports import Decision, Listener
from agentctl_shell.sessions.handle import NeverBegan, Outcome, Run
from agentctl_shell.sessions.repeats import Answer, Repeats
from agentctl_shell.sessions.request import StartRequest, UserMessage
from agentctl_shell.sessions.service import Sessions
from agentctl_shell.sessions.submissions import Route

DEFAULT_JOBS = 4
MAX_JOBS = 200  # Each run holds a journal and a connection open, and 1,024 files is a common limit.
MAX_WAITING = 2000  # results that are held back behind a slow item, or for a slow reader
MAX_NOTICES = 100

_FATAL = ("auth", "quota", "store")  # Every other item would meet these errors too.


@frozen
class ItemResult:
    """How an item ended. Its fields are those of a line of `agentctl batch`."""

    item: Any
    session: str
    status: str  # that of its run, or `skipped` if the batch had stopped
    exit_code: int
    text: str = ""
    output: Any = None
    cost_usd: float | None = None
    error: Json | None = None
    limit: str | None = None

    @classmethod
    def of(cls, item: Item, finished: Json, settings: Settings) -> "ItemResult":
        is_typed = finished["status"] == "completed" and settings.output_schema is not None
        same = {name: finished[name] for name in ("status", "exit_code", "text", "cost_usd", "error", "limit")}
        return cls(item.value, item.session, output=loads(finished["text"]) if is_typed else None, **same)


@frozen
class Plan:
    """How a pool is to run its items."""

    options: Mapping[str, Any]
    jobs: int = DEFAULT_JOBS
    total_cost: float | None = None
    by_position: bool = False  # If so, an item that has changed means that others may have moved.
    workers: tuple[Route, float] | None = None
    validate_answer: Callable[[str], str] | None = None


@define
class Tally:
    """It counts an item when that ends, in whatever order."""

    statuses: Counter[str] = field(factory=Counter)
    stored: int = 0  # of those, how many had their answer already
    cost_usd: float = 0.0
    priced: int = 0  # the items in that sum


@frozen
class Watcher:
    """Whoever follows a pool's runs."""

    notify: Callable[[str], None]
    on_events: Listener | None = None
    review: Callable[[str, Ask], Awaitable[Decision]] | None = None  # It is told the session too.
    tally: Tally = field(factory=Tally)


class Pool:
    def __init__(self, sessions: Sessions, plan: Plan, watcher: Watcher) -> None:
        self.stop: ItemResult | None = None  # what becomes of the items that have not begun, once none may
        self._sessions, self._plan, self._watcher, self._tally = sessions, plan, watcher, watcher.tally
        self._pace, self._notices = Pace(plan.jobs), set[str]()
        self._environment = evolve(
            sessions.environment,
            env=dict(sessions.environment.env),  # Every item gets the same, so what follows from them is kept.
            notify=self._notify_once,
            gate=self._pace.gate,
            memo={},
        )
        self._runs: dict[str, Run[Outcome]] = {}
        self._tasks: set[asyncio.Task[ItemResult]] = set()
        self._room = asyncio.Event()
        self._cause: CancelCause | None = None
        self._fault: Exception | None = None

    def cancel(self, cause: CancelCause) -> None:
        """Stop the runs, and give no results beyond theirs."""
        self._cause = self._cause or cause
        self._room.set()
        for run in self._runs.values():
            run.cancel(cause)

    async def results(self, items: Iterable[Item]) -> AsyncGenerator[ItemResult, None]:
        """Raises AgentctlError if no item can run, as with a wrong option. Closing it cancels the runs."""
        line: asyncio.Queue[asyncio.Task[ItemResult] | ItemResult | None] = asyncio.Queue(MAX_WAITING)
        feeding = asyncio.create_task(self._feed(items, line))
        try:
            while next_up := await line.get():
                ended = next_up if isinstance(next_up, ItemResult) else await asyncio.shield(next_up)
                if not self._fault:
                    yield ended
        finally:
            self.cancel("shutdown")
            feeding.cancel()
            await asyncio.wait([feeding, *self._tasks])
        if self._fault:
            raise self._fault

    async def _feed(
        self, items: Iterable[Item], line: "asyncio.Queue[asyncio.Task[ItemResult] | ItemResult | None]"
    ) -> None:
        try:
            options = self._bounded_options()
            repeats = Repeats(self._sessions.environment)
            for item in items:
                if not (begun := await self._begin(item, repeats, item.options or options)):
                    break
                await line.put(begun)
                if isinstance(begun, ItemResult):  # These come without a wait, and would shut out a signal.
                    await asyncio.sleep(0)
        except Exception as error:
            self._fault = self._fault or error
        await line.put(None)

    def _bounded_options(self) -> Mapping[str, Any]:
        """No one item may cost more than all, which also has each run insist on a price."""
        options, total = self._plan.options, self._plan.total_cost
        own = self._sessions.options(StartRequest("", UserMessage(""), options=options), State()).max_cost
        return options if total is None else {**options, "max_cost": min(own or total, total)}

    async def _begin(
        self, item: Item, repeats: Repeats, options: Mapping[str, Any]
    ) -> "asyncio.Task[ItemResult] | ItemResult | None":
        """Items are looked up one by one, so none begins before all that precede it are known to be unchanged."""
        if self._cause or self._fault:
            return None
        message, validate = UserMessage(item.prompt), self._plan.validate_answer
        request = StartRequest(item.session, message, options=options, validate_answer=validate)
        try:
            earlier = await repeats.earlier(request)
        except AgentctlError as error:
            return self._counted(self._refused(item, error))
        if isinstance(earlier, Answer):
            self._tally.stored += 1
            self._listen([earlier.finished])
            return self._counted(ItemResult.of(item, earlier.finished, earlier.settings))
        await self._until_room()
        if self._plan.workers:  # Their requests don't pass this process's gate.
            await self._pace.wait()
        if self._cause or self._fault:
            return None
        if self.stop:
            return self._counted(evolve(self.stop, item=item.value, session=item.session, cost_usd=earlier.cost_usd))
        review = self._watcher.review
        environment = evolve(self._environment, reviewer=partial(review, item.session) if review else None)
        self._runs[item.session] = self._sessions.start(
            request, self._listen, environment=environment, workers=self._plan.workers
        )
        self._tasks.add(task := asyncio.create_task(self._run(item)))
        task.add_done_callback(self._tasks.discard)
        return task

    def _refused(self, item: Item, error: AgentctlError) -> ItemResult:
        has_changed = isinstance(error, UsageError) and not isinstance(error, RemovedSession | UndoneSession)
        if self._plan.by_position and has_changed:
            why = f"{item.session} has changed. Without --key, later items may have moved too, and could run twice."
            self._halt("skipped", error.exit_code, error={"kind": "invalid_request", "message": why})
        return _failed(item, error)

    async def _until_room(self) -> None:
        while not (self.stop or self._cause or self._fault):
            if self._plan.total_cost is not None and self._tally.cost_usd >= self._plan.total_cost:
                return self._halt("limit", EXIT_CODES["limit"], limit="total_cost")
            if len(self._runs) < self._pace.jobs and self._can_afford_another():
                return
            self._room.clear()
            await self._room.wait()

    def _can_afford_another(self) -> bool:
        """Each run in flight is expected to cost the mean so far. Until there is one, an item runs alone."""
        tally, total = self._tally, self._plan.total_cost
        if total is None or not self._runs:
            return True
        return tally.priced > 0 and tally.cost_usd * (1 + len(self._runs) / tally.priced) < total

    async def _run(self, item: Item) -> ItemResult:
        try:
            outcome = await self._runs[item.session].outcome()
            ended = ItemResult.of(item, outcome.finished, outcome.state.settings)
        except NeverBegan as cancelled:
            code = SIGNAL_EXIT_CODES.get(cancelled.cause, EXIT_CODES["cancelled"])
            ended = ItemResult(item.value, item.session, "cancelled", code)
        except SessionBusy as error:
            ended = _failed(item, error)
        except Exception as error:  # The items differ only in their prompts, so no other could be set up either.
            self._fault = self._fault or error
            ended = ItemResult(item.value, item.session, "failed", EXIT_CODES["failed"])
        finally:
            del self._runs[item.session]
            self._room.set()
        self._learn_from(ended)
        return self._counted(ended)

    def _learn_from(self, ended: ItemResult) -> None:
        error = ended.error or {}
        if error.get("kind") in _FATAL or error.get("retry_after_ms", 0) > MAX_HINT_MS:
            self._halt("skipped", ended.exit_code, error=error)
        elif error.get("kind") == "rate_limit":
            self._pace.slow_down(error.get("retry_after_ms", 1000) / 1000)
        elif ended.limit == "cost" and ended.cost_usd is None and self._plan.total_cost is not None:
            self._halt("limit", ended.exit_code, limit="total_cost")  # A cost that is unknown can't be bounded.
        elif ended.status == "completed":
            self._pace.speed_up()

    def _halt(self, status: str, exit_code: int, **why: Any) -> None:
        self.stop = self.stop or ItemResult(None, "", status, exit_code, **why)

    def _counted(self, ended: ItemResult) -> ItemResult:
        self._tally.statuses[ended.status] += 1
        if ended.cost_usd is not None:
            self._tally.cost_usd += ended.cost_usd
            self._tally.priced += 1
        return ended

    def _listen(self, events: list[Json]) -> "asyncio.Future[None] | None":
        for event in events:
            if event["type"] == "retry_scheduled" and event["error"]["kind"] == "rate_limit":
                self._pace.slow_down(event["delay_ms"] / 1000)
        return self._watcher.on_events(events) if self._watcher.on_events else None

    def _notify_once(self, line: str) -> None:
        if line not in self._notices and len(self._notices) < MAX_NOTICES:
            self._notices.add(line)
            self._watcher.notify(line)


def _failed(item: Item, error: AgentctlError) -> ItemResult:
    status = "unavailable" if error.exit_code == EXIT_CODES["unavailable"] else "failed"
    cause = {"kind": "invalid_request" if isinstance(error, UsageError) else "store", "message": error.notice.text}
    return ItemResult(item.value, item.session, status, error.exit_code, error=cause)

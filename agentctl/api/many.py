"""What `Agent.batch` and `Agent.flow` do: from a program's arguments to a pool or a flow, and back."""

import os
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext
from functools import partial
from typing import Any

from attrs import evolve, frozen

from agentctl.api.events import Event
from agentctl.api.options import FilePath
from agentctl.api.review import review
from agentctl.batch.items import checked_items, labelled
from agentctl.batch.pool import MAX_JOBS, ItemResult, Plan, Pool, Watcher
from agentctl.flows.checks import check_flow
from agentctl.flows.file import read_flow
from agentctl.flows.names import variables
from agentctl.flows.run import FlowResult, FlowRun
from agentctl_core.effects import Ask
from agentctl_shell.config import validators
from agentctl_shell.config.options import OPTIONS
from agentctl_shell.ports import Decision
from agentctl_shell.sessions.request import session_id
from agentctl_shell.sessions.service import Sessions
from agentctl_shell.tools.python.convert import structure


@frozen
class Many:
    """The parts of an `Agent` that many runs need."""

    open: Callable[[], AbstractAsyncContextManager[Sessions]]
    given: Mapping[str, Any]
    on_review: Callable[[Event], object] | None
    answer_type: Any
    validate_answer: Callable[[str], str] | None

    async def batch(
        self,
        items: FilePath | Iterable[Any],
        template: str,
        id: str | None,
        key: str | None,
        jobs: int,
        total_cost: float | None,
    ) -> AsyncGenerator[ItemResult, None]:
        if isinstance(items, Mapping | bytes) or not isinstance(items, str | os.PathLike | Iterable):
            raise validators.wrong(items, "items", "a list of items, or the path of a file")
        id, key = _id(id), None if key is None else validators.word(key, "key")
        total = None if total_cost is None else OPTIONS["max_cost"].check(total_cost, "total_cost")
        plan = Plan(labelled(self.given, {"batch": id}), _jobs(jobs), total, not key, None, self.validate_answer)
        source = os.fspath(items) if isinstance(items, os.PathLike) else items
        with checked_items(source, validators.text(template, "template"), id, key) as checked:
            async with self.open() as sessions:
                pool = Pool(sessions, plan, self._watcher(sessions))
                async with aclosing(pool.results(checked)) as results:
                    async for each in results:
                        is_typed = self.answer_type and each.status == "completed"
                        yield evolve(each, output=structure(each.output, self.answer_type)) if is_typed else each

    async def flow(
        self, file: FilePath, input: str | None, id: str | None, vars: Mapping[str, Any] | None, jobs: int
    ) -> FlowResult:
        async with self.open() as sessions:
            flow = read_flow(validators.path(file, "file"), sessions.environment.env, sessions.environment.cwd)
            input = None if input is None else validators.text(input, "input")
            values = variables(flow, validators.json_table(vars or {}, "vars"), input)
            plan = Plan(self.given, _jobs(jobs))
            run = FlowRun(sessions, _id(id), plan, lambda *_: nullcontext(self._watcher(sessions)))
            return await run.outcome(flow, await check_flow(sessions, flow, values, self.given), values)

    def _watcher(self, sessions: Sessions) -> Watcher:
        decide = partial(_review, self.on_review, sessions) if self.on_review else None
        return Watcher(sessions.environment.notify, review=decide)


def _id(id: str | None) -> str:
    return session_id(None if id is None else validators.word(id, "id"))


def _jobs(jobs: int) -> int:
    return int(validators.number(1, MAX_JOBS, whole=True)(jobs, "jobs"))


async def _review(on_review: Callable[[Event], object], sessions: Sessions, session: str, ask: Ask) -> Decision:
    if isinstance(decision := await review(on_review, sessions, session, ask), BaseException):
        raise decision
    return decision

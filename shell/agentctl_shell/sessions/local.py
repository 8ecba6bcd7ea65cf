"""A run in this process: take the session, rebuild its state and ports, and hand it to the runner."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from attrs import evolve, frozen

from agentctl_core import lifecycle
from agentctl_core.inputs import Begin, Cancel, Letter
from agentctl_core.journal.format import Entry, Header
from agentctl_core.journal.restore import events_of
from agentctl_core.settings import Settings
from agentctl_core.state import State
from agentctl_core.util.json import Json
from agentctl_shell.clock import now
from agentctl_shell.errors import AgentctlError, StoreError, UsageError
from agentctl_shell.ports import Environment, Lease, Listener
from agentctl_shell.redaction import Redactor
from agentctl_shell.runtime import snapshots
from agentctl_shell.runtime.executor import Ports
from agentctl_shell.runtime.inbox import Inbox
from agentctl_shell.runtime.journal import Journal, Stored, load
from agentctl_shell.runtime.runner import Runner
from agentctl_shell.sessions import admission, setup
from agentctl_shell.sessions.catalog import kept_fresh, summarise
from agentctl_shell.sessions.handle import Caller, Outcome
from agentctl_shell.sessions.request import CancelRequest, DecideRequest, RunRequest, StartRequest
from agentctl_shell.telemetry import variables as telemetry
from agentctl_shell.tools.registry import ToolSetup

SNAPSHOT = "snapshot"


@frozen(eq=False, repr=False)
class Held:
    """A session under this process's lease, with the one reading of its journal."""

    lease: Lease
    stored: Stored
    past: list[Entry]  # empty unless a recording or a trace needs it


@asynccontextmanager
async def leased(environment: Environment, session: str, *, create: bool = False) -> AsyncIterator[Lease]:
    lease = await environment.store.acquire(session, create=create)
    try:
        yield lease
    except asyncio.CancelledError:
        from agentctl_shell.writer import settled

        await settled()  # The next holder must not meet a write that is still under way.
        raise
    finally:
        await lease.release()


async def read(environment: Environment, session: str, lease: Lease, *, to_record: bool = False) -> Held:
    past: list[Entry] = []
    also = past.append if to_record or telemetry.is_wanted(environment.env) else None
    return Held(lease, await load(environment.store, session, snapshots.read(lease.scratch / SNAPSHOT), also), past)


async def run(environment: Environment, request: RunRequest, caller: Caller) -> Outcome:
    async with leased(environment, request.session, create=isinstance(request, StartRequest)) as lease:
        held = await read(environment, request.session, lease, to_record=bool(request.record))
        return await run_in_place_of_workers(environment, request, caller, held)


async def run_in_place_of_workers(environment: Environment, request: RunRequest, caller: Caller, held: Held) -> Outcome:
    """Whatever waits for a worker is done too, and then waits no more."""
    if not await environment.store.order(request.session):
        return await LocalRun(environment, request, caller, held).outcome()
    from agentctl_shell.sessions import submissions

    queued = await submissions.pending(environment.store, request.session)
    if queued and not queued.has_begun(held.stored):
        request = queued.joined_by(request)
    outcome = await LocalRun(environment, request, caller, held).outcome()
    if queued and outcome.state.finished:
        await submissions.close(held.lease, queued, evolve(held.stored, state=outcome.state))
    return outcome


class LocalRun:
    def __init__(
        self, environment: Environment, request: RunRequest, caller: Caller, held: Held, patience_ms: int | None = None
    ) -> None:
        self._environment, self._request, self._caller, self._patience_ms = environment, request, caller, patience_ms
        self._lease, self._stored, self._past = held.lease, held.stored, held.past
        self._stack = AsyncExitStack()

    async def outcome(self) -> Outcome:
        """Raises AgentctlError or NeverBegan only before the first event."""
        request, stored = self._request, self._stored
        admission.check_unchanged(request, stored)
        if not stored.state.seq and not (isinstance(request, StartRequest | CancelRequest) and request.message):
            raise UsageError(f"Session {request.session!r} ended before it began. Repeat its `agentctl run` command.")
        answered = await admission.stored_answer(self._environment, request, stored)
        self._caller.on_load(stored.state)
        async with self._stack:
            if answered and answered.finished:
                return await self._repeat(Outcome(answered.finished, answered.state))
            return await self._run(*await self._caller.unless_stopped(self._set_up))

    async def _repeat(self, outcome: Outcome) -> Outcome:
        request, state = self._request, outcome.state
        if request.record and not _is_recorded(request.record, outcome.finished):
            self._open_fixture()
        folder = request.options.get("output_dir") or (state.settings.options or {}).get("output_dir")
        is_latest = state.seq == self._stored.state.seq
        if folder and state.artifacts and is_latest and not isinstance(request, CancelRequest):
            await self._save_artifacts(self._environment.cwd / os.path.expanduser(folder))  # It may be a new one.
        self._caller.on_events([outcome.finished])
        return outcome

    async def _run(self, runner: Runner, begin: Begin) -> Outcome:
        caller, lease, created = self._caller, self._lease, self._stored.created or begin.at
        caller.on_stop = lambda: runner.cancel(caller.cause) if caller.cause else runner.hand_over()
        self._stack.callback(setattr, caller, "on_stop", lambda: None)  # The cycle would keep the run in memory.
        caller.has_runner = True
        await lease.describe(summarise(self._stored.state, created, begin.at, begin))
        async with kept_fresh(lease, lambda: summarise(runner.state, created, now(), begin)):
            finished = await runner.run(begin)
        with suppress(StoreError):  # It is only a cache, and the run has been reported.
            await lease.describe(summarise(runner.state, created, now()))
        return Outcome(finished, runner.state)

    async def _set_up(self) -> tuple[Runner, Begin]:
        environment, request, stored, state = self._environment, self._request, self._stored, self._stored.state
        # A session can be cancelled from any machine, whatever folders that has.
        options = admission.options_for(environment, request, state, check_paths=not isinstance(request, CancelRequest))
        tools = setup.tool_setup(environment, options, request.session, self._lease.scratch)
        redactor = tools.redactor
        is_known = isinstance(request, StartRequest) and state.seq
        prompt = request.message.prompt(redactor) if request.message and not is_known else None
        inbox = Inbox(environment.store, request.session, now, redactor)
        waiting = await inbox.take(lifecycle.room_for_steers(state))
        letters = lifecycle.opening_letters(state, self._own_letters(state, redactor), waiting)
        admission.check_workspace(environment, request, state, options, letters)
        task = prompt or state.exchange.prompt
        settings, ports = await self._assemble(tools, task.text if task else "")
        header = request.message.header(request.session) if request.message else Header("journal", request.session)
        journal = Journal(
            self._lease,
            evolve(header, trace=telemetry.traceparent(environment.env)),
            stored,
            self._open_fixture(),
            self._lease.scratch / SNAPSHOT if environment.store.durable else None,
        )
        listener, ports = self._traced(ports)
        self._past.clear()
        begin = Begin(
            at=now(),
            seed=os.urandom(16).hex(),
            settings=None if state.seq and settings == state.settings and not options.reset_rules else settings,
            prompt=prompt,
            letters=letters,
            reviewer=setup.who_answers(environment.reviewer, environment.store),
            one_turn=options.one_turn,
            place=self._lease.place,
            reset_rules=options.reset_rules,
            salvaged=stored.salvaged,
            patience_ms=self._patience_ms,
            setup_ms=max(now() - self._caller.asked_at, 0) if settings.deadline else 0,
        )
        return Runner(request.session, state, journal, inbox, ports, listener), begin

    async def _assemble(self, tools: ToolSetup, task: str) -> tuple[Settings, Ports]:
        environment, request, state = self._environment, self._request, self._stored.state
        previous, options = state.settings if state.seq else None, tools.options
        if isinstance(request, CancelRequest):
            settings, ports = setup.assemble_for_cancel(tools, self._lease, previous)
        elif stand_ins := request.stand_ins:
            settings, ports = await setup.assemble_with(
                stand_ins, tools, self._lease, self._stack, environment.reviewer
            )
        else:
            settings, ports = await setup.assemble(
                tools,
                self._lease,
                self._stack,
                prompt=task,
                previous=previous,
                record=request.record,
                reviewer=environment.reviewer,
                validates_answer=bool(request.validate_answer),
            )
        save = partial(self._save_artifacts, options.output_dir) if options.output_dir else None
        return settings, evolve(ports, save_artifacts=save, validate_answer=request.validate_answer)

    def _own_letters(self, state: State, redactor: Redactor) -> tuple[Letter, ...]:
        match self._request:
            case DecideRequest() as request:
                return request.letters(state, redactor)
            case CancelRequest(cause=cause):
                return (Cancel(now(), cause),)
        return ()

    async def _save_artifacts(self, folder: Path) -> None:
        from agentctl_shell.sessions.artifacts import save_all

        await save_all(self._environment.store, self._request.session, folder, self._environment.notify)

    def _traced(self, ports: Ports) -> tuple[Listener, Ports]:
        if not telemetry.is_wanted(self._environment.env):
            return self._caller.on_events, ports
        from agentctl_shell.telemetry.listener import with_tracing

        past = (event for entry in self._past for event in events_of(self._request.session, entry))
        return with_tracing(self._caller.on_events, ports, self._environment, self._stored.header, past)

    def _open_fixture(self) -> Callable[[Entry], None] | None:
        """A fixture is whole: it begins with what the session did before this run."""
        if not self._request.record:
            return None
        from agentctl_shell.runtime.fixtures import fixture_file

        fixture = self._stack.enter_context(fixture_file(self._request.record, self._request.session))
        for entry in self._past:
            fixture.add(entry)
        return fixture.add


def _is_recorded(path: Path, finished: Json) -> bool:
    """Whether that file is the recording of this very run, whose deltas and raw bytes the journal can't give again."""
    from agentctl_shell.runtime.fixtures import Recording

    last = None
    with suppress(AgentctlError):
        for entry in Recording(str(path)).read_file() if os.path.isfile(path) else ():
            last = entry
    return last is not None and events_of(finished["session"], last)[-1:] == [finished]

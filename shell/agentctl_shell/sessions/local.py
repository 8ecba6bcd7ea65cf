"""One invocation: take the session, rebuild its state and ports, and hand it to the runner."""

import asyncio
import os
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Literal, Protocol

from attrs import evolve, frozen

from agentctl_core.inputs import Begin, Cancel, CancelCause, Letter
from agentctl_core.journal.format import Entry
from agentctl_core.journal.restore import events_of
from agentctl_core.settings import Settings
from agentctl_core.state import State
from agentctl_core.util.json import Json
from agentctl_shell import telemetry
from agentctl_shell.config import load_options
from agentctl_shell.environment import Environment, now
from agentctl_shell.errors import AgentctlError, StoreError, UsageError
from agentctl_shell.runtime import snapshots
from agentctl_shell.runtime.inbox import Inbox
from agentctl_shell.runtime.journal import Journal, Stored, load
from agentctl_shell.runtime.runner import Listener, Runner
from agentctl_shell.sessions import request, setup
from agentctl_shell.sessions.catalog import kept_fresh, summarise
from agentctl_shell.sessions.request import Order
from agentctl_shell.stores.base import Lease
from agentctl_shell.tools.registry import Site

SNAPSHOT = "snapshot"


@frozen
class Outcome:
    finished: Json  # the run_finished event
    state: State


class NeverBegan(Exception):
    """The run was cancelled while it was being set up. Nothing was changed."""

    def __init__(self, cause: CancelCause) -> None:
        self.cause = cause


def is_quiet(state: State) -> bool:
    """Whether a process on any host can go on from here without a doubt."""
    calls = (call for agent in state.agents.values() for call in agent.calls)
    is_changing = any(call.stage == "running" and call.effect != "read" and not call.child for call in calls)
    return not is_changing and not any(ticket.kind == "hook" for ticket in state.volatile.tickets.values())


class Cancellable(Protocol):
    def cancel(self, cause: CancelCause = "cancel") -> None: ...

    async def go(self) -> Outcome: ...


Driver = Callable[[Environment, Order, Listener], Cancellable]  # `Run`, or one that has workers do the same


class Run:
    """`await run.go()` once. `cancel` may be called at any time, from the same event loop."""

    def __init__(self, environment: Environment, order: Order, listener: Listener) -> None:
        self._environment, self._order, self._listener = environment, order, listener
        self._runner: Runner | None = None
        self._setting_up: asyncio.Timeout | None = None
        self._cause: CancelCause | None = None

    @property
    def has_begun(self) -> bool:
        return self._runner is not None

    def cancel(self, cause: CancelCause = "cancel") -> None:
        self._cause = self._cause or cause
        if self._runner:
            self._runner.cancel(cause)
        elif self._setting_up and not self._setting_up.expired():
            self._setting_up.reschedule(0)

    def leave(self, when: Callable[[State], bool]) -> None:
        """Stop, without cancelling, at the first such state: `go` then raises Left or NeverBegan."""
        if self._runner:
            self._runner.leave(when)
        else:
            self.cancel("sigterm")

    async def go(self, lease: Lease | None = None) -> Outcome:
        """Raises AgentctlError or NeverBegan only before the first event. A lease that is given is not released."""
        environment, order = self._environment, self._order
        async with AsyncExitStack() as stack:
            if not lease:
                lease = await environment.store.acquire(order.session, create=order.start)
                stack.push_async_callback(lease.release)
            stored = await load(environment.store, order.session, snapshots.read(lease.scratch / SNAPSHOT))
            if order.start:
                request.check_same_start(order, stored, environment)
            elif not stored.state.seq:
                raise UsageError(f"Session {order.session!r} ended before it began. Repeat its `agentctl run` command.")
            has_letters = bool(await environment.store.letters(order.session))
            if stored.finished and not order.ruling and request.is_settled(order, stored, has_letters):
                return await self._repeat(stored, stored.finished, stack)
            runner, begin = await self._cancellably_set_up(lease, stored, stack)
            created = stored.created or begin.at
            await lease.describe(summarise(stored.state, created, begin.at, begin))
            async with kept_fresh(lease, lambda: summarise(runner.state, created, now(), begin)):
                finished = await runner.run(begin)
            with suppress(StoreError):  # only a cache, and the run has been reported
                await lease.describe(summarise(runner.state, created, now()))
            await self._save_artifacts(runner.state)
            return Outcome(finished, runner.state)

    async def _repeat(self, stored: Stored, finished: Json, stack: AsyncExitStack) -> Outcome:
        if self._order.record and not _is_recorded(self._order.record, finished):
            await self._open_fixture(stack)
        await self._save_artifacts(stored.state)  # the run may have been killed between its end and this
        self._listener([finished])
        return Outcome(finished, stored.state)

    async def _save_artifacts(self, state: State) -> None:
        folder = self._order.given.get("output_dir") or (state.settings.options or {}).get("output_dir")
        if folder and state.artifacts:
            from agentctl_shell.sessions.artifacts import save_all

            await save_all(
                self._environment.store, self._order.session, self._environment.cwd / os.path.expanduser(folder)
            )

    async def _cancellably_set_up(self, lease: Lease, stored: Stored, stack: AsyncExitStack) -> tuple[Runner, Begin]:
        try:
            async with asyncio.timeout(0 if self._cause else None) as self._setting_up:
                runner, begin = await self._set_up(lease, stored, stack)
        except TimeoutError:
            if not self._cause:
                raise
        finally:
            self._setting_up = None
        if self._cause:
            raise NeverBegan(self._cause)
        self._runner = runner
        return runner, begin

    async def _set_up(self, lease: Lease, stored: Stored, stack: AsyncExitStack) -> tuple[Runner, Begin]:
        environment, order, state = self._environment, self._order, stored.state
        previous = state.settings if state.seq else None
        options = load_options(
            order.given,
            env=environment.env,
            cwd=environment.cwd,
            notify=environment.notify,
            remembered=order.remembered or (previous.options if previous else None),
            check_paths=not order.cancel,  # a session can be cancelled from any machine
        )
        site = Site(environment, options, setup.redactor_for(environment, options), order.session, lease.scratch)
        prompt = None if order.start and previous else order.prompt(site.redactor)
        inbox = Inbox(environment.store, order.session, now, site.redactor)
        letters = self._letters(await inbox.take(), site, state)
        if order.cancel:
            settings = previous or Settings(options.model or "", str(options.workspace), options=options.remembered())
            ports = setup.assemble_for_cancel(site, lease)
        else:
            task = prompt or state.exchange.prompt
            settings, ports = await setup.assemble(
                site, lease, stack, prompt=task.text if task else "", previous=previous, keep_raw=bool(order.record)
            )
        header = evolve(order.header(), trace=telemetry.traceparent(environment.env))
        snapshot_file = lease.scratch / SNAPSHOT if environment.store.durable else None
        journal = Journal(lease, header, stored, await self._open_fixture(stack), snapshot_file)
        listener = await telemetry.traced(self._listener, environment, order.session, stored)
        begin = Begin(
            at=now(),
            seed=os.urandom(16).hex(),
            settings=None if settings == previous and not options.reset_rules else settings,
            prompt=prompt,
            letters=letters,
            reviewer=self._reviewer(),
            one_turn=options.one_turn,
            place=lease.place,
            reset_rules=options.reset_rules,
            salvaged=stored.salvaged,
            patience_ms=order.patience_ms,
        )
        return Runner(order.session, state, journal, inbox, ports, listener), begin

    def _letters(self, waiting: list[Letter], site: Site, state: State) -> tuple[Letter, ...]:
        order = self._order
        # A cancellation that came too late for one run is not meant for the next.
        letters = [each for each in waiting if not (isinstance(each, Cancel) and state.finished)]
        if order.ruling:
            letters += request.decisions(order.ruling, order.session, state, site.redactor)
        return (*letters, Cancel(now(), order.cause)) if order.cancel else tuple(letters)

    def _reviewer(self) -> Literal["later", "present", "nobody"]:
        return "present" if self._environment.reviewer else "later" if self._environment.store.durable else "nobody"

    async def _open_fixture(self, stack: AsyncExitStack) -> Callable[[Entry], None] | None:
        """A fixture is whole: it begins with what the session did before this run."""
        if not self._order.record:
            return None
        from agentctl_shell.runtime.fixtures import fixture_file

        fixture = stack.enter_context(fixture_file(self._order.record, self._order.session))
        await fixture.add_stored(self._environment.store, self._order.session)
        return fixture.add


def _is_recorded(path: Path, finished: Json) -> bool:
    """Whether that file is the recording of this very run, whose deltas and raw bytes the journal can't give again."""
    from agentctl_shell.runtime.fixtures import Recording

    last = None
    with suppress(AgentctlError):
        for entry in Recording(str(path)).read_file() if os.path.isfile(path) else ():
            last = entry
    return last is not None and events_of(finished["session"], last)[-1:] == [finished]

"""The one loop. It decides nothing, and keeps this contract:

1. Take one input from a bounded queue, and call `step`.
2. Append the input and the facts that it caused to the journal.
3. Sync if the core says so: before an effect changes the world, after its result, for a letter, and at the run's end.
4. Only then show the events and start the effects.

The order is the whole of the crash safety. Nothing is shown or done that the journal doesn't hold, so wherever the
process dies, the next one finds every effect either not begun or announced. Effects run side by side in the executor,
but their results come back through the one queue, so the core sees one thing at a time, in the order that is stored.

The queue is short, and the loop waits for a listener that is behind. A slow reader therefore slows the model's stream
and fills no memory. A cancellation or a hand-over must not wait behind either, so they are flags that the loop looks
at before each input. They reach the core as inputs like any other. Past the deadline, no reader is waited for.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from agentctl_core import events, lifecycle, step
from agentctl_core.effects import Abort, Effect, Record, Show, Sync, Work
from agentctl_core.facts import Ending, RunFinished
from agentctl_core.inputs import Begin, Cancel, CancelCause, HandOver, Input
from agentctl_core.journal.deltas import HOLD_MS
from agentctl_core.journal.format import Entry
from agentctl_core.pieces import Failure
from agentctl_core.state import ROOT, State
from agentctl_core.util.json import Json
from agentctl_shell.errors import StoreError
from agentctl_shell.ports import Listener
from agentctl_shell.runtime.executor import Executor, Ports
from agentctl_shell.runtime.inbox import Inbox
from agentctl_shell.runtime.journal import Journal

QUEUE_SIZE = 8


class HandedOver(Exception):
    """The run stopped at a safe point, as it was asked to. It is not over, and any process can go on with it."""


class Runner:
    def __init__(
        self, session: str, state: State, journal: Journal, inbox: Inbox, ports: Ports, listener: Listener
    ) -> None:
        self.state = state
        self._session, self._journal, self._inbox, self._listener = session, journal, inbox, listener
        self._now = ports.now
        self._queue: asyncio.Queue[tuple[Input, bytes | None] | BaseException | None] = asyncio.Queue(QUEUE_SIZE)
        self._executor = Executor(session, ports, self._queue.put)
        self._cancelled: asyncio.Future[CancelCause] = asyncio.get_running_loop().create_future()
        self._flush_timer: asyncio.TimerHandle | None = None
        self._is_handing_over = False

    def cancel(self, cause: CancelCause) -> None:
        if not self._cancelled.done():
            self._cancelled.set_result(cause)
            self._wake()

    def hand_over(self) -> None:
        self._is_handing_over = True
        self._wake()

    async def run(self, begin: Begin) -> Json:
        """Run until the core says that the run is over. Returns the `run_finished` event, or raises HandedOver."""
        try:
            backlog = await self._handle(begin)
            self._executor.watch(
                self._inbox.watch(self._queue.put, self.cancel, lambda: lifecycle.room_for_steers(self.state))
            )
            while self.state.volatile.active:
                if backlog:
                    patience = lifecycle.seconds_left(self.state, begin.at - begin.setup_ms, self._now())
                    await asyncio.wait(
                        (backlog, self._cancelled), timeout=patience, return_when=asyncio.FIRST_COMPLETED
                    )
                backlog = await self._handle(*await self._next())
        except StoreError as error:
            return self._give_up(Failure("store", str(error)))
        except Exception as error:
            self._give_up(Failure("internal", f"A bug in agentctl stopped the run: {type(error).__name__}."))
            raise
        finally:
            if self._flush_timer:
                self._flush_timer.cancel()
            await self._executor.close()
        if not self.state.finished:
            raise HandedOver
        return events.durable(self._session, self.state.clock, Record(self.state.finished, self.state.seq))

    async def _next(self) -> tuple[Input, bytes | None]:
        while not self._cancelled.done() or self.state.volatile.cancelling:
            if self._is_handing_over and lifecycle.can_hand_over(self.state):
                return HandOver(self._now()), None
            match await self._queue.get():
                case None:
                    await self._journal.flush()
                case BaseException() as error:
                    raise error
                case input, raw:
                    return input, raw
        return Cancel(self._now(), self._cancelled.result()), None

    async def _handle(self, input: Input, raw: bytes | None = None) -> "asyncio.Future[None] | None":
        state, effects = step(self.state, input)
        if state is not self.state:
            facts = tuple([effect.fact for effect in effects if type(effect) is Record])
            await self._journal.append(Entry(input, facts, state.seq, raw))
            self._flush_soon()
        if effects and type(effects[0]) is Sync:
            await self._journal.sync(before_change=effects[0].before_change)
        self.state = state
        backlog = self._listener(shown) if (shown := self._events(input.at, effects)) else None
        for effect in effects:
            if isinstance(effect, Work):
                self._executor.start(effect)
            elif isinstance(effect, Abort):
                self._executor.abort(effect.ticket)
        self._journal.keep_snapshot(state)
        with suppress(StoreError):  # a letter that stays is read again, and counts once
            await self._inbox.acknowledge(input)
        return backlog

    def _events(self, at: int, effects: Sequence[Effect]) -> list[Json]:
        shown: list[Json] = []
        for effect in effects:
            if type(effect) is Show:
                shown += events.ephemeral(self._session, at, effect)
            elif type(effect) is Record and effect.fact.public:
                shown.append(events.durable(self._session, at, effect))
        return shown

    def _flush_soon(self) -> None:
        """Text that the journal holds back for merging is stored even if the stream goes quiet."""
        if self._journal.is_holding and not self._flush_timer:
            self._flush_timer = asyncio.get_running_loop().call_later(HOLD_MS / 1000, self._flush_now)

    def _flush_now(self) -> None:
        self._flush_timer = None
        self._wake()

    def _wake(self) -> None:
        with suppress(asyncio.QueueFull):  # then the loop isn't asleep
            self._queue.put_nowait(None)

    def _give_up(self, failure: Failure) -> Json:
        """The one event that is printed though it isn't stored."""
        fact = RunFinished(ROOT, Ending("failed", error=failure), 1, self.state.metered, self.state.turns)
        event = events.durable(self._session, self._now(), Record(fact, self.state.seq + 1))
        self._listener([event])
        return event

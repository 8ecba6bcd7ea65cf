"""The handle of a run, which is the same whether this process or a worker carries it out."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from attrs import frozen

from agentctl_core.inputs import CancelCause
from agentctl_core.state import State
from agentctl_core.util.json import Json
from agentctl_shell.clock import now
from agentctl_shell.ports import Listener
from agentctl_shell.runtime.runner import HandedOver as HandedOver

Ended = TypeVar("Ended")


@frozen(eq=False, repr=False)
class Outcome:
    finished: Json  # the run_finished event
    state: State


class NeverBegan(Exception):
    """The run was cancelled while it was being set up. Nothing was changed."""

    def __init__(self, cause: CancelCause) -> None:
        self.cause = cause


class Caller:
    """Whoever asked for a run, as the run sees them: what they are told, and whether they want it to stop."""

    def __init__(
        self,
        on_events: Listener | None = None,
        on_load: Callable[[State], None] | None = None,
        asked_at: int | None = None,
    ) -> None:
        self.on_events: Listener = on_events or (lambda _: None)
        self.on_load: Callable[[State], None] = on_load or (lambda _: None)
        self.asked_at = asked_at or now()
        self.cause: CancelCause | None = None
        self.wants_hand_over = False
        self.wants_stop = asyncio.Event()  # for either reason
        self.on_stop: Callable[[], None] = lambda: None  # called at once, so that no further step slips in
        self.has_runner = False

    def stop(self, cause: CancelCause | None) -> None:
        self.cause, self.wants_hand_over = self.cause or cause, self.wants_hand_over or cause is None
        self.wants_stop.set()
        self.on_stop()

    def raise_if_stopped(self) -> None:
        if self.cause:
            raise NeverBegan(self.cause)
        if self.wants_hand_over:
            raise HandedOver

    async def unless_stopped(self, preparation: Callable[[], Awaitable[Ended]]) -> Ended:
        """Do something that changes nothing, and drop it if the caller stops the run meanwhile."""
        self.raise_if_stopped()
        try:
            async with asyncio.timeout(None) as limit:
                self.on_stop = lambda: None if limit.expired() else limit.reschedule(0)
                prepared = await preparation()
        except TimeoutError:
            self.raise_if_stopped()
            raise
        finally:
            self.on_stop = lambda: None
        self.raise_if_stopped()
        return prepared


class Run(Generic[Ended]):
    """It begins when `outcome` is awaited. The same event loop can stop it at any time, also before that."""

    def __init__(self, caller: Caller, carry_out: Callable[[], Awaitable[Ended]]) -> None:
        self._caller, self._carry_out = caller, carry_out

    @property
    def has_begun_here(self) -> bool:
        return self._caller.has_runner

    def cancel(self, cause: CancelCause = "cancel") -> None:
        self._caller.stop(cause)

    def hand_over(self) -> None:
        """Stop at the next safe point and cancel nothing. Workers go on with a run that is theirs."""
        self._caller.stop(None)

    async def outcome(self) -> Ended:
        """Await it once. Raises AgentctlError, NeverBegan after an early `cancel`, or HandedOver."""
        return await self._carry_out()

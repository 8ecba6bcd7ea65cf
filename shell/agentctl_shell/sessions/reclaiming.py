"""Running a submitted session in this process, with whatever waits for a worker."""

from attrs import evolve

from agentctl_core.inputs import CancelCause
from agentctl_shell.environment import Environment
from agentctl_shell.errors import SessionBusy
from agentctl_shell.runtime.runner import Listener
from agentctl_shell.sessions import submissions
from agentctl_shell.sessions.local import Outcome, Run
from agentctl_shell.sessions.request import Order
from agentctl_shell.sessions.submissions import Submission


class RunHere:
    def __init__(self, environment: Environment, order: Order, listener: Listener) -> None:
        self._environment, self._order, self._listener = environment, order, listener
        self._run: Run | None = None
        self._cause: CancelCause | None = None

    def cancel(self, cause: CancelCause = "cancel") -> None:
        self._cause = self._cause or cause
        if self._run:
            self._run.cancel(cause)

    async def go(self) -> Outcome:
        store, order = self._environment.store, self._order
        lease = await store.acquire(order.session)
        try:
            queued = await submissions.pending(store, order.session)
            if queued and not (await submissions.progress(store, queued)).has_begun:
                order = _joined(order, queued)
            self._run = Run(self._environment, order, self._listener)
            if self._cause:
                self._run.cancel(self._cause)
            outcome = await self._run.go(lease)
            if queued and (await submissions.progress(store, queued)).finished:
                await submissions.close(store, lease, queued)
            return outcome
        finally:
            await lease.release()


def _joined(order: Order, queued: Submission) -> Order:
    if queued.message is None:
        return evolve(order, given=queued.order(order.given).given, remembered=queued.remembered)
    if order.message not in (None, queued.message):
        raise SessionBusy(f"Session {order.session!r} has a message queued. Resume it without one first.")
    return evolve(queued.order(order.given), record=order.record)

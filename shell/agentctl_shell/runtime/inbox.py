"""Letters from other processes: steering, decisions and cancellation. Each is discarded once it is journalled."""

import asyncio
from collections.abc import Awaitable, Callable

from attrs import evolve

from agentctl_core.inputs import Amend, Begin, Cancel, CancelCause, Input, Letter, Steer
from agentctl_core.journal.codec import structure, unstructure
from agentctl_core.lifecycle import MAX_UNDELIVERED_STEERS
from agentctl_core.util.json import dumps, loads
from agentctl_shell.errors import StoreError
from agentctl_shell.ports import Store
from agentctl_shell.redaction import Redactor

POLL_S = 0.1


async def post(store: Store, session: str, letter: Letter) -> str:
    return await store.post(session, dumps(unstructure(letter)))


class Inbox:
    def __init__(self, store: Store, session: str, now: Callable[[], int], redactor: Redactor) -> None:
        self._store, self._session, self._now, self._redactor = store, session, now, redactor
        self._taken: dict[str, Letter] = {}
        self._postponed: set[str] = set()

    async def take(self, room: int = MAX_UNDELIVERED_STEERS) -> list[Letter]:
        """The letters that are new since the last call. Steers for which there is no room stay in the store."""
        room -= sum(isinstance(each, Steer) for each in self._taken.values())
        self._postponed &= (waiting := dict(await self._store.letters(self._session))).keys()
        new = []
        for name, data in waiting.items():
            if name in self._taken or (name in self._postponed and room <= 0):
                continue
            letter = self._read(name, data)
            if isinstance(letter, Steer) and (room := room - 1) < 0:
                self._postponed.add(name)
            else:
                self._taken[name] = letter
                new.append(letter)
        return new

    def _read(self, name: str, data: bytes) -> Letter:
        try:
            letter: Letter = structure(self._redactor.json(loads(data)), Letter)
        except (ValueError, TypeError, LookupError):
            raise StoreError(
                f"The letter {name} in the inbox of session {self._session!r} is damaged. Remove it."
            ) from None
        # The time is that of its arrival: the sender's clock may be another machine's.
        return evolve(letter, at=self._now(), id=name) if isinstance(letter, Steer) else evolve(letter, at=self._now())

    async def watch(
        self,
        send: Callable[[tuple[Input, None]], Awaitable[None]],
        cancel: Callable[[CancelCause], None],
        room: Callable[[], int],
    ) -> None:
        while True:
            await asyncio.sleep(POLL_S)
            for letter in await self.take(room()):
                if isinstance(letter, Cancel):
                    cancel(letter.cause)
                else:
                    await send((letter, None))

    async def acknowledge(self, input: Input) -> None:
        """This input is journalled. One cancellation answers every letter that asks for it."""
        if not self._taken:
            return
        received = input.letters if isinstance(input, Begin | Amend) else (input,)
        settles_cancel = isinstance(input, Begin | Cancel)
        for name, letter in list(self._taken.items()):
            if letter in received or (settles_cancel and isinstance(letter, Cancel)):
                await self._store.discard(self._session, name)
                del self._taken[name]

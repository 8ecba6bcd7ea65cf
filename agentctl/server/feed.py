"""A running session's events, for any number of readers. The run never waits for one."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from agentctl.views.formats.a2a import TEXT_SO_FAR
from agentctl_core.util.json import Json, dumps

MAX_BACKLOG_BYTES = 2**20  # for one reader; one that falls further behind goes back to the journal


class Tap:
    """One reader's share. It ends with the run, or when the reader has fallen behind."""

    def __init__(self) -> None:
        self._batches: deque[tuple[list[Json], int]] = deque()
        self._size, self._is_closed = 0, False
        self._changed = asyncio.Event()

    def put(self, events: list[Json], size: int) -> None:
        if self._size > MAX_BACKLOG_BYTES:
            self._batches.clear()
            self.close()
        elif not self._is_closed:
            self._batches.append((events, size))
            self._size += size
            self._changed.set()

    def close(self) -> None:
        self._is_closed = True
        self._changed.set()

    async def __aiter__(self) -> AsyncIterator[Json]:
        while self._batches or not self._is_closed:
            if not self._batches:
                self._changed.clear()
                await self._changed.wait()
                continue
            events, size = self._batches.popleft()
            self._size -= size
            for event in events:
                yield event


class Feed:
    """A listener."""

    def __init__(self) -> None:
        self.has_finished = False
        self._taps: set[Tap] = set()
        self._message, self._said = "", list[str]()  # the root's latest

    def __call__(self, events: list[Json]) -> None:
        for event in events:
            if "lineage" not in event:
                self._note(event)
        size = len(dumps(events)) if self._taps else 0
        for tap in self._taps:
            tap.put(events, size)

    def _note(self, event: Json) -> None:
        if event["type"] == "message_started":
            self._message, self._said = event["message_id"], []
        elif event["type"] == "text_delta":
            self._said.append(event["text"])
        elif event["type"] == "run_finished":
            self.has_finished = True

    @contextmanager
    def tap(self) -> Iterator[Tap]:
        tap = Tap()
        if self._said:
            tap.put([{"type": TEXT_SO_FAR, "message_id": self._message, "text": "".join(self._said)}], 0)
        self._taps.add(tap)
        try:
            yield tap
        finally:
            self._taps.discard(tap)

    def close(self) -> None:
        for tap in self._taps:
            tap.close()

"""Merging deltas that come inside one window of time."""

import asyncio
from collections.abc import Callable
from itertools import groupby

from agentctl_core.events import DELTA_TYPES
from agentctl_core.util.json import Json

MAX_HELD = 10_000  # deltas, after which the window closes early


def _stream_of(event: Json) -> object:
    if event["type"] not in DELTA_TYPES:
        return object()
    return event["type"], event["session"], event["message_id"], event.get("call_id")


def merge_deltas(events: list[Json]) -> list[Json]:
    """Neighbouring deltas of one message or call become one, with the time of the first."""
    merged = []
    for _, group in groupby(events, _stream_of):
        run = list(group)
        field = "partial_json" if run[0]["type"] == "tool_input_delta" else "text"
        merged.append(run[0] if len(run) == 1 else {**run[0], field: "".join([each[field] for each in run])})
    return merged


class Coalescer:
    """A listener that holds deltas for up to `ms`. Any other event goes on at once, behind them."""

    def __init__(self, listener: Callable[[list[Json]], "asyncio.Future[None] | None"], ms: float) -> None:
        self._listener, self._seconds = listener, ms / 1000
        self._held: list[Json] = []
        self._timer: asyncio.TimerHandle | None = None
        self._backlog: asyncio.Future[None] | None = None

    def __call__(self, events: list[Json]) -> "asyncio.Future[None] | None":
        # Deltas behind the last other event open a new window: one network read may bring both.
        due = max((at for at, event in enumerate(events, 1) if event["type"] not in DELTA_TYPES), default=0)
        if due:
            self._held += events[:due]
            self.flush()
        self._held += events[due:]
        if len(self._held) >= MAX_HELD:
            self.flush()
        elif self._held and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(self._seconds, self.flush)
        return None if self._backlog is None or self._backlog.done() else self._backlog

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        held, self._held, self._timer = self._held, [], None
        if held:
            self._backlog = self._listener(merge_deltas(held))

"""Events as Python sees them, and what can be done with any stream of them."""

import asyncio
import inspect
import logging
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from agentctl.views.formats.deltas import MAX_HELD, merge_deltas
from agentctl.views.text.escape import printable
from agentctl_core.events import DELTA_TYPES
from agentctl_core.facts import Status
from agentctl_shell.config import validators
from agentctl_shell.errors import UsageError

if TYPE_CHECKING:  # Python 3.11 has no default for a type variable, and only a type checker needs one.
    import typing_extensions

    Output = typing_extensions.TypeVar("Output", default=Any, covariant=True)
else:
    Output = TypeVar("Output", covariant=True)

Events = AsyncIterable[Mapping[str, Any]] | Iterable[Mapping[str, Any]]

MAX_WINDOW_MS = 60_000
_ENDING = ("status", "text", "session", "exit_code", "usage", "cost_usd", "turns", "pending", "error", "limit")
# What `collect` and `coalesce` read.
_NEEDED = {
    "run_finished": _ENDING,
    "text_delta": ("session", "message_id", "text"),
    "reasoning_delta": ("session", "message_id", "text"),
    "tool_input_delta": ("session", "message_id", "partial_json"),
}


class Event(dict[str, Any]):
    """A line of `--json`, as a dict whose keys are attributes too, at any depth: `event.usage.input_tokens`."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"there is no `{name}` among {', '.join(self)}") from None


def as_event(fields: Mapping[str, Any]) -> Event:
    """A deep copy, so that no change to it can reach the session's state."""
    return Event({name: _copy(value) for name, value in fields.items()})


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return as_event(value)
    return [_copy(each) for each in value] if isinstance(value, list | tuple) else value


@dataclass(frozen=True, kw_only=True)
class Result(Generic[Output]):
    """How a run ended: the fields of its `run_finished`, and all that led to it."""

    status: Status
    text: str
    session: str
    exit_code: int
    usage: Event
    cost_usd: float | None
    turns: int
    pending: list[str]  # the ids of the calls that await a decision
    error: Event | None
    limit: str | None
    events: list[Event] = field(repr=False)
    output: Output = field(default=cast(Any, None))  # the parsed answer, if the run completed with an `output_schema`
    waiting: list[Event] = field(default_factory=list)  # the pending calls: `call_id`, `name`, `input` and `reason`
    denied: int = 0  # how many calls of this exchange were denied


async def collect(
    events: Events,
    *,
    on_event: Callable[[Event], object] | None = None,
    on_text: Callable[[str], object] | None = None,
    on_finish: Callable[[Result], object] | None = None,
) -> Result:
    """Read events to their end, and close their source. The callbacks may be sync or async."""
    check_callbacks(on_event=on_event, on_text=on_text, on_finish=on_finish)
    timeline = []
    async with aclosing(_each(events)) as source:
        async for event in source:
            timeline.append(event)
            await call_back(on_event, event)
            if event["type"] == "text_delta" and "lineage" not in event:
                await call_back(on_text, event["text"])
    last = next((each for each in reversed(timeline) if each["type"] in ("run_started", "run_finished")), None)
    if not last or last["type"] != "run_finished":
        raise UsageError("These events end before their run does: its `run_finished` is missing.")
    later = {name: last[name] for name in ("waiting", "denied") if last.get(name)}  # The first release lacks them.
    result: Result = Result(**{name: last[name] for name in _ENDING}, **later, events=timeline)
    await call_back(on_finish, result)
    return result


def notify(line: str) -> None:
    """What the command would say on stderr, beside the events."""
    logging.getLogger("agentctl").warning("%s", printable(line))


def check_callbacks(**callbacks: object) -> None:
    """Before the run, which the first call would otherwise cut short."""
    for name, callback in callbacks.items():
        if callback is not None and not callable(callback):
            raise validators.wrong(callback, name, "a function")


async def call_back(callback: Callable[[Any], object] | None, value: object) -> None:
    if callback is not None and inspect.isawaitable(returned := callback(value)):
        await returned


async def coalesce(events: Events, ms: float = 50) -> AsyncGenerator[Event, None]:
    """The same events, with neighbouring deltas merged. None is held for longer than `ms`."""
    seconds = validators.number(0, MAX_WINDOW_MS)(ms, "ms") / 1000
    async with aclosing(_each(events)) as source:
        upcoming: asyncio.Future[Event | None] | None = None
        try:
            while event := await (upcoming or anext(source, None)):
                held = [event]
                upcoming = await _hold(held, source, seconds)
                for merged in merge_deltas([*held]):
                    yield Event(merged)
        finally:
            if upcoming:
                upcoming.cancel()
                await asyncio.gather(upcoming, return_exceptions=True)


async def _hold(
    held: list[Event], source: AsyncGenerator[Event, None], seconds: float
) -> "asyncio.Future[Event | None] | None":
    """Add what comes inside the window. Returns the read that outlasted it, or that found the end."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    while held[-1]["type"] in DELTA_TYPES and len(held) < MAX_HELD and loop.time() < deadline:
        read = asyncio.ensure_future(anext(source, None))
        try:
            await asyncio.wait([read], timeout=deadline - loop.time())
        except asyncio.CancelledError:
            read.cancel()
            await asyncio.gather(read, return_exceptions=True)
            raise
        if not read.done() or read.exception() or not (event := read.result()):
            return read
        held.append(event)
    return None


async def _each(events: Events) -> AsyncGenerator[Event, None]:
    if not isinstance(events, AsyncIterable):
        if not isinstance(events, Iterable):
            raise validators.wrong(events, "events", "a stream or a list of events")
        for event in events:
            yield _checked(event)
        return
    try:
        async for event in events:
            yield _checked(event)
    finally:
        if close := getattr(events, "aclose", None):
            await close()


def _checked(event: object) -> Event:
    if not isinstance(event, Mapping) or not isinstance(event.get("type"), str):
        raise UsageError("Each event must be a dict with a `type`. Parse lines of --json with json.loads first.")
    for name in _NEEDED.get(event["type"], ()):
        if name not in event:
            raise UsageError(f"A `{event['type']}` event lacks its `{name}`. Give events whole.")
    return event if isinstance(event, Event) else as_event(event)

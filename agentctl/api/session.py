"""A stored session, as a program reads it. Reading takes no lock."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from attrs import asdict

from agentctl.api.events import Event, as_event
from agentctl_core.facts import Status
from agentctl_core.journal.restore import Restorer, events_of
from agentctl_core.messages import Message, Prompt, Reply, Results
from agentctl_core.pieces import Metered, Usage
from agentctl_core.state import State
from agentctl_core.util.json import Json
from agentctl_shell.errors import StoreError, UsageError
from agentctl_shell.sessions.service import Sessions

SessionStatus = Status | Literal["queued", "running", "interrupted", "damaged"]


@dataclass(frozen=True, kw_only=True)
class Session:
    """A session at the moment when it was read."""

    id: str
    status: SessionStatus
    waiting: list[Event]  # Each has `call_id`, `name`, `input` and `reason`.
    usage: Event
    cost_usd: float | None
    messages: list[Event] = field(repr=False)  # The conversation, as the model sees it.
    events: list[Event] = field(repr=False)


async def read_session(sessions: Sessions, id: str) -> Session:
    was_live = await sessions.is_live(id)
    restorer, events = Restorer(id), list[Event]()
    async for entry in await sessions.journal(id):
        restorer.add(entry)
        events += map(as_event, events_of(id, entry))
    return _session(id, await _status(sessions, id, restorer.state, was_live), restorer.state, events)


async def _status(sessions: Sessions, id: str, state: State, was_live: bool) -> SessionStatus:
    """It is asked before and after the reading, since a run may begin or end meanwhile."""
    is_held, is_live = await sessions.environment.store.is_held(id), await sessions.is_live(id)
    if is_live and not is_held:
        return "queued"
    if state.finished:
        return state.finished.ending.status
    return "running" if was_live or is_live else "interrupted"


async def read_sessions(sessions: Sessions, limit: int | None) -> list[Session]:
    found = []
    for summary in (await sessions.summaries())[:limit]:
        try:
            found.append(await read_session(sessions, summary["session"]))
        except UsageError:  # It has been removed since it was listed.
            continue
        except StoreError:
            await sessions.is_live(summary["session"])  # It raises too if the fault is the store's own.
            found.append(_session(summary["session"], "damaged", State(), []))
    return found


def _session(id: str, status: SessionStatus, state: State, events: list[Event]) -> Session:
    metered = state.metered or Metered(Usage())
    return Session(
        id=id,
        status=status,
        waiting=[
            as_event({"call_id": call.id, "name": call.name, "input": call.input, "reason": review.reason})
            for call, review in state.reviews()
        ],
        usage=as_event(asdict(metered.usage)),
        cost_usd=metered.cost_usd,
        messages=[as_event(each) for message in state.root.context.messages for each in _plain(message)],
        events=events,
    )


def _plain(message: Message) -> Iterator[Json]:
    match message:
        case Prompt():
            yield {"role": "user", "text": message.text}
        case Reply():
            calls = [{"call_id": call.id, "name": call.name, "input": call.input} for call in message.calls]
            yield {"role": "assistant", "text": message.text, "calls": calls}
        case Results():
            for call, result in message.pairs:
                about = {"call_id": call.id, "name": call.name, "outcome": result.outcome}
                yield {"role": "tool", "text": result.output, **about}

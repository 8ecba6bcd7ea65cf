"""An order that was handed to workers. It lies in the store, beside the journal, and changes only under the lease.

Whether it has been carried out is read from the journal, so no crash can make a worker begin it twice.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from attrs import asdict, astuple, evolve, fields_dict, frozen

from agentctl_core.journal.restore import events_of
from agentctl_core.messages import Image
from agentctl_core.util.json import Json, dumps, loads
from agentctl_shell.environment import now
from agentctl_shell.errors import AgentctlError, StoreError
from agentctl_shell.runtime.journal import DamagedJournal, JournalReader, load
from agentctl_shell.sessions.catalog import PROMPT_CHARS, summarise
from agentctl_shell.sessions.request import Order
from agentctl_shell.stores.base import Lease, Store


@frozen
class Route:
    """Where the workers are."""

    address: str
    task_queue: str
    namespace: str | None = None  # None leaves it to Temporal's own settings


@frozen
class Submission:
    session: str
    id: str
    route: Route
    provider_wait_s: float  # in all, before "unavailable" is the answer
    after: int = 0  # the seq that the session had when this was submitted
    origin: tuple[str, str] = ("", "")  # digests of what the session began with, as in its header
    message: str | None = None
    context: str = ""
    images: tuple[Image, ...] = ()
    remembered: Json | None = None  # the options, without keys
    flags: Json | None = None  # those that hold for this order alone
    is_closed: bool = False
    failure: str = ""  # what the worker has to say that is not in the journal
    exit_code: int = 0

    def order(self, given: Mapping[str, Any]) -> Order:
        return Order(
            self.session,
            {**given, **(self.flags or {})},
            start=not self.after,
            message=self.message,
            context=self.context,
            images=self.images,
            remembered=self.remembered,
        )

    def encoded(self) -> bytes:
        images = [[image.media_type, image.data] for image in self.images]
        return dumps(asdict(self) | {"route": astuple(self.route), "images": images})


@frozen
class Progress:
    has_begun: bool
    finished: Json | None  # the event that ended its last run, unless that was cut off


async def read(store: Store, session: str) -> Submission | None:
    if (data := await store.order(session)) is None:
        return None
    try:
        fields = {name: value for name, value in loads(data).items() if name in fields_dict(Submission)}
        images = tuple(Image(*each) for each in fields["images"])
        return evolve(Submission(**fields), route=Route(*fields["route"]), images=images)
    except (ValueError, TypeError, LookupError, AttributeError):
        raise StoreError(f"The order of session {session!r} is damaged. Use `agentctl resume --here`.") from None


async def pending(store: Store, session: str) -> Submission | None:
    submission = await read(store, session)
    return None if submission is None or submission.is_closed else submission


async def progress(store: Store, submission: Submission) -> Progress:
    found = Progress(False, None)
    async for entry in await JournalReader.open(store, submission.session):
        for event in events_of(submission.session, entry) if entry.seq > submission.after else ():
            if event["type"] in ("run_started", "run_finished"):
                found = Progress(True, event if event["type"] == "run_finished" else None)
    return found


async def describe(store: Store, lease: Lease, submission: Submission, status: str | None) -> None:
    """The session's summary, with any status that its journal can't tell."""
    stored = await load(store, submission.session)
    summary = summarise(stored.state, stored.created or now(), now())
    if not stored.state.seq:
        options = submission.remembered or {}
        summary |= {name: options.get(name, "") for name in ("model", "workspace")}
        summary["prompt"] = (submission.message or "")[:PROMPT_CHARS]
    await lease.describe(summary | {"status": status} if status else summary)


async def close(store: Store, lease: Lease, submission: Submission, error: AgentctlError | None = None) -> None:
    """No worker is to do any more. The message has been journalled, or never will be."""
    with suppress(DamagedJournal):
        await describe(store, lease, submission, "failed" if error else None)
    if error:
        submission = evolve(submission, failure=str(error), exit_code=error.exit_code)
    await lease.keep_order(evolve(submission, is_closed=True, message=None, context="", images=()).encoded())

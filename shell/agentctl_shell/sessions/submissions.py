"""A request that was handed to workers. It lies in the store, beside the journal, and changes only under the lease.

Whether it has been carried out is read from the journal, so no crash can make a worker begin it twice. The store and
Temporal call it an order.
"""

from collections.abc import Mapping
from typing import Any

from attrs import asdict, astuple, evolve, fields_dict, frozen

from agentctl_core.messages import Image
from agentctl_core.util.json import Json, dumps, loads
from agentctl_shell.clock import now
from agentctl_shell.errors import AgentctlError, Hint, SessionBusy, StoreError
from agentctl_shell.ports import Lease, Store
from agentctl_shell.runtime.journal import Stored
from agentctl_shell.sessions.catalog import PROMPT_CHARS, summarise
from agentctl_shell.sessions.request import CancelRequest, ResumeRequest, RunRequest, StartRequest, UserMessage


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
    flags: Json | None = None  # those that hold for this submission alone
    is_closed: bool = False
    failure: str = ""  # what the worker has to say that is not in the journal
    exit_code: int = 0
    trace: str = ""  # the submitter's traceparent

    def has_begun(self, stored: Stored) -> bool:
        return stored.outline.run_started > self.after

    def request(self, options: Mapping[str, Any]) -> StartRequest | ResumeRequest:
        options = {**options, **(self.flags or {})}
        message = None if self.message is None else UserMessage(self.message, self.context, self.images)
        if message and not self.after:
            return StartRequest(self.session, message, options=options, remembered=self.remembered)
        return ResumeRequest(self.session, message, options=options, remembered=self.remembered)

    def joined_by(self, request: RunRequest) -> RunRequest:
        """One request for both, when a process takes the session before any worker has."""
        queued = self.request(request.options)
        if isinstance(request, CancelRequest) or not queued.message:
            joined = evolve(request, options=queued.options, remembered=queued.remembered)
            return evolve(joined, message=queued.message) if isinstance(joined, CancelRequest) else joined
        if request.intent == "decide" or (request.message and request.message.text != self.message):
            hint = Hint("To run that first", "resume", self.session, "--here")
            raise SessionBusy(f"Session {self.session!r} has a message queued.", hint)
        return evolve(queued, record=request.record)

    def encoded(self) -> bytes:
        return dumps(asdict(self) | {"route": astuple(self.route), "images": [astuple(each) for each in self.images]})


async def read(store: Store, session: str) -> Submission | None:
    if (data := await store.order(session)) is None:
        return None
    try:
        fields = {name: value for name, value in loads(data).items() if name in fields_dict(Submission)}
        images = tuple(Image(*each) for each in fields["images"])
        return evolve(Submission(**fields), route=Route(*fields["route"]), images=images)
    except (ValueError, TypeError, LookupError, AttributeError):
        hint = Hint("To keep the session without it", "fork", session, "--at", "SEQ")
        raise StoreError(f"What was submitted for session {session!r} is damaged.", hint) from None


async def pending(store: Store, session: str) -> Submission | None:
    submission = await read(store, session)
    return None if submission is None or submission.is_closed else submission


async def describe(lease: Lease, submission: Submission, stored: Stored, status: str | None) -> None:
    """The session's summary, with any status that its journal can't tell."""
    summary = summarise(stored.state, stored.created or now(), now())
    if not stored.state.seq:
        options = submission.remembered or {}
        summary |= {name: options.get(name, "") for name in ("model", "workspace")}
        summary["prompt"] = (submission.message or "")[:PROMPT_CHARS]
        if labels := options.get("label"):
            summary["labels"] = dict(each.split("=", 1) for each in labels)
    await lease.describe(summary | {"status": status} if status else summary)


async def close(
    lease: Lease, submission: Submission, stored: Stored | None, error: AgentctlError | None = None
) -> None:
    """No worker is to do any more. The message has been journalled, or never will be."""
    if stored:
        await describe(lease, submission, stored, "failed" if error else None)
    if error:
        submission = evolve(submission, failure=str(error), exit_code=error.exit_code)
    await lease.keep_order(evolve(submission, is_closed=True, message=None, context="", images=()).encoded())

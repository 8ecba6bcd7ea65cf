"""What has happened for good. `apply` folds facts into state; `events` makes the public ones into events.

`agent` is a path in the tree of sub-agents: "" is the root, "2" its second child, "2/1" that child's first.
Field names and defaults are the journal's format: add, never rename or change.
"""

from typing import Literal

from attrs import frozen

from agentctl_core.inputs import Preparation, Verdict
from agentctl_core.messages import Prompt, Reply, ToolCall, ToolResult
from agentctl_core.pieces import Failure, Metered, StopReason
from agentctl_core.settings import HookPoint, Settings, ToolEffect
from agentctl_core.util.json import Json

Phase = Literal[
    "idle", "streaming", "tool_detected", "paused", "awaiting_decision", "executing", "resuming",
    "retrying", "compacting", "checking", "finished",
]  # fmt: skip
Status = Literal["completed", "failed", "paused", "limit", "refused", "yielded", "unavailable", "cancelled"]
Limit = Literal["turns", "tokens", "cost", "time", "output", "repeats", "until", "deadline"]
Purpose = Literal["turn", "closing", "summary"]
ReviewReason = Literal["policy", "unknown_outcome", "question"]
Note = Literal["cut_call", "repair", "repeats", "no_answer", "call_in_text", "check"]
CheckKind = Literal["until", "critic"]
WarningKind = Literal["input_dropped", "snapshot_failed", "background_left"]


@frozen
class Ending:
    status: Status
    text: str = ""
    error: Failure | None = None
    limit: Limit | None = None
    cause: str | None = None  # of a cancellation


@frozen
class Fact:
    agent: str

    @property
    def public(self) -> bool:
        """Whether it has an event, and so a `seq`."""
        return True


class Private(Fact):
    __slots__ = ()

    @property
    def public(self) -> bool:
        return False


# The session


@frozen
class Configured(Private):
    settings: Settings
    reset_rules: bool = False


@frozen
class RunStarted(Fact):
    model: str
    resumed: bool


@frozen
class RunFinished(Fact):
    ending: Ending
    exit_code: int
    metered: Metered | None
    turns: int
    pending: tuple[str, ...] = ()
    waiting: tuple[Json, ...] | None = None  # The first release recorded neither of these.
    denied: int | None = None


@frozen
class HandedOver(Fact):
    """The process has left at a safe point, for another to go on."""


@frozen
class Warned(Fact):
    kind: WarningKind
    message: str


@frozen
class WorkspaceCaptured(Private):
    label: Literal["before", "after"]
    tree: str = ""
    error: str = ""


@frozen
class BackgroundStopped(Private):
    pass


@frozen
class ArtifactsSaved(Private):
    error: str = ""


@frozen
class Forked(Fact):
    parent: str


@frozen
class PhaseChanged(Fact):
    phase: Phase


@frozen
class Concluded(Private):
    """The agent has nothing more to do in this exchange."""

    ending: Ending


# The conversation


@frozen
class MessageQueued(Private):
    """A user's message, to be given to the model at the next turn boundary."""

    prompt: Prompt
    opens_exchange: bool
    letter: str = ""


@frozen
class UserSaid(Fact):
    prompt: Prompt


@frozen
class ModelNotified(Fact):
    """The runtime itself tells the model something."""

    note: Note
    text: str


@frozen
class TurnStarted(Fact):
    turn: int


@frozen
class TurnCompleted(Fact):
    turn: int
    metered: Metered | None


@frozen
class MessageStarted(Fact):
    turn: int
    message_id: str
    model: str
    purpose: Purpose
    cut: int = 0  # a summary covers the messages before this index

    @property
    def public(self) -> bool:
        return self.purpose != "summary"


@frozen
class MessageCompleted(Fact):
    message_id: str
    purpose: Purpose
    stop: StopReason
    reply: Reply
    metered: Metered | None = None
    failure: Failure | None = None
    cut_call: bool = False  # the output limit struck a reply that had begun to call tools
    first_token_ms: int | None = None

    @property
    def public(self) -> bool:
        return self.purpose != "summary"


@frozen
class RetryScheduled(Fact):
    attempt: int
    delay_ms: int
    failure: Failure


@frozen
class ModelChanged(Fact):
    model: str
    failure: Failure


@frozen
class Compacted(Fact):
    summary: str
    cut: int
    tokens_before: int
    tokens_after: int
    kept: tuple[int, ...] = ()  # the messages before the cut that stay word for word


@frozen
class RequestRepaired(Fact):
    """From now on, requests to this model are changed in this way."""

    model: str
    repair: str
    failure: Failure


@frozen
class CheckStarted(Fact):
    """The intent to check an answer. It is durable first, as a call's is."""

    check_id: str
    kind: CheckKind
    subject: str  # the command, or the critic's profile
    key: str
    attempt: int
    place: str = ""


@frozen
class CheckCompleted(Fact):
    check_id: str
    kind: CheckKind
    passed: bool
    output: str


@frozen
class CheckDropped(Private):
    """The check was stopped, or gave no verdict. It counts neither way."""


# Tool calls


@frozen
class CallAnnounced(Fact):
    message_id: str
    call_id: str
    name: str


@frozen
class CallDetected(Fact):
    message_id: str
    call: ToolCall
    key: str
    problem: str = ""
    input: Json | None = None  # the arguments in the types of the schema, if they came in others

    @property
    def public(self) -> bool:
        return self.call.input is not None


@frozen
class CallPrepared(Private):
    call_id: str
    preparation: Preparation


@frozen
class ReviewRequested(Fact):
    call_id: str
    name: str
    input: Json
    reason: ReviewReason
    preview: str = ""


@frozen
class Reviewed(Fact):
    call_id: str
    approved: bool
    reason: str = ""
    always: str | None = None
    by_rule: bool = False  # then it holds only for as long as the rules do
    by: str = ""
    input: Json | None = None  # the reviewer's correction


@frozen
class ToolStarted(Fact):
    """The intent to run a call. If the call can change the world, this is durable first."""

    call_id: str
    name: str
    input: Json
    key: str
    effect: ToolEffect
    attempt: int
    place: str = ""
    reissued: bool = False  # the same intent again, proved never to have been acted on

    @property
    def public(self) -> bool:
        return not self.reissued


@frozen
class ToolProgressed(Fact):
    call_id: str
    text: str


@frozen
class ToolRecovered(Fact):
    call_id: str
    finding: Literal["not_started", "unknown", "collected"]


@frozen
class ResultHeld(Private):
    """The call has its result, which waits for the end of the stream or for hooks."""

    call_id: str
    result: ToolResult
    duration_ms: int = 0
    cached: bool = False


@frozen
class ToolCompleted(Fact):
    call_id: str
    name: str
    result: ToolResult
    duration_ms: int = 0
    cached: bool = False


@frozen
class HookRan(Fact):
    hook: str
    on: HookPoint
    subject: str  # the call's id at the two tool points
    verdict: Verdict
    blocks: bool


@frozen
class ChildSpawned(Fact):
    child: str
    call_id: str
    profile: str
    task: str


@frozen
class ChildFinished(Fact):
    child: str
    call_id: str
    ending: Ending


@frozen
class ArtifactChanged(Fact):
    call_id: str
    artifact: Json  # its entry in the index after the change, with its `artifact_id`
    change: Json

"""Everything that `step` can be told. `at` is the time in milliseconds since the epoch."""

from typing import Literal

from attrs import frozen

from agentctl_core.messages import Prompt, ToolResult
from agentctl_core.pieces import Piece
from agentctl_core.settings import Settings
from agentctl_core.util.json import Json

CancelCause = Literal["cancel", "sigint", "sigterm", "sighup", "sigpipe", "shutdown"]
Finding = Literal["not_started", "unknown"]


@frozen
class Steer:
    at: int
    id: str  # so that a letter delivered twice counts once
    text: str


@frozen
class Decide:
    at: int
    call_id: str
    review: int  # the seq of the review that it answers, which binds it to one call and its arguments
    approved: bool
    reason: str = ""
    always: str | None = None  # an allow rule for the rest of the session
    by: str = ""  # who decided
    input: Json | None = None  # the arguments to run an approved call with, in place of its own


@frozen
class Cancel:
    at: int
    cause: CancelCause = "cancel"


Letter = Steer | Decide | Cancel


@frozen
class Streamed:
    """All that one network read brought."""

    at: int
    ticket: str
    pieces: tuple[Piece, ...]


@frozen
class Begin:
    """A process takes up the session, new or not. Whatever the last one had in flight is gone."""

    at: int
    seed: str  # random: ids, keys and jitter derive from it
    settings: Settings | None = None  # None keeps them
    prompt: Prompt | None = None
    letters: tuple[Letter, ...] = ()
    reviewer: Literal["later", "present", "nobody"] = "later"  # pause, ask in place, or deny
    one_turn: bool = False
    place: str = ""  # the host and folder in which this process keeps the markers of its calls
    reset_rules: bool = False  # forget the rules that reviewers added
    salvaged: tuple[Streamed, ...] = ()  # the journalled text of messages that a crash left open
    patience_ms: int | None = None  # the longest that this process waits for a retry, if less than usual
    setup_ms: int = 0  # how much of the deadline had passed before this input


@frozen
class Amend:
    """Record these letters in a session that nobody is running, and go no further."""

    at: int
    letters: tuple[Letter, ...]


@frozen
class HandOver:
    """Stop here, so that another process can go on. The run is not over."""

    at: int


@frozen
class Fork:
    """The journal so far is a copy of the beginning of another."""

    at: int
    parent: str
    started: tuple[str, ...]  # the calls that the parent ever started


@frozen
class Preparation:
    path: str | None = None  # resolved and absolute
    digest: str | None = None  # of the file that a write would replace
    preview: str = ""  # what a reviewer should see, such as a diff
    refusal: ToolResult | None = None  # the call can't run, whatever the rules say


@frozen
class Prepared:
    at: int
    ticket: str
    preparation: Preparation


@frozen
class Progressed:
    """A running tool has news, such as a remote agent's status."""

    at: int
    ticket: str
    text: str


@frozen
class Returned:
    at: int
    ticket: str
    result: ToolResult


@frozen
class Recovered:
    """No result of an earlier process's attempt could be collected."""

    at: int
    ticket: str
    finding: Finding


@frozen
class Verdict:
    action: Literal["pass", "block", "rewrite", "crash"] = "pass"  # a timeout is a crash
    reason: str = ""
    input: Json | None = None  # a rewrite at before_tool
    output: str | None = None  # a rewrite at after_tool


@frozen
class HookAnswered:
    at: int
    ticket: str
    verdict: Verdict


@frozen
class ChoreDone:
    at: int
    ticket: str
    value: str = ""  # what a snapshot is known by
    error: str = ""


@frozen
class Woke:
    at: int
    ticket: str


WorkInput = Streamed | Prepared | Progressed | Returned | Recovered | HookAnswered | ChoreDone | Woke
Input = Begin | Amend | Fork | HandOver | Letter | WorkInput

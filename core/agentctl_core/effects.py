"""What `step` asks of the shell.

An effect with a `ticket` is answered by inputs that carry the same ticket.
"""

from typing import Literal

from attrs import frozen

from agentctl_core.facts import Fact
from agentctl_core.messages import Message
from agentctl_core.settings import Hook, Rules, ToolSpec
from agentctl_core.util.json import Json

ChoreKind = Literal["snapshot_before", "snapshot_after", "stop_background", "save_artifacts", "validate_answer"]


@frozen
class Record:
    """Journal this fact, and then print its event, if it has one."""

    fact: Fact
    seq: int  # of its event, or of the last event before it


@frozen
class Show:
    """Print these ephemeral events: (type, fields) pairs."""

    agent: str
    seq: int
    deltas: tuple[tuple[str, Json], ...]


@frozen
class Sync:
    """Make the journal durable before anything else of this step happens."""

    before_change: bool = False  # a write call starts next, so a store that may forget must refuse


@frozen
class CallModel:
    """Answered by `Streamed` inputs, up to a stop or a failure."""

    ticket: str
    model: str  # PROVIDER/MODEL
    system: str
    messages: tuple[Message, ...]  # the same objects from turn to turn, so their encoding can be kept
    tools: tuple[ToolSpec, ...] = ()
    allow_tools: bool = True  # if not, the tools stay declared and the model is told to call none
    is_summary: bool = False
    stream: bool = True
    idle_timeout: float = 300.0
    cache: bool = False
    max_output_tokens: int | None = None
    temperature: float | None = None
    effort: str | None = None
    output_schema: Json | None = None
    conversation: str = ""  # the same for all requests of one agent in one workspace
    repairs: tuple[str, ...] = ()  # the changes that this model's earlier refusals called for
    turn: int = 0  # how many of the session's turns have their reply, or are waiting for it


@frozen
class Prepare:
    """Look at the world, changing nothing. Answered by `Prepared`."""

    ticket: str
    name: str
    input: Json


@frozen
class Execute:
    """Answered by `Returned`.

    With `recover`, an earlier process was told to start this attempt: find out what became of it and start
    nothing. That may also be answered by `Recovered`.
    """

    ticket: str
    call_id: str
    key: str  # the idempotency key: 32 hex digits, the same for every attempt
    attempt: int
    name: str
    input: Json
    timeout: float
    path: str | None = None  # as prepared and judged; refuse if the input now resolves elsewhere
    digest: str | None = None  # if set, a person approved a change to this content; refuse if it differs now
    hidden: tuple[str, ...] = ()  # path patterns that a search must leave out
    seen: str | None = None  # the digest of that path when this agent last knew its content
    rules: Rules = Rules()  # for a tool that follows redirects to hosts which its input doesn't name
    recover: bool = False
    place: str = ""  # the host and folder in which the attempt's markers are kept


@frozen
class RunHook:
    """Answered by `HookAnswered`."""

    ticket: str
    hook: Hook
    payload: Json


@frozen
class Ask:
    """Put a review to the person at hand. Answered by `Decide`."""

    ticket: str
    review: int  # the seq of its tool_review_requested
    call_id: str
    name: str
    input: Json
    reason: str
    preview: str
    always: str | None  # the rule that "always for this session" would add, if one would help


@frozen
class Chore:
    """What a run needs done beside its calls. Each is safe to repeat. Answered by `ChoreDone`."""

    ticket: str
    kind: ChoreKind
    answer: str = ""  # the one to validate; the error says what is wrong with it


@frozen
class Sleep:
    """Answered by `Woke`."""

    ticket: str
    ms: int


@frozen
class Abort:
    """Stop this work. A tool still answers, with what it has; anything else falls silent."""

    ticket: str


Work = CallModel | Prepare | Execute | RunHook | Ask | Chore | Sleep
Effect = Record | Show | Sync | Abort | Work

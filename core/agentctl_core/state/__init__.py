"""The reducer's state.

All of it is lasting, a fold of `apply` over the facts, except `State.volatile`: what this process has in flight.
Mappings in here are never changed in place.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal

from attrs import frozen

from agentctl_core.facts import Ending, MessageStarted, Phase, ReviewReason, RunFinished
from agentctl_core.inputs import Preparation
from agentctl_core.messages import Message, Prompt, Reply, ToolCall, ToolResult
from agentctl_core.pieces import Metered, StopReason
from agentctl_core.settings import Settings, ToolEffect, ToolSpec
from agentctl_core.util.json import Json

ROOT = ""
EMPTY: Mapping[Any, Any] = MappingProxyType({})


@frozen
class Review:
    seq: int
    reason: ReviewReason


@frozen
class CallState:
    """A detected call of the current turn."""

    request: ToolCall
    key: str
    input: Json  # the request's, or what a hook made of it
    problem: str = ""  # why its arguments are malformed
    stage: Literal["pending", "running", "held", "done"] = "pending"
    preparation: Preparation | None = None
    review: Review | None = None  # open, awaiting a decision
    approved: bool = False
    attempt: int = 0
    effect: ToolEffect = "write"  # as declared when it started
    place: str = ""
    started_at: int = 0
    unstarted: bool = False  # its last intent was never acted on
    lost: bool = False  # an attempt's outcome is unknown
    child: str | None = None  # the sub-agent that carries it out
    result: ToolResult | None = None
    duration_ms: int = 0
    cached: bool = False

    @property
    def id(self) -> str:
        return self.request.id

    @property
    def name(self) -> str:
        return self.request.name


@frozen
class HookGate:
    """How far one subject has come through the hooks of one point."""

    passed: tuple[str, ...] = ()
    blocked: str | None = None


@frozen
class Context:
    """What the model is shown."""

    messages: tuple[Message, ...] = ()
    task: Prompt | None = None  # the message that opened the exchange
    aside: Reply | None = None  # an answer that was cut short; it joins the messages only if the user replies to it
    size: int = 0  # characters
    measured: tuple[int, int] = (0, 0)  # the provider's count of tokens, and the size at that time
    window: int | None = None  # tokens, as the price list gives it
    ceiling: int | None = None  # tokens, as an overflow showed it
    overflowed: bool = False
    overflows: int = 0  # since the last good reply
    compacted: bool = False  # since the last good reply


@frozen
class AgentState:
    id: str = ROOT
    profiles: tuple[str, ...] = ()  # of its ancestors below the root, then its own
    phase: Phase = "idle"
    context: Context = Context()
    queue: tuple[Prompt, ...] = ()
    ending: Ending | None = None
    superseded: bool = False  # a new exchange began while this turn was open
    children: int = 0

    turn: int = 0
    turn_open: bool = False
    turn_metered: Metered | None = None
    attempt: MessageStarted | None = None  # the open message
    stop: StopReason | None = None  # of this turn's committed message
    cut_call: bool = False  # that message was cut inside a call
    closing: bool = False  # this turn got a closing answer, which is set aside and not committed
    calls: tuple[CallState, ...] = ()
    gates: Mapping[str, HookGate] = EMPTY

    fallback: str | None = None  # the model that it has turned to
    failures: int = 0  # in a row
    broken_streams: int = 0  # in a row
    notes: tuple[str, ...] = ()  # given since it last concluded
    last_round: tuple[object, ...] = ()
    repeats: int = 0  # of that round, in a row

    @property
    def has_answer(self) -> bool:
        """Then its turn stays open, over a crash or a cancel too, until the hooks have seen that answer."""
        return self.stop is not None or self.closing

    def call(self, call_id: str) -> CallState | None:
        return next((call for call in self.calls if call.id == call_id), None)


@frozen
class Exchange:
    """From a user's message to the answer. Budgets count here, for the whole tree."""

    prompt: Prompt | None = None
    turns: int = 0
    tokens: int = 0
    cost_usd: float | None = 0.0  # None once a reply had no price
    running_ms: int = 0
    closed_at: int | None = None  # the turns spent when a closing answer was given
    plan_approved: bool = False
    doubted: tuple[tuple[str, Json], ...] = ()  # calls that the model was told have an unknown outcome


@frozen
class Health:
    """How the tools have fared."""

    failures: Mapping[str, tuple[int, int]] = EMPTY  # breaker: failures in a row, time of the last
    starts: Mapping[str, tuple[int, ...]] = EMPTY  # tool: times of its latest starts
    cache: Mapping[bytes, tuple[int, ToolResult]] = EMPTY  # call: expiry, result
    written_at: int = -1  # when a call that may change the world last completed


@frozen
class Ticket:
    """Work in flight."""

    kind: Literal["model", "prepare", "run", "recover", "hook", "ask", "sleep"]
    agent: str
    subject: str = ""  # the call that it is for, if any
    hook: str = ""
    aborted: bool = False


@frozen
class Draft:
    """A reply as it arrives. The two texts are ropes: see `text.grow`."""

    text: tuple[str, ...] = ()
    reasoning: tuple[str, ...] = ()
    opened: Mapping[int, ToolCall] = EMPTY  # not yet detected
    native: tuple[Json, ...] = ()
    metered: Metered | None = None
    asked_at: int = 0
    first_token_ms: int | None = None


@frozen
class Volatile:
    active: bool = False
    seed: str = ""
    reviewer: Literal["later", "present", "nobody"] = "later"
    one_turn: bool = False
    place: str = ""
    resumed: bool = False
    patience_ms: int | None = None
    tickets: Mapping[str, Ticket] = EMPTY
    drafts: Mapping[str, Draft] = EMPTY  # by message id
    cleared: frozenset[str] = frozenset()  # calls that may start; judged afresh by each process
    turned: bool = False  # the root has completed a turn
    halt: Ending | None = None  # why no further request is made

    @property
    def cancelling(self) -> bool:
        return self.halt is not None and self.halt.status == "cancelled"


@frozen
class IdSet:
    """A set in two parts, so that adding to it seldom copies the large one."""

    older: frozenset[str] = frozenset()
    newer: frozenset[str] = frozenset()

    def __contains__(self, id: object) -> bool:
        return id in self.newer or id in self.older

    def including(self, id: str) -> "IdSet":
        newer = self.newer | {id}
        return IdSet(self.older, newer) if len(newer) < 128 else IdSet(self.older | newer)


@frozen
class State:
    settings: Settings = Settings(model="")
    tools: Mapping[str, ToolSpec] = EMPTY
    granted: tuple[str, ...] = ()  # allow rules that reviewers added
    agents: Mapping[str, AgentState] = MappingProxyType({ROOT: AgentState()})
    opening: Prompt | None = None  # the session's first message
    exchange: Exchange = Exchange()
    health: Health = Health()
    artifacts: Mapping[str, Json] = EMPTY
    gates: Mapping[str, HookGate] = EMPTY  # of before_run and after_run

    seq: int = 0
    clock: int = 0  # up to when running time has been counted
    messages: int = 0
    turns: int = 0
    metered: Metered | None = None
    call_ids: IdSet = IdSet()
    letters: tuple[str, ...] = ()  # the latest ones received
    finished: RunFinished | None = None  # None while a run is going on, or was killed

    volatile: Volatile = Volatile()

    @property
    def root(self) -> AgentState:
        return self.agents[ROOT]

    def reviews(self) -> list[tuple[CallState, Review]]:
        """The calls that await a decision, through the whole tree."""
        return [(call, call.review) for agent in self.agents.values() for call in agent.calls if call.review]

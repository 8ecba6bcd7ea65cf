"""One agent of a session, the root or a sub-agent, and its open turn."""

from collections.abc import Collection, Iterable, Mapping
from functools import reduce

from attrs import evolve, frozen

from agentctl_core.facts import CheckCompleted, CheckStarted, Ending, MessageStarted, Phase
from agentctl_core.messages import Prompt
from agentctl_core.pieces import Metered, StopReason
from agentctl_core.state.call import CallState, Done, Held, Running
from agentctl_core.state.context import Context
from agentctl_core.util.mappings import EMPTY, without

ROOT = ""


@frozen
class HookGate:
    """How far one subject has come through the hooks of one point."""

    passed: tuple[str, ...] = ()
    blocked: str | None = None


@frozen
class NotAsked:
    """No request is open: none has been made yet, or the last one failed or was for a summary."""


@frozen
class Streaming:
    message: MessageStarted


@frozen
class Committed:
    """The reply has joined the conversation."""

    stop: StopReason
    cut_call: bool = False  # The output limit struck inside a call.


@frozen
class Closing:
    """The reply is a last word at the turn limit. It is set aside, so that a resume asks afresh."""


@frozen
class Checks:
    """How far an answer has come through the finish gate."""

    running: CheckStarted | None = None
    critic: str | None = None  # The sub-agent that the running check waits for.
    passed: tuple[tuple[str, str], ...] = ()  # Each is a check's kind and subject.
    objection: CheckCompleted | None = None  # The model has yet to hear of this failed check.


@frozen(slots=False)
class Turn:
    reply: NotAsked | Streaming | Committed | Closing = NotAsked()
    calls: Mapping[str, CallState] = EMPTY  # By id, in the order of the reply.
    metered: Metered | None = None
    gates: Mapping[str, HookGate] = EMPTY
    checks: Checks = Checks()
    # Two parts of `calls`, so that a step need not look through a thousand calls to find the few that can move.
    unfinished: Mapping[str, CallState] = EMPTY  # Those that aren't done, in the same order.
    active: frozenset[str] = frozenset()  # The ids of those that are running or held.

    def with_call(self, call: CallState) -> "Turn":
        is_done, is_active = isinstance(call.progress, Done), isinstance(call.progress, Running | Held)
        return evolve(
            self,
            calls={**self.calls, call.id: call},
            unfinished=without(self.unfinished, call.id) if is_done else {**self.unfinished, call.id: call},
            active=self.active | {call.id} if is_active else self.active - {call.id},
        )

    def with_only(self, calls: Iterable[CallState]) -> "Turn":
        return reduce(Turn.with_call, calls, evolve(self, calls=EMPTY, unfinished=EMPTY, active=frozenset()))

    def in_order(self, ids: Iterable[str]) -> list[CallState]:
        return sorted((self.calls[id] for id in ids), key=lambda call: call.request.index)


NO_TURN = Turn()


@frozen
class Repetition:
    """Whether the latest turns made the same calls, with the same results, as those before them."""

    latest: tuple[object, ...] = ()  # Each is the calls and results of one turn, the newest first.
    streaks: tuple[int, ...] = ()  # Item n counts the turns in a row that equalled the one n + 1 before.

    @property
    def count(self) -> int:
        """How often the best cycle has come round."""
        return max((streak // length + 1 for length, streak in enumerate(self.streaks, 1)), default=0)

    def after(self, turn: object, longest_cycle: int) -> "Repetition":
        lengths = range(min(max(longest_cycle, 1), len(self.latest) + 1))
        before = (*self.streaks, *(0 for _ in lengths))
        streaks = tuple(before[n] + 1 if self.latest[n : n + 1] == (turn,) else 0 for n in lengths)
        return Repetition((turn, *self.latest)[: len(lengths)], streaks)


@frozen(slots=False)
class AgentState:
    id: str = ROOT
    profiles: tuple[str, ...] = ()  # Those of its ancestors below the root, then its own.
    is_critic: bool = False
    phase: Phase = "idle"
    context: Context = Context()
    queue: tuple[Prompt, ...] = ()
    ending: Ending | None = None
    superseded: bool = False  # A new exchange began while its turn was open.
    children: int = 0

    turns: int = 0  # With the open one.
    turn: Turn | None = None

    fallback: str | None = None  # The model that it has turned to.
    failures: int = 0  # These three count since its last good reply.
    broken_streams: int = 0
    repairs: int = 0
    notes: tuple[str, ...] = ()  # What it has been told since it last concluded.
    repetition: Repetition = Repetition()
    seen: Mapping[str, str] = EMPTY  # The digest of each file, by path, when its model last knew the content.

    @property
    def message(self) -> MessageStarted | None:
        """The request that is open."""
        return self.turn.reply.message if self.turn and isinstance(self.turn.reply, Streaming) else None

    @property
    def stop(self) -> StopReason | None:
        return self.turn.reply.stop if self.turn and isinstance(self.turn.reply, Committed) else None

    @property
    def has_answer(self) -> bool:
        """Then its turn stays open, over a crash or a cancel too, until the hooks and checks have seen that answer."""
        return self.turn is not None and isinstance(self.turn.reply, Committed | Closing)

    @property
    def calls(self) -> Collection[CallState]:
        return self.turn.calls.values() if self.turn else ()

    def call(self, call_id: str) -> CallState | None:
        return self.turn.calls.get(call_id) if self.turn else None

"""The state of a whole session: its settings, its tree of agents, and what they share."""

from collections.abc import Mapping
from operator import attrgetter
from types import MappingProxyType

from attrs import fields, frozen

from agentctl_core.facts import RunFinished
from agentctl_core.messages import Prompt
from agentctl_core.pieces import Metered
from agentctl_core.settings import Settings, ToolSpec
from agentctl_core.state.agent import ROOT, AgentState, HookGate
from agentctl_core.state.call import CallState, Review
from agentctl_core.state.tool_health import Health
from agentctl_core.state.volatile import Volatile
from agentctl_core.util.json import Json
from agentctl_core.util.mappings import EMPTY


@frozen(slots=False)
class Exchange:
    """From a user's message to the answer. Budgets count here, for the whole tree."""

    prompt: Prompt | None = None
    turns: int = 0
    tokens: int = 0
    cost_usd: float | None = 0.0  # None once a reply had no price
    running_ms: int = 0
    closed_at: int | None = None  # the turns spent when a closing answer was given
    plan_approved: bool = False
    failed_checks: int = 0
    denied: int = 0  # calls
    doubted: tuple[tuple[str, Json], ...] = ()  # calls that may or may not have taken effect


@frozen
class Chores:
    """What is to be done before a run may finish."""

    has_background: bool = False  # a call may have left a process running
    has_open_snapshot: bool = False  # one was taken before a change, and none since
    has_unsaved_artifacts: bool = False
    save_error: str = ""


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


@frozen(slots=False)
class State:
    agents: Mapping[str, AgentState] = MappingProxyType({ROOT: AgentState()})
    seq: int = 0
    volatile: Volatile = Volatile()

    settings: Settings = Settings(model="")
    tools: Mapping[str, ToolSpec] = EMPTY
    granted: tuple[str, ...] = ()  # allow rules that reviewers added
    opening: Prompt | None = None  # the session's first message
    exchange: Exchange = Exchange()
    health: Health = Health()
    written: Mapping[str, tuple[str | None, str | None]] = EMPTY  # by path: its digest before and after the file tools
    repairs: Mapping[str, tuple[str, ...]] = EMPTY  # by model
    chores: Chores = Chores()
    artifacts: Mapping[str, Json] = EMPTY
    gates: Mapping[str, HookGate] = EMPTY  # of before_run and after_run

    clock: int = 0  # up to when running time has been counted
    messages: int = 0
    replies: int = 0  # the turns that a model has answered
    turns: int = 0
    metered: Metered | None = None
    call_ids: IdSet = IdSet()
    letters: tuple[str, ...] = ()  # the latest ones received
    finished: RunFinished | None = None  # None while a run is going on, or was killed

    def advanced(self, agents: Mapping[str, AgentState], seq: int, volatile: Volatile) -> "State":
        """A turn changes these three some forty times, and the other fields seldom."""
        return State(agents, seq, volatile, *_others(self))

    @property
    def root(self) -> AgentState:
        return self.agents[ROOT]

    def reviews(self) -> list[tuple[CallState, Review]]:
        """The calls that await a decision, through the whole tree."""
        return [(call, call.review) for agent in self.agents.values() for call in agent.calls if call.review]

    def waiting(self) -> list[Json]:
        """The same calls, as `run_finished` and the readers of a session list them."""
        return [{"call_id": c.id, "name": c.name, "input": c.input, "reason": r.reason} for c, r in self.reviews()]

    def turns_in_flight(self) -> int:
        return sum(1 for each in self.agents.values() if each.message and each.message.purpose == "turn")

    def is_changing(self) -> bool:
        """Whether the shell is running anything that may change the world."""
        calls = (call for agent in self.agents.values() for call in agent.calls)
        is_writing = any(call.is_executing and call.effect != "read" for call in calls)
        return is_writing or any(ticket.kind in ("hook", "check", "chore") for ticket in self.volatile.tickets.values())

    def waits_only_for_a_person(self) -> bool:
        agents = self.agents.values()
        return any(agent.phase == "awaiting_decision" for agent in agents) and not any(
            agent.message or any(call.is_executing for call in agent.calls) for agent in agents
        )


_others = attrgetter(*(field.name for field in fields(State)[3:]))

"""What recovery would do if a recorded run had been killed at some point.

The recording can't say what the world would have answered from there, so stand-ins do: hooks pass, tools succeed and
the model answers at once. Only what became of the calls in flight is varied, as that is what recovery decides by.
"""

from collections.abc import Callable
from typing import Literal

from attrs import frozen

from agentctl_core import events
from agentctl_core import inputs as i
from agentctl_core.effects import Ask, CallModel, Chore, Execute, Prepare, Record, RunHook, Sleep, Work
from agentctl_core.facts import ToolStarted
from agentctl_core.journal.format import Entry
from agentctl_core.journal.restore import Restorer, events_of
from agentctl_core.messages import ToolResult
from agentctl_core.pieces import Delta, Stopped
from agentctl_core.replay.invariants import Audit, Violation, check_effects, require
from agentctl_core.settings import Settings
from agentctl_core.state import CallState, State
from agentctl_core.step import step
from agentctl_core.util.json import Json

MAX_STEPS = 10_000  # of one recovery, beyond which it counts as endless

_ANSWER = '{"passed": true, "feedback": ""}'  # It is an answer, and also a critic's verdict.

Finding = Literal["collected", "not_started", "unknown"]
FINDINGS: tuple[Finding, ...] = ("collected", "not_started", "unknown")


@frozen
class Outlook:
    finding: Finding | None  # of every call in flight; None if there is none
    events: list[Json]  # up to where a model or a tool has the next word
    next: list[CallModel | Execute]  # empty if the run ends first


class Crash:
    """A recording up to some point. `add` and `outlooks` raise Violation."""

    def __init__(self, session: str, amend: Callable[[Settings], Settings] | None = None) -> None:
        self._session, self._amend = session, amend
        self._restorer, self._audit = Restorer(session), Audit()

    @property
    def state(self) -> State:
        return self._restorer.state

    def add(self, entry: Entry) -> None:
        for event in events_of(self._session, entry):
            self._audit.add(event)
        try:
            self._restorer.add(entry)
        except LookupError as error:
            raise Violation(f"the facts don't fit those before them: {error}") from None

    def in_flight(self) -> list[CallState]:
        """The calls that recovery must look for. An early read just goes with its unfinished reply."""
        agents = [agent for agent in self.state.agents.values() if not agent.message]
        return [call for agent in agents for call in agent.calls if call.is_executing]

    def outlooks(self, *, crashes_again: bool = False) -> list[Outlook]:
        findings = FINDINGS if self.in_flight() else (None,)
        return [self._recover(finding, crashes_again) for finding in findings]

    def _recover(self, finding: Finding | None, crashes_again: bool) -> Outlook:
        writes = {call.id for call in self.in_flight() if call.effect == "write" and finding != "not_started"}
        recovery = _Recovery(self._session, self.state, self._audit.copy(), self._restorer.updated, writes)
        settings = self._amend(self.state.settings) if self._amend else None
        for seed in ("first", "second")[: 1 + crashes_again]:
            recovery.work.clear()
            recovery.tell(i.Begin(recovery.at, seed, settings, salvaged=self._restorer.salvaged()))
        recovery.answer(finding, lambda work: not _is_new(work))
        waiting = [work for work in recovery.waiting() if isinstance(work, CallModel | Execute)]
        outlook = Outlook(finding, list(recovery.events), waiting)
        recovery.answer(finding, lambda work: True)
        require(not recovery.state.volatile.active, "the run waits for work that nobody was asked to do")
        return outlook


def _is_new(work: Work) -> bool:
    return isinstance(work, CallModel) or (isinstance(work, Execute) and not work.recover)


class _Recovery:
    def __init__(self, session: str, state: State, audit: Audit, at: int, writes: set[str]) -> None:
        self.state, self.at = state, at
        self.events: list[Json] = []
        self.work: dict[str, Work] = {}
        self._session, self._audit, self._writes = session, audit, writes

    def tell(self, input: i.Input) -> None:
        self.at = input.at
        self.state, effects = step(self.state, input)
        check_effects(effects)
        for effect in effects:
            if isinstance(effect, Work):
                self.work[effect.ticket] = effect
            elif isinstance(effect, Record):
                if isinstance(fact := effect.fact, ToolStarted):
                    require(fact.call_id not in self._writes, f"the write {fact.call_id} may have run, and runs again")
                if fact.public:
                    self.events.append(events.durable(self._session, self.at, effect))
                    self._audit.add(self.events[-1])

    def waiting(self) -> list[Work]:
        tickets = self.state.volatile.tickets
        return [work for name, work in self.work.items() if name in tickets and tickets[name].kind != "timer"]

    def answer(self, finding: Finding | None, is_due: Callable[[Work], bool]) -> None:
        for _ in range(MAX_STEPS):
            if not (work := next(filter(is_due, self.waiting()), None)):
                return
            self.tell(_stand_in(self.work.pop(work.ticket), finding, self.at))
        raise Violation(f"the run has not ended after {MAX_STEPS:,} steps")


def _stand_in(work: Work, finding: Finding | None, at: int) -> i.Input:
    match work:
        case CallModel():
            return i.Streamed(at, work.ticket, (Delta("text", _ANSWER), Stopped("end_turn")))
        case Execute() if work.recover and (finding == "not_started" or finding == "unknown"):
            return i.Recovered(at, work.ticket, finding)
        case Execute():
            return i.Returned(at, work.ticket, ToolResult("(its result)"))
        case Prepare():
            return i.Prepared(at, work.ticket, i.Preparation())
        case RunHook():
            return i.HookAnswered(at, work.ticket, i.Verdict())
        case Chore():
            return i.ChoreDone(at, work.ticket)
        case Sleep():
            return i.Woke(at + work.ms, work.ticket)
        case Ask():
            raise Violation("a question is put though no reviewer is present")

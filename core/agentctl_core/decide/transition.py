"""One step in the making."""

from typing import Any

from attrs import evolve

from agentctl_core.apply import apply
from agentctl_core.effects import Abort, Effect, Record, Sync, Work
from agentctl_core.facts import Fact
from agentctl_core.state import AgentState, State, Ticket, Volatile


class Transition:
    """Collects the next state and the effects. It lives inside one call of `step`, which so stays pure."""

    def __init__(self, state: State, at: int) -> None:
        self.state = state
        self.at = at
        self._effects: list[Effect] = []
        self._syncs = False

    @property
    def volatile(self) -> Volatile:
        return self.state.volatile

    def fresh(self, agent: AgentState) -> AgentState:
        """The agent as the facts recorded so far have left it."""
        return self.state.agents[agent.id]

    def record(self, fact: Fact) -> None:
        self.state = apply(self.state, fact, self.at)
        self._effects.append(Record(fact, self.state.seq))

    def emit(self, effect: Effect) -> None:
        self._effects.append(effect)

    def sync(self) -> None:
        self._syncs = True

    def set_volatile(self, **changes: Any) -> None:
        self.state = evolve(self.state, volatile=evolve(self.volatile, **changes))

    def reset(self, volatile: Volatile) -> None:
        self.state = evolve(self.state, volatile=volatile)

    def start(self, work: Work, ticket: Ticket) -> None:
        """Ask for work, unless it is in flight already."""
        if work.ticket not in self.volatile.tickets:
            self.set_volatile(tickets={**self.volatile.tickets, work.ticket: ticket})
            self.emit(work)

    def close(self, name: str) -> None:
        """From now on, answers to this ticket are stale."""
        self.set_volatile(tickets={each: ticket for each, ticket in self.volatile.tickets.items() if each != name})

    def abort(self, name: str) -> None:
        if name in self.volatile.tickets:
            self.close(name)
            self.emit(Abort(name))

    def abort_work_on(self, agent: AgentState, call_id: str) -> None:
        for name, ticket in self.volatile.tickets.items():
            if (ticket.agent, ticket.subject) == (agent.id, call_id):
                self.abort(name)

    def effects(self) -> tuple[Effect, ...]:
        return (Sync(), *self._effects) if self._syncs else tuple(self._effects)

"""One step in the making."""

from typing import Any

from attrs import evolve

from agentctl_core.apply import apply
from agentctl_core.effects import Abort, Effect, Record, Sync, Work
from agentctl_core.facts import Fact
from agentctl_core.state import AgentState, State, Ticket, Volatile
from agentctl_core.util.mappings import without


class Transition:
    """Collects the next state and the effects. It lives inside one call of `step`, which so stays pure."""

    def __init__(self, state: State, at: int) -> None:
        self.state = state
        self.at = at
        self._effects: list[Effect] = []
        self._sync: Sync | None = None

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

    def sync(self, *, before_change: bool = False) -> None:
        if before_change or not self._sync:
            self._sync = Sync(before_change)

    def set_volatile(self, **changes: Any) -> None:
        self.reset(evolve(self.volatile, **changes))

    def reset(self, volatile: Volatile) -> None:
        self.state = self.state.advanced(self.state.agents, self.state.seq, volatile)

    def start(self, work: Work, ticket: Ticket) -> None:
        """Ask for work, unless it is in flight already."""
        if work.ticket not in self.volatile.tickets:
            preparing = self.volatile.preparing
            preparing = preparing | {ticket.subject} if ticket.kind == "prepare" else preparing
            self.set_volatile(tickets={**self.volatile.tickets, work.ticket: ticket}, preparing=preparing)
            self.emit(work)

    def close(self, name: str) -> None:
        """From now on, answers to this ticket are stale."""
        ticket, preparing = self.volatile.tickets[name], self.volatile.preparing
        preparing = preparing - {ticket.subject} if ticket.kind == "prepare" else preparing
        self.set_volatile(tickets=without(self.volatile.tickets, name), preparing=preparing)

    def abort(self, name: str) -> None:
        if name in self.volatile.tickets:
            self.close(name)
            self.emit(Abort(name))

    def interrupt(self, name: str) -> None:
        """Tell a tool to stop, once. Its ticket stays open, since it answers with what it has."""
        if (ticket := self.volatile.tickets.get(name)) and not ticket.aborted:
            self.set_volatile(tickets={**self.volatile.tickets, name: evolve(ticket, aborted=True)})
            self.emit(Abort(name))

    def abort_work_on(self, agent: AgentState, call_id: str) -> None:
        for name, ticket in self.volatile.tickets.items():
            if (ticket.agent, ticket.subject) == (agent.id, call_id):
                self.abort(name)

    def effects(self) -> tuple[Effect, ...]:
        return (self._sync, *self._effects) if self._sync else tuple(self._effects)

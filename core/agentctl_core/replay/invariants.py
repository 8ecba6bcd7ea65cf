"""The promises of docs/design.md and docs/events.md, as checks. The simulator and `replay --crash-sweep` share them."""

from collections.abc import Sequence
from copy import copy
from itertools import pairwise

from agentctl_core.effects import CallModel, Effect, Record, Sync
from agentctl_core.facts import CheckStarted, RunFinished, ToolStarted
from agentctl_core.messages import Message, Reply, Results
from agentctl_core.util.json import Json

_OUTSIDE_RUNS = ("run_started", "tool_reviewed", "tool_recovered", "session_forked")


class Violation(Exception):
    """A promise was broken. That is a bug in agentctl, or an edit to a recording."""


def require(condition: object, broken: str) -> None:
    if not condition:
        raise Violation(broken)


def check_effects(effects: Sequence[Effect]) -> None:
    """What must hold of each step by itself."""
    for effect in effects:
        if isinstance(effect, CallModel):
            check_request(effect.messages)
        elif isinstance(effect, Record) and not isinstance(effects[0], Sync):
            if isinstance(fact := effect.fact, ToolStarted):
                require(fact.effect == "read", f"call {fact.call_id} starts before its intent is durable")
            require(not isinstance(fact, CheckStarted) or fact.kind == "critic", "a check starts before it is durable")
            require(not isinstance(fact, RunFinished), "the run ends without a sync")


def check_request(messages: Sequence[Message]) -> None:
    for before, after in pairwise((None, *messages, None)):
        asked = [call.id for call in before.calls] if isinstance(before, Reply) else []
        answered = [call.id for call, _ in after.pairs] if isinstance(after, Results) else []
        if asked != answered:
            raise Violation(f"a request has the calls {asked} and then results for {answered}")


class Audit:
    """Follows a session's durable events, knowing only what a script that reads them could know."""

    def __init__(self) -> None:
        self._seq = 0
        self._is_over = True
        self._messages: dict[str, str] = {}  # open: the agent of each
        self._turns: dict[str, list[str] | None] = {}  # open, by agent: its phases since it made calls
        self._calls: dict[str, str] = {}  # that may still complete: the agent of each
        self._owed: set[str] = set()  # that must
        self._spent: set[str] = set()  # writes that have started, with no decision since
        self._reviews: set[str] = set()

    def copy(self) -> "Audit":
        twin = Audit()
        vars(twin).update({name: copy(value) for name, value in vars(self).items()})
        return twin

    def add(self, event: Json) -> None:
        kind = event["type"]
        require(event["seq"] == self._seq + 1, f"event {event['seq']} follows event {self._seq}")
        require(not self._is_over or kind in _OUTSIDE_RUNS, f"{kind} comes outside a run")
        self._seq += 1
        if check := getattr(self, f"_on_{kind}", None):
            check(event, event["session"])

    def _on_run_started(self, event: Json, agent: str) -> None:
        self._is_over = False

    def _on_run_handed_over(self, event: Json, agent: str) -> None:
        self._is_over = True
        require(not self._messages, f"the run is handed over before the messages {list(self._messages)} end")

    def _on_run_finished(self, event: Json, agent: str) -> None:
        self._is_over, status = True, event["status"]
        require(not self._messages, f"the run ends before the messages {list(self._messages)} do")
        require(status != "paused" or event["pending"], "the run pauses with nothing to decide")
        require(self._reviews == set(event["pending"]), "`pending` differs from the open reviews")
        if status in ("completed", "cancelled", "refused"):
            require(not self._owed, f"the run is {status} before the calls {sorted(self._owed)} complete")

    def _on_turn_started(self, event: Json, agent: str) -> None:
        require(agent not in self._turns, f"turn {event['turn']} starts inside another")
        self._turns[agent] = None

    def _on_turn_completed(self, event: Json, agent: str) -> None:
        require(agent in self._turns, f"turn {event['turn']} completes but is not open")
        owed = sorted(call for call in self._owed if self._calls[call] == agent)
        require(not owed, f"turn {event['turn']} completes before the calls {owed}")
        self._calls = {call: owner for call, owner in self._calls.items() if owner != agent}
        del self._turns[agent]

    def _on_phase_changed(self, event: Json, agent: str) -> None:
        if (phases := self._turns.get(agent)) is not None:
            self._turns[agent] = [*phases, event["phase"]]

    def _on_message_started(self, event: Json, agent: str) -> None:
        require(agent in self._turns, f"message {event['message_id']} starts outside a turn")
        require(agent not in self._messages.values(), f"message {event['message_id']} starts inside another")
        self._messages[event["message_id"]] = agent

    def _on_message_completed(self, event: Json, agent: str) -> None:
        name, calls = event["message_id"], {call["call_id"] for call in event["tool_calls"]}
        require(self._messages.pop(name, None), f"message {name} completes but is not open")
        require(not calls or event["stop_reason"] == "tool_use", f"message {name} lists calls that will not run")
        require(calls <= self._calls.keys(), f"message {name} lists a call that was never announced")
        self._owed |= calls
        if event["stop_reason"] == "tool_use":
            self._turns[agent] = []

    def _on_tool_input_started(self, event: Json, agent: str) -> None:
        require(event["call_id"] not in self._calls, f"two calls are named {event['call_id']}")
        self._calls[event["call_id"]] = agent

    def _on_tool_review_requested(self, event: Json, agent: str) -> None:
        require(event["call_id"] in self._owed, f"call {event['call_id']} is put to review but is not open")
        self._reviews.add(event["call_id"])

    def _on_tool_reviewed(self, event: Json, agent: str) -> None:
        require((call := event["call_id"]) in self._reviews, f"call {call} is reviewed unasked")
        self._reviews.remove(call)
        if event["approved"]:
            self._spent.discard(call)

    def _on_tool_recovered(self, event: Json, agent: str) -> None:
        self._reviews.discard(event["call_id"])

    def _on_tool_executing(self, event: Json, agent: str) -> None:
        require((call := event["call_id"]) in self._calls, f"call {call} starts but is not open")
        require(call not in self._reviews, f"call {call} starts while it awaits a decision")
        require(call not in self._spent, f"the write {call} starts twice without a decision")
        if event["effect"] != "read":
            require("executing" in (self._turns.get(agent) or ()), f"call {call} starts before its reply is whole")
        if event["effect"] == "write":
            self._spent.add(call)
        self._owed.add(call)

    def _on_tool_completed(self, event: Json, agent: str) -> None:
        require(self._calls.pop(call := event["call_id"], None), f"call {call} completes twice, or was never made")
        require(call not in self._reviews, f"call {call} completes while it awaits a decision")
        self._owed.discard(call)
        self._spent.discard(call)

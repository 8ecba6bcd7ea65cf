"""The reducer, driven by hand. Every step is checked against the invariants and stored as a journal line."""

from typing import Any, Literal, Self, TypeVar

from attrs import evolve

from agentctl_core import events, step
from agentctl_core import inputs as i
from agentctl_core.effects import Abort, Ask, CallModel, Chore, Effect, Execute, Record, RunHook, Sleep, Work
from agentctl_core.journal.format import Entry, Header, LineReader, LineWriter
from agentctl_core.journal.restore import Restorer
from agentctl_core.messages import Outcome, Prompt, ToolResult
from agentctl_core.pieces import CallClosed, CallOpened, Delta, Metered, Piece, Stopped, StopReason, Usage
from agentctl_core.policy import CURRENT
from agentctl_core.replay.invariants import Audit, check_effects
from agentctl_core.settings import Rules, Settings, ToolSpec
from agentctl_core.state import State
from agentctl_core.util.json import Json

Kind = TypeVar("Kind", bound=Work)
Reviewer = Literal["later", "present", "nobody"]

ANY = {"type": "object"}
READ, PUT, BASH = ToolSpec("read", "", ANY, "read"), ToolSpec("put", "", ANY, "idempotent"), ToolSpec("bash", "", ANY)
ALLOW_ALL = Rules(allow=("*",))


def call(id: str, name: str, index: int = 0, /, **input: Any) -> tuple[CallOpened, CallClosed]:
    return CallOpened(index, name, id), CallClosed(index, input)


class Scenario:
    """A session whose first run has begun, with the prompt "Go.".

    The keywords are fields of `Settings`. Unless they say otherwise, it has the tools `read`, `put` (idempotent) and
    `bash`, and all are allowed. A method that tells the reducer something returns the scenario, so that calls chain.
    """

    def __init__(
        self, seed: str = "seed", reviewer: Reviewer = "later", one_turn: bool = False, **settings: Any
    ) -> None:
        self.state, self.at = State(), 0
        self.effects: tuple[Effect, ...] = ()  # of the last step
        self.entries: list[Entry] = []
        self.events: list[Json] = []
        self.aborted: list[str] = []
        self._work: dict[str, Work] = {}
        self._audit = Audit()
        first = evolve(Settings("p/m", tools=(READ, PUT, BASH), rules=ALLOW_ALL, policy=CURRENT), **settings)
        self.tell(i.Begin(0, seed, first, Prompt("Go."), reviewer=reviewer, one_turn=one_turn, place="here"))

    def tell(self, input: i.Input) -> Self:
        self.state, self.effects = step(self.state, input)
        check_effects(self.effects)
        records = [each for each in self.effects if isinstance(each, Record)]
        self.entries.append(Entry(input, tuple(each.fact for each in records), self.state.seq))
        for event in (events.durable("s", input.at, each) for each in records if each.fact.public):
            self._audit.add(event)
            self.events.append(event)
        self._work |= {each.ticket: each for each in self.effects if isinstance(each, Work)}
        self.aborted += [each.ticket for each in self.effects if isinstance(each, Abort)]
        return self

    def fixture(self) -> bytes:
        writer = LineWriter("fixture")
        return writer.header(Header("fixture", "s")) + b"".join(map(writer.entry, self.entries))

    def resume(
        self,
        message: str | None = None,
        letters: tuple[i.Letter, ...] = (),
        reviewer: Reviewer = "later",
        **changes: Any,
    ) -> Self:
        """Another process takes over, knowing only the journal. If the run had not ended, it was killed."""
        reader, restorer = LineReader(), Restorer("s")
        for entry in filter(None, map(reader.read, self.fixture().splitlines())):
            restorer.add(entry)
        self.state, self._work = restorer.state, {}
        settings, prompt = evolve(self.state.settings, **changes), Prompt(message) if message else None
        seed, salvaged = f"seed {len(self.entries)}", restorer.salvaged()
        return self.tell(i.Begin(self.at, seed, settings, prompt, letters, reviewer, place="here", salvaged=salvaged))

    # What is going on

    def waiting(self, kind: type[Kind]) -> list[Kind]:
        """The effects of that kind which have not been answered."""
        return [work for ticket in self.state.volatile.tickets if isinstance(work := self._work[ticket], kind)]

    def _first(self, found: list[Kind], wanted: str) -> Kind:
        if not found:
            raise AssertionError(f"the run does not wait for {wanted}, but for {list(self.state.volatile.tickets)}")
        return found[0]

    @property
    def request(self) -> CallModel:
        """The latest open one."""
        return self._first(self.waiting(CallModel)[::-1], "a model")

    @property
    def running(self) -> list[str]:
        return [each.call_id for each in self.waiting(Execute)]

    @property
    def questions(self) -> list[str]:
        return [each.call_id for each in self.waiting(Ask)]

    @property
    def end(self) -> Json:
        """The `run_finished` event."""
        if self.events[-1]["type"] != "run_finished":
            raise AssertionError(f"the run has not ended: it waits for {list(self.state.volatile.tickets)}")
        return self.events[-1]

    def all(self, type: str, field: str) -> list[Any]:
        return [event[field] for event in self.events if event["type"] == type]

    def result(self, call_id: str) -> Json:
        """The call's `tool_completed` event."""
        for event in self.events:
            if event["type"] == "tool_completed" and event["call_id"] == call_id:
                return event
        raise AssertionError(f"the call {call_id!r} has no result")

    # What the world does

    def stream(self, *pieces: Piece) -> Self:
        return self.tell(i.Streamed(self.at, self.request.ticket, pieces))

    def say(
        self, text: str = "Done.", stop: StopReason = "end_turn", tokens: int = 10, cost: float | None = 0.01
    ) -> Self:
        return self.stream(Delta("text", text), Metered(Usage(tokens), cost), Stopped(stop))

    def use(self, *calls: tuple[str, str] | tuple[str, str, Json], tokens: int = 10) -> Self:
        """A reply that makes these calls, each an id, a tool's name and perhaps its input."""
        pieces = [piece for n, each in enumerate(calls) for piece in call(each[0], each[1], n, **dict(*each[2:]))]
        return self.stream(*pieces, Metered(Usage(tokens), 0.01), Stopped("tool_use"))

    def finish(self, call_id: str, output: str = "ok", outcome: Outcome = "ok") -> Self:
        return self.tell(i.Returned(self.at, self._execution(call_id).ticket, ToolResult(output, outcome)))

    def find(self, call_id: str, finding: i.Finding) -> Self:
        """After a kill, no result of this call could be collected."""
        return self.tell(i.Recovered(self.at, self._execution(call_id).ticket, finding))

    def round(self, id: str, name: str = "read", output: str = "ok", outcome: Outcome = "ok", **input: Any) -> Self:
        return self.use((id, name, input)).finish(id, output, outcome)

    def _execution(self, call_id: str) -> Execute:
        return self._first([each for each in self.waiting(Execute) if each.call_id == call_id], f"the call {call_id!r}")

    def hook(self, *verdict: Any, **fields: Any) -> Self:
        ticket = self._first(self.waiting(RunHook), "a hook").ticket
        return self.tell(i.HookAnswered(self.at, ticket, i.Verdict(*verdict, **fields)))

    def chore(self, kind: str, value: str = "", error: str = "") -> Self:
        ticket = self._first([each for each in self.waiting(Chore) if each.kind == kind], kind).ticket
        return self.tell(i.ChoreDone(self.at, ticket, value, error))

    def wake(self) -> Self:
        sleep = self._first(self.waiting(Sleep), "a timer")
        self.at += sleep.ms
        return self.tell(i.Woke(self.at, sleep.ticket))

    def decision(self, call_id: str, approved: bool = True, reason: str = "", **more: Any) -> i.Decide:
        for each, review in self.state.reviews():
            if each.id == call_id:
                return i.Decide(self.at, call_id, review.seq, approved, reason, **more)
        raise AssertionError(f"the call {call_id!r} awaits no decision")

    def decide(self, call_id: str, approved: bool = True, reason: str = "", **more: Any) -> Self:
        letter = self.decision(call_id, approved, reason, **more)
        return self.tell(letter) if self.state.volatile.active else self.resume(letters=(letter,))

    def steer(self, text: str) -> Self:
        return self.tell(i.Steer(self.at, text, text))

    def cancel(self, cause: i.CancelCause = "cancel") -> Self:
        return self.tell(i.Cancel(self.at, cause))

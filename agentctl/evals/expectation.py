"""What a recording asks of a trial, and what it can tell one. No I/O.

A *change* is a call that ran and was no read. A call's *position* is the number of changes before it, and so names the
state of the world in which it got its result.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from attrs import define, evolve, field, frozen

from agentctl_core import facts as f
from agentctl_core.decide.tools.builtin import traits
from agentctl_core.journal.format import Entry, numbered
from agentctl_core.journal.restore import Restorer
from agentctl_core.messages import Prompt, ToolResult
from agentctl_core.pieces import Metered, Usage
from agentctl_core.settings import Settings, ToolSpec
from agentctl_core.state import ROOT, State
from agentctl_core.util.json import Json, dumps
from agentctl_shell.errors import UsageError

Key = tuple[str, bytes]
Results = Sequence[tuple[int, ToolResult]]  # Each comes with its position, in order.

_NOT_YET_RUN = ToolResult("The recording ends before this call has a result.", "error")
_ENDINGS: dict[str, f.Status] = {"end_turn": "completed", "stop_sequence": "completed", "refusal": "refused"}


class NothingToCompare(UsageError):
    """The recorded run reached no end that a trial could be held to."""


def key_of(name: str, input: Json) -> Key:
    return name, dumps(input, sort_keys=True)


def is_compared(settings: Settings, spec: ToolSpec, input: Json) -> bool:
    """Plans, questions, artifacts and the tasks of sub-agents are a model's own words, as its answer is."""
    if traits(spec).kind == "delegate":
        return any(each.name == input.get("agent") and each.url for each in settings.agents)
    return traits(spec).kind is None


@frozen
class Change:
    seq: int
    agent: str
    group: str  # Calls of one group ran side by side.
    name: str
    input: Json
    result: ToolResult

    def precedes(self, later: "Change") -> bool:
        """Sub-agents work side by side too, unless one started the other."""
        shorter, longer = sorted((self.agent, later.agent), key=len)
        return self.group != later.group and (shorter == ROOT or f"{longer}/".startswith(f"{shorter}/"))


@define
class Part:
    """From one message of the user to the next."""

    prompt: Prompt
    settings: Settings | None = None  # None until the model has been asked.
    ending: f.Status | None = None  # None if the next message, or a pause, cut it short.
    changes: list[Change] = field(factory=list)
    last_seq: int = 0


@frozen
class Expectation:
    parts: Sequence[Part]
    results: Mapping[Key, Results]  # of reads, and of calls that were refused
    checks: Results  # of the `until` command
    decisions: Sequence[tuple[Key, f.Reviewed]]  # about plans and questions
    known: frozenset[Key]  # every call that the recorded model made
    metered: Metered


@define
class _Call:
    detected: f.CallDetected
    seq: int
    part: Part
    settings: Settings
    has_started: bool = False
    result: ToolResult | None = None
    review: f.Reviewed | None = None


class _Reader:
    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.calls: dict[str, _Call] = {}
        self.checks: list[tuple[int, ToolResult]] = []  # Each comes with its seq.

    def add(self, seq: int, fact: f.Fact, settings: Settings) -> None:
        if isinstance(fact, f.UserSaid) and fact.agent == ROOT:
            self._hear(fact.prompt)
        if not self.parts:
            return
        part = self.parts[-1]
        match fact:
            case f.MessageCompleted(agent="", purpose="turn") if fact.stop not in ("error", "cancelled"):
                part.settings, part.ending, part.last_seq = settings, _ENDINGS.get(fact.stop), seq
            case f.RunFinished(ending=ending):
                part.ending = ending.status if ending.status in _ENDINGS.values() else None
            case f.CallDetected():
                self.calls[fact.call.id] = _Call(fact, seq, part, settings)
            case f.ToolStarted():
                self.calls[fact.call_id].has_started = True
            case f.Reviewed():
                self.calls[fact.call_id].review = fact
            case f.ToolCompleted() if fact.call_id in self.calls and fact.result.outcome != "discarded":
                self.calls[fact.call_id].result = fact.result
            case f.CheckCompleted(kind="until"):
                self.checks.append((seq, ToolResult(fact.output, "ok" if fact.passed else "error")))

    def _hear(self, prompt: Prompt) -> None:
        """Messages with no reply between them become one."""
        if self.parts and not self.parts[-1].settings:
            earlier = self.parts.pop().prompt
            prompt = Prompt(f"{earlier.text}\n\n{prompt.text}", (*earlier.images, *prompt.images))
        self.parts.append(Part(prompt))


def expectation(name: str, entries: Iterable[Entry]) -> Expectation:
    """Raises NothingToCompare, and UsageError if the facts don't fit together."""
    reader, restorer = _Reader(), Restorer(name)
    for entry in entries:
        try:
            restorer.add(entry)
            for seq, fact in numbered(entry):
                reader.add(seq, fact, restorer.state.settings)
            is_whole = restorer.state.seq == entry.seq
        except LookupError:
            is_whole = False
        if not is_whole:  # Nothing stops a line from being taken out of a fixture.
            raise UsageError(f"{name} lacks a line before event {entry.seq}. Restore it, or record it again.")
    state = restorer.state
    for call in (call for agent in state.agents.values() for call in agent.calls if call.id in reader.calls):
        if not (open_call := reader.calls[call.id]).result:  # The run paused, and this is what it wanted to do.
            open_call.result, open_call.has_started = call.result or _NOT_YET_RUN, not call.result
    found = _sorted_out(reader, state)
    status = state.finished.ending.status if state.finished else "in mid-run"
    waits_to_change = status == "paused" and any(each.result is _NOT_YET_RUN for each in found.parts[-1].changes)
    if not (status in ("completed", "refused") or waits_to_change):
        raise NothingToCompare(
            f"{name} ends {status if not state.finished else f'as {status}'}, so there is nothing to hold a model to. "
            "Record a run that completes, or that pauses for an approval."
        )
    return found


def _sorted_out(reader: _Reader, state: State) -> Expectation:
    results: dict[Key, list[tuple[int, ToolResult]]] = defaultdict(list)
    decisions, known, seqs = [], set(), []
    for call in reader.calls.values():
        made, settings = call.detected.call, call.settings
        input = call.detected.input or made.input or {}
        key, spec = key_of(made.name, input), next((each for each in settings.tools if each.name == made.name), None)
        known |= {key, key_of(made.name, made.input or {})}
        if spec and traits(spec).always_asks and call.review:
            decisions.append((key, call.review))
        if not (spec and call.result and is_compared(settings, spec, input)):
            continue
        result = _settled(call.result)
        if spec.effect != "read" and call.has_started and result.outcome != "invalid":
            group = call.detected.message_id if settings.strategy == "parallel" else made.id
            call.part.changes.append(Change(call.seq, call.detected.agent, group, made.name, input, result))
            seqs.append(call.seq)
        else:
            results[key].append((len(seqs), result))
    checks = [(bisect(seqs, seq), result) for seq, result in reader.checks]
    return Expectation(reader.parts, results, checks, decisions, frozenset(known), state.metered or Metered(Usage()))


def _settled(result: ToolResult) -> ToolResult:
    """The model is told what it was told then. The core must not act on such an outcome a second time."""
    return evolve(result, outcome="error") if result.outcome in ("unknown", "timeout", "cancelled") else result

"""One trial, held against its recording call by call. No I/O."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Hashable
from itertools import takewhile
from operator import itemgetter

from attrs import frozen

from agentctl.evals.expectation import Change, Expectation, Part, Results, key_of
from agentctl_core.decide.tools.reviews import NO_ANSWER
from agentctl_core.effects import Ask
from agentctl_core.messages import ToolResult
from agentctl_core.replay.compare import Divergence
from agentctl_core.util.json import Json
from agentctl_shell.ports import Decision

NOT_RECORDED = ToolResult("This call has no result here. Go on without it, or look in another way.", "error")


@frozen
class Difference:
    summary: str
    divergence: Divergence  # Its `seq` is the recording's.


class Comparison:
    """It answers in place of the tools and of the person. `difference` is the first that it met."""

    def __init__(self, expected: Expectation) -> None:
        self.difference: Difference | None = None
        self._expected, self._part = expected, expected.parts[0]
        self._due: dict[int, Change] = {}  # The changes that this part still lacks, by seq and in order.
        self._position = 0
        self._given: Counter[Hashable] = Counter()
        self._decisions = list(expected.decisions)

    def begin(self, part: Part) -> None:
        self._part, self._due = part, {each.seq: each for each in part.changes}

    @property
    def has_all_changes(self) -> bool:
        return not self._due

    def read(self, name: str, input: Json) -> ToolResult:
        key = key_of(name, input)
        return self._pick(key, results) if (results := self._expected.results.get(key)) else NOT_RECORDED

    def change(self, name: str, input: Json) -> ToolResult:
        key = key_of(name, input)
        match = next((each for each in self._due.values() if key_of(each.name, each.input) == key), None)
        earlier = takewhile(lambda each: each is not match, self._due.values())
        if match and not any(each.precedes(match) for each in earlier):
            self._position += 1
            return self._due.pop(match.seq).result
        if refusals := self._expected.results.get(key):
            return self._pick(key, refusals)
        self._differ(f"It called {name} " + ("too early." if match else "otherwise than recorded."), _call(name, input))
        return NOT_RECORDED

    def refused(self, name: str, input: Json) -> None:
        """A rule stopped this change. That the model tried it is a difference all the same."""
        if key_of(name, input) not in self._expected.known:
            self._differ(f"It called {name} otherwise than recorded, and was refused.", _call(name, input))

    def check(self) -> ToolResult:
        """What `until` said after the same changes. With others, nobody can know."""
        if results := [each for each in self._expected.checks if each[0] == self._position]:
            return self._pick("until", results)
        self._differ("It answered too early.", {"status": "answered"})
        return NOT_RECORDED

    def review(self, ask: Ask) -> Decision:
        """A call is let through, since its recorded result says what the person made of it."""
        key = key_of(ask.name, ask.input)
        alike = [each for each in self._decisions if each[0][0] == ask.name]
        if not alike:
            return Decision(False, NO_ANSWER) if ask.reason == "question" else Decision(True)
        chosen = next((each for each in alike if each[0] == key), alike[0])
        self._decisions.remove(chosen)
        return Decision(chosen[1].approved, chosen[1].reason)

    def end(self, finished: Json) -> None:
        status, cause = finished["status"], finished["limit"] or (finished["error"] or {}).get("message")
        actual = {"status": status, **({"cause": cause} if cause else {}), "text": finished["text"]}
        if status not in ((self._part.ending,) if self._part.ending else ("completed", "yielded")):
            self._differ(f"It ended as {status}.", actual)
        elif self._due:
            self._differ(f"It answered without a recorded call of {next(iter(self._due.values())).name}.", actual)

    def _pick(self, subject: Hashable, results: Results) -> ToolResult:
        """The result from the latest state of the world that has one. Several from there come in their order."""
        passed = bisect_right(results, self._position, key=itemgetter(0))
        position = results[max(passed - 1, 0)][0]
        first, end = (find(results, position, key=itemgetter(0)) for find in (bisect_left, bisect_right))
        self._given[subject, position] += 1
        return results[min(first + self._given[subject, position], end) - 1][1]

    def _differ(self, summary: str, actual: Json) -> None:
        if due := next(iter(self._due.values()), None):
            divergence = Divergence(due.seq, _call(due.name, due.input), actual)
        else:
            divergence = Divergence(self._part.last_seq, {"status": self._part.ending or "interrupted"}, actual)
        self.difference = self.difference or Difference(summary, divergence)


def _call(name: str, input: Json) -> Json:
    return {"name": name, "input": input}

"""What came of a recording's trials, as data and as text. No I/O."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve, field, frozen

from agentctl.evals.comparison import Difference
from agentctl.views.report.divergence import describe
from agentctl.views.text.phrases import counted, dollars
from agentctl_core.pieces import Metered
from agentctl_core.util.json import Json

DIVERGED = 6


@frozen
class Trial:
    difference: Difference | None
    error: Json | None  # of the provider; then the trial counts neither way
    finished: Json = field(repr=False)  # its last `run_finished`
    events: Sequence[Json] = field(repr=False)
    seconds: float

    @property
    def passed(self) -> bool:
        return not (self.difference or self.error)

    @property
    def text(self) -> str:
        return str(self.finished["text"])


@frozen
class Report:
    """What `replay --live` found for one recording."""

    recording: str
    model: str
    trials: Sequence[Trial] = field(repr=False)
    recorded: Metered
    required_pass_rate: float

    @property
    def pass_rate(self) -> float:
        judged = [each.passed for each in self.trials if not each.error]
        return sum(judged) / len(judged) if judged else 0.0

    @property
    def cost_usd(self) -> float | None:
        """Of all trials together. None if one has no price."""
        costs = [each.finished["cost_usd"] for each in self.trials]
        return None if None in costs else float(sum(costs))

    @property
    def recorded_cost_usd(self) -> float | None:
        return self.recorded.cost_usd

    @property
    def difference(self) -> Difference | None:
        return next((each.difference for each in self.trials if each.difference), None)

    @property
    def broken(self) -> Trial | None:
        return next((each for each in self.trials if each.error), None)

    @property
    def exit_code(self) -> int:
        if self.broken:
            return int(self.broken.finished["exit_code"])
        return 0 if self.pass_rate >= self.required_pass_rate else DIVERGED

    def __str__(self) -> str:
        passed, judged = sum(each.passed for each in self.trials), sum(not each.error for each in self.trials)
        tally = f"{passed} of {counted(judged, 'trial')} passed ({self.pass_rate:.0%})"
        lines = [f"{self.recording}: {tally} with {self.model}", self._spending()] if judged else []
        if found := self.difference:
            sides = (_by_lines(found.divergence.expected), _by_lines(found.divergence.actual))
            divergence = evolve(found.divergence, expected=sides[0], actual=sides[1])
            lines += [f"The first difference: {found.summary}", describe(self.recording, divergence)]
        if self.broken and (error := self.broken.error):
            lines.append(f"{self.recording}: {self.model} gave no reply ({error['kind']}). {error['message']}")
        return "\n".join(lines)

    def _spending(self) -> str:
        """A trial that differs is stopped early, so only those that passed can stand beside the recording."""
        line = f"Recorded: {_spent(self.recorded.usage.total, self.recorded_cost_usd)}."
        if passed := [each for each in self.trials if each.passed]:
            cost = evolve(self, trials=passed).cost_usd
            line += f" A passing trial: {_spent(_tokens(passed) // len(passed), cost and cost / len(passed))}."
        if len(self.trials) > 1 or not passed:
            line += f" Spent in all: {_spent(_tokens(self.trials), self.cost_usd)}."
        return line

    def as_json(self) -> Json:
        return {
            **{name: getattr(self, name) for name in ("recording", "model", "exit_code", "pass_rate", "cost_usd")},
            "recorded_cost_usd": self.recorded_cost_usd,
            "trials": [_trial_json(each) for each in self.trials],
        }


def _trial_json(trial: Trial) -> Json:
    difference = None
    if found := trial.difference:
        where = found.divergence
        difference = {"summary": found.summary, "seq": where.seq, "expected": where.expected, "actual": where.actual}
    ending = {name: trial.finished[name] for name in ("text", "usage", "cost_usd")}
    return {"passed": trial.passed, "difference": difference, "error": trial.error, **ending}


def _tokens(trials: Sequence[Trial]) -> int:
    return sum(each.finished["usage"][kind] for each in trials for kind in ("input_tokens", "output_tokens"))


def _spent(tokens: int, cost: float | None) -> str:
    return f"{counted(tokens, 'token')}, {'price unknown' if cost is None else dollars(cost)}"


def _by_lines(value: Any) -> Any:
    """A file's content would be one long line of the diff, whose middle is cut."""
    if isinstance(value, dict):
        return {name: _by_lines(each) for name, each in value.items()}
    return value.split("\n") if isinstance(value, str) and "\n" in value else value

"""What the sessions of a store have used, added up reply by reply."""

from collections import defaultdict
from collections.abc import Callable

from attrs import define, field

from agentctl_core.util.json import Json
from agentctl_shell.errors import UsageError
from agentctl_shell.memory.archive import Archive, Selection, problems
from agentctl_shell.memory.index import Index, Listing

Grouping = Callable[[str, str, Listing], str | None]  # It takes the model, the day and the session.


@define
class _Sum:
    sessions: set[str] = field(factory=set)
    input_tokens: int = 0
    output_tokens: int = 0
    known_cost_usd: float = 0.0
    unpriced_replies: int = 0

    def add(self, session: str, input_tokens: int, output_tokens: int, cost_usd: float, unpriced: int) -> None:
        self.sessions.add(session)
        self.input_tokens += input_tokens
        self.output_tokens += output_tokens
        self.known_cost_usd += cost_usd
        self.unpriced_replies += unpriced

    def row(self, group: str | None) -> Json:
        known = round(self.known_cost_usd, 9)
        return {
            "group": group,
            "sessions": len(self.sessions),
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "cost_usd": None if self.unpriced_replies else known,
            "known_cost_usd": known,
            "unpriced_replies": self.unpriced_replies,
        }


async def add_up(
    archive: Archive, by: str, since: int, labels: tuple[str, ...], notify: Callable[[str], None]
) -> tuple[list[Json], Json]:
    """A row for each group, in the order of their names, and the total. The group of the unlabelled is None."""
    group_of = _grouping(by)

    async def add(index: Index, listed: dict[str, Listing]) -> tuple[list[Json], Json]:
        groups: defaultdict[str | None, _Sum] = defaultdict(_Sum)
        total = _Sum()
        for session, model, day, tokens_in, tokens_out, cost, unpriced in await index.charges(since):
            for each in (groups[group_of(model, day, listed[session])], total) if session in listed else ():
                each.add(session, tokens_in, tokens_out, cost, unpriced)
        for problem in problems(listed):
            notify(problem)
        names = sorted(groups, key=lambda name: (name is None, name))
        return [groups[name].row(name) for name in names], total.row(None)

    return await archive.consult(Selection(labels=labels), add)


def _grouping(by: str) -> Grouping:
    match by.partition(":"):
        case "model", "", _:
            return lambda model, day, session: model
        case "day", "", _:
            return lambda model, day, session: day
        case "label", _, key if key and "=" not in key:
            return lambda model, day, session: session.labels.get(key)
    raise UsageError(f"--by takes model, day or label:KEY, such as label:team, not {by!r}.")

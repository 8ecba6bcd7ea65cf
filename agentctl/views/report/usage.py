"""Usage as a table."""

from collections.abc import Sequence

from agentctl.views.text.cells import cells, padded
from agentctl.views.text.escape import loggable, one_line
from agentctl.views.text.phrases import dollars
from agentctl_core.util.json import Json

MAX_GROUP_CHARS = 256


def table(by: str, groups: Sequence[Json], total: Json) -> str:
    heads = (_name(by.upper()), "SESSIONS", "TOKENS IN", "TOKENS OUT", "COST")
    rows = [heads, *(_row(each["group"] or "(none)", each) for each in groups), _row("Total", total)]
    first, *others = (max(map(cells, column)) for column in zip(*rows, strict=True))
    return "".join("  ".join([padded(name, first), *map(str.rjust, figures, others)]) + "\n" for name, *figures in rows)


def _name(text: str) -> str:
    return loggable(one_line(text, MAX_GROUP_CHARS))


def _row(name: str, sums: Json) -> tuple[str, ...]:
    counts = (f"{sums[key]:,}" for key in ("sessions", "input_tokens", "output_tokens"))
    return _name(name), *counts, _cost(sums)


def _cost(sums: Json) -> str:
    if sums["cost_usd"] is not None:
        return dollars(sums["cost_usd"])
    return f"{dollars(sums['known_cost_usd'])} + unknown" if sums["known_cost_usd"] else "unknown"

"""Sessions as a table. It uses no rich, which would take seconds over ten thousand rows."""

from collections.abc import Sequence
from functools import lru_cache

from agentctl.views.text.cells import cells, clipped, padded
from agentctl.views.text.escape import one_line
from agentctl.views.text.phrases import dollars
from agentctl_core.events import timestamp
from agentctl_core.util.json import Json

MAX_MODEL_CHARS = 40
MAX_PROMPT_CHARS = 80
MIN_PROMPT_CELLS = 16

_HEADS = ("SESSION", "STATUS", "AGE", "MODEL", "TURNS", "COST")
_NUMERIC = ("AGE", "TURNS", "COST")
_DISPENSABLE = ("MODEL", "COST", "TURNS")  # in this order, on a narrow terminal
_UNITS = (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000))
_COLOURS = {"completed": 32, "running": 36, "failed": 31, "damaged": 31, "unavailable": 31, "refused": 31}
_YELLOW = 33


def as_json(summary: Json) -> Json:
    return summary | {name: timestamp(summary[name]) if summary[name] else None for name in ("created", "updated")}


def table(summaries: Sequence[Json], now: int, *, columns: int | None = None, colour: bool = False) -> str:
    """Without `columns`, as for a pipe, nothing is left out."""
    every_column = zip(_HEADS, *(_row(summary, now) for summary in summaries), strict=True)
    shown = {column[0]: _aligned(column) for column in every_column}
    for head in _DISPENSABLE:
        if columns and _width(shown) + MIN_PROMPT_CELLS > columns:
            del shown[head]
    prompts = ["PROMPT", *(one_line(summary["prompt"], MAX_PROMPT_CHARS) for summary in summaries)]
    if columns:
        room = max(columns - _width(shown), 1)
        prompts = [clipped(prompt, room) for prompt in prompts]
    if colour:
        head, *statuses = shown["STATUS"]
        shown["STATUS"] = [head, *(f"\x1b[{_COLOURS.get(each.strip(), _YELLOW)}m{each}\x1b[0m" for each in statuses)]
    header, *rows = ("  ".join(row).rstrip() for row in zip(*shown.values(), prompts, strict=True))
    return "\n".join([f"\x1b[1m{header}\x1b[0m" if colour else header, *rows, ""])


def _row(summary: Json, now: int) -> tuple[str, ...]:
    age = _age(now - summary["updated"]) if summary["updated"] else "-"
    cost = "-" if summary["cost_usd"] is None else dollars(summary["cost_usd"])
    return summary["session"], summary["status"], age, _model(summary["model"]), str(summary["turns"]), cost


@lru_cache
def _model(name: str) -> str:
    return one_line(name, MAX_MODEL_CHARS) or "-"


def _age(ms: int) -> str:
    for unit, size in _UNITS:
        if ms >= size:
            return f"{ms // size}{unit}"
    return f"{max(ms, 0) // 1000}s"


def _aligned(column: Sequence[str]) -> list[str]:
    width = max(map(cells, column))
    return [cell.rjust(width) if column[0] in _NUMERIC else padded(cell, width) for cell in column]


def _width(shown: dict[str, list[str]]) -> int:
    return sum(len(column[0]) + 2 for column in shown.values())

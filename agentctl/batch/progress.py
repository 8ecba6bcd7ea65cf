"""A batch in words: its progress bar, and its summary with the command for each item that needs one."""

from collections import Counter
from collections.abc import Iterable

from agentctl.batch.pool import ItemResult, Tally
from agentctl.views.text import phrases
from agentctl.views.text.next_steps import cause
from agentctl_shell.errors import Hint, Notice, UsageError

BAR_CELLS = 24
MAX_NAMED = 10  # items of one status
_GOES_ON = "The same command goes on with what is left."


def counts(tally: Tally) -> str:
    statuses = ", ".join(f"{count:,} {status}" for status, count in tally.statuses.most_common())
    return "; ".join(filter(None, (statuses, phrases.dollars(tally.cost_usd) if tally.priced else "")))


def bar(tally: Tally, total: int, seconds: float, columns: int) -> str:
    """One line that fits. Stored answers take no time, so they say nothing of the time that is left."""
    done = tally.statuses.total()
    ran = done - tally.stored
    left = f"{phrases.duration(max(round(seconds / ran * (total - done)), 1) * 1000)} left" if ran else ""
    words = "  ".join(filter(None, (f"{done:,}/{total:,}", counts(tally), left.replace(".0s", "s"))))
    cells = min(BAR_CELLS, columns - len(words) - 4)
    filled = cells * done // max(total, 1)
    return (f"[{'#' * filled}{'-' * (cells - filled)}] {words}" if cells > 4 else words)[: columns - 1]


def way_on(ended: ItemResult) -> str:
    """What it takes for the same command to get further with this item. It is empty if nothing will."""
    if ended.exit_code == UsageError.exit_code or ended.status == "refused":
        return ""
    if ended.status == "paused":
        return "After a decision, the same command goes on with what is left."
    if ended.limit and ended.limit != "deadline":  # A deadline starts afresh with each command.
        raised = "--total-cost" if ended.limit == "total_cost" else "limit"
        return f"With a higher {raised}, the same command goes on with what is left."
    return _GOES_ON


def ways_on(ways: Iterable[str]) -> list[str]:
    """The lines for the `way_on` of each unfinished item. If there is none, a signal cut the work short."""
    return sorted((set(ways) or {_GOES_ON}) - {""})


class Summary:
    """It keeps only the first few items that did not complete."""

    def __init__(self) -> None:
        self.exit_code = 0
        self._statuses, self._named = Counter[str](), list[ItemResult]()
        self._ways_on = set[str]()

    def add(self, ended: ItemResult) -> None:
        self.exit_code = self.exit_code or ended.exit_code
        if ended.status != "completed":
            self._ways_on.add(way_on(ended))
        if ended.status not in ("completed", "skipped", "cancelled") and ended.limit != "total_cost":
            self._statuses[ended.status] += 1
            self._named += [ended] * (self._statuses[ended.status] <= MAX_NAMED)

    def lines(self, stop: ItemResult | None = None) -> list[str]:
        lines: list[str] = [_next_step(ended) for ended in self._named]
        for status, count in self._statuses.items():
            lines += [f"{count - MAX_NAMED:,} more {status}."] * (count > MAX_NAMED)
        if stop and stop.limit:
            lines.append("No more items began: --total-cost was reached, or a reply had no price.")
        elif stop and stop.error:
            lines.append(f"No more items began. {phrases.brief(stop.error['message'])}")
        return lines

    def ways_on(self, stop: ItemResult | None) -> list[str]:
        """What stopped the batch holds back every item."""
        return ways_on([way_on(stop)] if stop else self._ways_on)


def _next_step(ended: ItemResult) -> str:
    why = phrases.brief(cause({name: getattr(ended, name) for name in ("status", "text", "error", "limit")}))
    text = f"{ended.session}: {ended.status}. {why}".strip()
    if ended.exit_code == 2:
        return text
    if ended.status == "paused":
        return Notice(text, Hint("To see what waits, and decide", "resume", ended.session))
    return Notice(text, Hint("To see it", "show", ended.session))

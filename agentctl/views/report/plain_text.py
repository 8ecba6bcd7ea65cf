"""`show` as plain text: the transcript, the timeline and the tools' totals."""

from collections.abc import Iterator, Sequence

from agentctl.views.text import phrases
from agentctl.views.text.cells import cells, clipped, fitting, padded
from agentctl.views.text.escape import one_line, printable
from agentctl_core.util.json import Json

BRIEF_LINES = 8  # of reasoning, arguments and output, unless the whole is asked for
MIN_WIDTH = 20
MIN_NAME_WIDTH = 12
# Dropped in this order from a narrow table.
SPARE_COLUMNS = ("seq", "at", "longest", "first token", "cost", "out", "in")


def duration(ms: int | None) -> str:
    return "" if ms is None else phrases.duration(ms)


def dollars(cost: float | None) -> str:
    return "" if cost is None else phrases.dollars(cost)


def spend(figures: Json) -> str:
    usage, cost = figures["usage"], dollars(figures["cost_usd"]) or "no price"
    return f"{usage['input_tokens']:,} tokens in, {usage['output_tokens']:,} out, {cost}"


def wrap(text: str, width: int, indent: str = "") -> Iterator[str]:
    """Safe lines that fit, broken at a space where there is one."""
    room = max(width - cells(indent), MIN_WIDTH)
    for line in printable(text).rstrip().split("\n"):
        line, at = line.expandtabs(4), 0
        while at + len(part := fitting(line[at : at + room], room)) < len(line):
            space = line.rfind(" ", at + 1, at + len(part) + 1)
            yield (indent + (line[at:space] if space > 0 else part)).rstrip()
            at = space + 1 if space > 0 else at + len(part)
        yield (indent + part).rstrip()


def render(
    report: Json, entries: Sequence[Json], *, width: int, full: bool, next_steps: Sequence[str] = ()
) -> Iterator[str]:
    """The next steps come last, where a terminal stops, and are not wrapped, since they hold commands to copy."""
    turns = phrases.counted(len(report["turns"]), "turn")
    yield from wrap(f"Session {report['session']}: {report['status']}", width)
    yield from wrap(f"{report['model']}, started {report['started_at']}", width)
    yield from wrap(f"{turns} in {duration(report['running_ms'])}, {spend(report)}", width)
    if workspace := report.get("workspace"):
        yield from wrap(f"Workspace: {workspace}", width)
    for entry in entries:
        yield ""
        yield from _entry(entry, width, full)
    yield from ("", "Timeline", *_timeline(report["steps"], width))
    if report["tools"]:
        yield from ("", "Tools", *_tools(report["tools"], width))
    if next_steps:
        yield from ("", *map(printable, next_steps))


def _entry(entry: Json, width: int, full: bool) -> Iterator[str]:
    margin = "| " * entry["depth"]
    title = f"Tool {entry['title']}" if entry["role"] == "tool" else entry["title"]
    took = duration(entry.get("duration_ms") or None)
    state = ", ".join(filter(None, (entry["outcome"], took)))
    yield from wrap(f"[{entry['seq']}] {one_line(title, 400)}" + (f" ({state})" if state else ""), width, margin)
    for name, text in entry["parts"]:
        if name == "text":
            yield from wrap(text, width, margin + "  ")
            continue
        yield f"{margin}  {name}:"
        is_whole = full or name in ("error", "decision")
        for count, line in enumerate(wrap(text, width, margin + "    ")):
            if count == BRIEF_LINES and not is_whole:
                yield f"{margin}    … (--full shows all {len(text):,} characters)"
                break
            yield line


def _timeline(steps: Sequence[Json], width: int) -> Iterator[str]:
    rows: list[Sequence[str]] = [("step", "seq", "at", "time", "first token", "in", "out", "cost", "outcome")]
    for step in steps:
        usage = step.get("usage")
        name = "  " * step["depth"] + one_line(f"{step['label']} {step['detail'] * (step['kind'] != 'model')}", 200)
        times = map(duration, (step["start_ms"], step["duration_ms"], step.get("first_token_ms")))
        tokens = (f"{usage[kind]:,}" if usage else "" for kind in ("input_tokens", "output_tokens"))
        rows.append((name, str(step["seq"]), *times, *tokens, dollars(step.get("cost_usd")), step["outcome"]))
    return _table(rows, width)


def _tools(tools: Sequence[Json], width: int) -> Iterator[str]:
    rows: list[Sequence[str]] = [("tool", "calls", "failed", "unknown", "time", "longest")]
    for tool in tools:
        counts = (str(tool[name]) for name in ("calls", "failed", "unknown"))
        rows.append((one_line(tool["name"], 200), *counts, duration(tool["duration_ms"]), duration(tool["longest_ms"])))
    return _table(rows, width)


def _table(rows: Sequence[Sequence[str]], width: int) -> Iterator[str]:
    """Empty columns go. Then the first gives way, and after it the spare ones."""
    kept = [at for at in range(1, len(rows[0])) if any(row[at] for row in rows[1:])]
    sizes = {at: max(len(row[at]) for row in rows) for at in kept}
    longest = max(cells(row[0]) for row in rows)

    def room() -> int:
        return width - sum(size + 2 for size in sizes.values())

    for spare in SPARE_COLUMNS:
        if room() < min(longest, MIN_NAME_WIDTH) and spare in rows[0]:
            sizes.pop(rows[0].index(spare), None)
    first = min(max(room(), MIN_NAME_WIDTH), longest)
    for row in rows:
        figures = (printable(row[at]).rjust(size) for at, size in sizes.items())
        yield "  ".join([padded(clipped(row[0], first), first), *figures]).rstrip()

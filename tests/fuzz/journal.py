"""A line is `Unreadable` and changes nothing, or can be written again, shown as events and restored."""

from contextlib import suppress
from pathlib import Path

from agentctl_core.journal.format import Header, LineReader, LineWriter, Unreadable
from agentctl_core.journal.restore import Restorer, events_of
from agentctl_core.replay.compare import Replayer
from agentctl_core.util.json import dumps
from fuzz.mutations import mutate as mutate

SEEDS = [path.read_bytes() for path in sorted((Path(__file__).parents[2] / "fixtures").rglob("*.jsonl"))]


def check(data):
    reader, entries = LineReader(), []
    for line in data.split(b"\n"):
        before = reader.position, reader.lines
        try:
            entries += filter(None, [reader.read(line)])
        except Unreadable:
            assert (reader.position, reader.lines) == before
            break
    writer, again, replayer = LineWriter("journal"), LineReader(), Replayer("s")
    again.read(writer.header(Header("journal", "s")))
    for entry in entries:
        assert again.read(writer.entry(entry)) == entry
        dumps(events_of("s", entry))
        if not replayer.divergence:
            replayer.add(entry)
    restorer = Restorer("s")
    with suppress(LookupError):  # The facts don't fit those before them.
        for entry in entries:
            restorer.add(entry)

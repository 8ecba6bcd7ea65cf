"""No body makes a decoder raise, the cuts between reads change nothing, and a reply can be stored and sent back."""

import random

from attrs import evolve

from agentctl_core.inputs import Streamed
from agentctl_core.journal.format import Entry, Header, LineReader, LineWriter
from agentctl_core.pieces import CallClosed, CallOpened, Failure, Stopped
from agentctl_core.wire.sse import Framer
from fuzz.mutations import mutate as mutate
from support.streams import TURNS, answered, decode_reads, sent, sse

SEEDS = [sse(*turn).replace(b"\n", ending) for turn in TURNS.values() for ending in (b"\n", b"\r\n")]
SEEDS += [b'\xef\xbb\xbf: hi\r\revent: error\ndata: {"error":\ndata: {"message": "no"}}\n\n', b'[{"candidates": []}]']


def check(body):
    rng = random.Random(body)
    cuts = sorted(rng.choices(range(len(body) + 1), k=rng.choice((1, 4, 30))))
    reads = [body[start:end] for start, end in zip((0, *cuts), (*cuts, None), strict=True)]
    limit = rng.choice((20, 200, 2000))
    assert framed([body], limit) == framed(reads, limit)
    for dialect in TURNS:
        whole = decode_reads(dialect, [body])
        if len(whole.pieces) > 1 or rng.random() < 0.3:
            assert unquoted(whole) == unquoted(decode_reads(dialect, reads))
        assert [call.index for call in whole.of(CallOpened)] == list(range(len(whole.of(CallOpened))))
        assert [call.index for call in whole.of(CallClosed)] == list(range(len(whole.of(CallClosed))))
        entry = Entry(Streamed(0, "ticket", tuple(whole.pieces)), (), 0)
        writer, reader = LineWriter("journal"), LineReader()
        reader.read(writer.header(Header("journal", "s")))
        assert reader.read(writer.entry(entry)) == entry
        if whole.of(Stopped):
            sent(dialect, *answered(whole.reply()))


def unquoted(decoded):
    """A failure may quote the body's opening, of which it has only what had come by then."""
    *pieces, last = decoded.pieces
    return [*pieces, evolve(last, message=last.message.partition("right?): ")[0]) if type(last) is Failure else last]


def framed(reads, limit):
    framer = Framer(limit)
    return [event for read in reads for event in framer.feed(read)] + framer.close(), framer.overflowed

"""What holds for the replies of every dialect."""

import copy
import json
import random
import subprocess
import sys
from itertools import pairwise

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentctl_core.pieces import CallClosed, CallOpened, Delta, Failure
from agentctl_core.util.json import dumps
from agentctl_core.wire import limits
from agentctl_core.wire.decoder import Decoder
from agentctl_core.wire.dialect import DIALECTS
from support.streams import (
    DONE,
    TURNS,
    Decoded,
    answered,
    call_item,
    chunk,
    decode,
    decode_reads,
    fragment,
    parts,
    said_item,
    sent,
    sse,
)

CHAT = "openai-chat"
dialects = pytest.mark.parametrize("dialect", DIALECTS)


@dialects
def test_a_whole_turn(dialect):
    got = decode(dialect, *TURNS[dialect])
    assert (got.reasoning, got.text) == ("Hm.", "Rain 🌧 in Tromsø")
    assert got.calls == [("c1", "ls", {"path": "é"}), ("c2", "ls", {"path": "b"})]
    assert (got.usage.input_tokens, got.usage.output_tokens) == (28, 9)
    assert got.end in ("tool_use", "end_turn")


@dialects
def test_a_reply_cut_at_its_first_call_can_be_sent_back(dialect):
    pieces = decode(dialect, *TURNS[dialect]).pieces
    first = next(at for at, piece in enumerate(pieces) if isinstance(piece, CallClosed))
    cut = Decoded(pieces[: first + 1])
    body = json.dumps(sent(dialect, *answered(cut.reply())))
    assert len(cut.of(CallOpened)) == 1
    assert (body.count('"c1"'), body.count('"c2"')) == (2, 0)
    assert ("Hm." if dialect == CHAT else "c2ln") in body


@dialects
def test_a_body_cut_anywhere_before_its_terminal_marker_is_a_broken_stream(dialect):
    body = sse(*(TURNS[dialect][:-2] if dialect == CHAT else TURNS[dialect])).rstrip()
    for end in range(0, len(body), 3):
        last = decode_reads(dialect, [body[:end]]).pieces[-1]
        assert (last.retryable, last.broke_stream) == (True, True), end


PLAIN = {
    CHAT: {"choices": [{"message": {"content": "Hi", **fragment(None, "c1", "ls", "{}")["choices"][0]["delta"]}}]},
    "anthropic": {
        "content": [{"type": "text", "text": "Hi"}, {"type": "tool_use", "id": "c1", "name": "ls", "input": {}}],
        "stop_reason": "tool_use",
    },
    "openai-responses": {"status": "completed", "error": None, "output": [said_item("Hi"), call_item("{}")]},
    "gemini": [parts({"text": "Hi"}), parts({"functionCall": {"id": "c1", "name": "ls"}}, finish="STOP")],
}


@dialects
def test_a_plain_body(dialect):
    got = decode(dialect, b"\xef\xbb\xbf\n \n" + json.dumps(PLAIN[dialect], indent=1).encode())
    assert (got.text, got.calls) == ("Hi", [("c1", "ls", {})])
    assert not got.of(Failure)


@dialects
@pytest.mark.parametrize("frame", [b"%s", b"data: %s\n\n", b"event: error\ndata: %s\n\n"])
def test_an_error_inside_a_200_is_classified_by_its_own_code(dialect, frame):
    got = decode(dialect, frame % b'{"error": {"code": 429, "message": "slow"}}')
    assert got.pieces == [Failure("rate_limit", "slow", retryable=True)]


@dialects
@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b"data: {oops\n\n", b"data: 7\n\n", b'{"a": ', b"[" * 5000])
def test_garbage_is_a_protocol_failure(dialect, body):
    assert decode_reads(dialect, [body]).end == "protocol"


@dialects
def test_keep_alives_and_unknown_events_change_nothing(dialect):
    idle = [b": wait\n\n", {"type": "ping"}, b"data:\n\n", b"data: keep-alive\n\n", b"event: ping\ndata: {}\n\n"]
    unknown = [{"type": "novelty", "x": 1}, b"event: novelty\ndata: words\n\n"]
    first, *rest = TURNS[dialect]
    assert decode(dialect, *idle, first, *unknown, *rest) == decode(dialect, first, *rest)


def test_events_with_no_blank_line_between_them():
    assert decode(CHAT, sse(*TURNS[CHAT]).replace(b"\n\n", b"\n")) == decode(CHAT, *TURNS[CHAT])


def test_lone_surrogates_and_bad_bytes_become_replacement_characters():
    bad = sse(chunk(content="#")).replace(b"#", b"\xff")
    got = decode(CHAT, chunk(content="a\ud83c"), chunk(content="b\udf27"), bad, chunk(content="\ud83c"), DONE)
    assert got.text == "a\ufffdb\ufffd\ufffd\ufffd"


def test_a_surrogate_pair_split_between_argument_fragments():
    got = decode(CHAT, fragment(0, "c", "ls", '{"a": "\ud83c'), fragment(0, arguments='\udf27"}'), DONE)
    assert (got.deltas("input"), got.calls) == (['{"a": "', '🌧"}'], [("c", "ls", {"a": "🌧"})])


def test_nothing_follows_the_last_piece():
    decoder = Decoder(CHAT)
    assert len(decoder.feed(sse(DONE, chunk(content="late")))) == 1
    assert decoder.feed(sse(chunk(content="later"))) == decoder.close() == []


@pytest.mark.parametrize(
    ("limit", "value", "events"),
    [
        ("MAX_EVENT_BYTES", 200, [chunk(content="x" * 200)]),
        ("MAX_EVENT_BYTES", 200, [b'{"a": "' + b"x" * 200]),
        ("MAX_STREAM_BYTES", 200, [chunk(role="assistant")] * 5),
        ("MAX_REPLY_CHARS", 4, [chunk(content="abc"), fragment(0, "c", "ls", "{}")]),
        ("MAX_CALLS", 2, [fragment(at, f"c{at}", "ls", "{}") for at in range(3)]),
        ("MAX_BLOCKS", 2, [chunk(reasoning_details=[{"type": "reasoning.encrypted"}])] * 3),
    ],
)
def test_a_reply_over_a_limit_fails_for_good(monkeypatch, limit, value, events):
    monkeypatch.setattr(limits, limit, value)
    last = decode(CHAT, *events, DONE).pieces[-1]
    assert (last.kind, last.retryable) == ("protocol", False)
    assert f"limit of {value} " in last.message


def test_only_the_dialect_in_use_is_imported():
    code = "import sys; from agentctl_core.wire.decoder import Decoder; Decoder('gemini'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert [name for name in modules if name.endswith(".reply")] == ["agentctl_core.wire.gemini.reply"]


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


ODD = [None, True, 0, -1, 2**70, 1.5, float("nan"), "", "x", "{}", "\ud800", [], [None], [[1]], ["x"], {}, {"a": 1}]
ODD += [nested(300), "tool_use", "text", "thinking", "message", "reasoning", "function_call", "error"]


def slots(value):
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from slots(value[key])


def mutated(dialect, rng):
    """A good body with values swapped, events lost or repeated, or bytes damaged."""
    is_plain = rng.random() < 0.2
    events = copy.deepcopy([PLAIN[dialect]] if is_plain else TURNS[dialect])
    places = [slot for event in events for slot in slots(event)]
    for holder, key in rng.sample(places, rng.randrange(3)):
        holder[key] = rng.choice(ODD)
    for _ in range(0 if is_plain else rng.randrange(3)):
        moved = events.pop(rng.randrange(len(events)))
        for _ in range(rng.randrange(3)):
            events.insert(rng.randrange(len(events)), moved)
    body = bytearray(json.dumps(events[0]).encode() if is_plain else sse(*events))
    for _ in range(rng.choice((0, 0, 1, 3))):
        at = rng.randrange(len(body))
        body[at : at + rng.randrange(9)] = rng.choice((b"", b"\n", b"\r", b'"', b"\\", b"\xff", b"\n\n{", b"\0"))
    return bytes(body)


def check_order(got):
    opened, closed = 0, 0
    for piece in got.pieces:
        if isinstance(piece, CallOpened):
            assert piece.index == opened and piece.name
            opened += 1
        elif isinstance(piece, CallClosed):
            assert piece.index == closed < opened
            closed += 1
        elif isinstance(piece, Delta):
            assert piece.text and (piece.kind != "input" or closed <= piece.index < opened)


@dialects
def test_mutated_streams_give_results_or_classified_errors(dialect, rounds=600):
    ends = set()
    for seed in range(rounds):
        got = decode_reads(dialect, [mutated(dialect, random.Random(seed))])
        ends.add(got.end)
        check_order(got)
        for piece in got.pieces:
            dumps(attrs.astuple(piece))  # raises on a lone surrogate
        if not got.of(Failure):
            assert sent(dialect, *answered(got.reply()))
    assert {"protocol", "network", "end_turn"} <= ends


@dialects
@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(seed=st.integers(0, 10**6), newline=st.sampled_from([b"\n", b"\r\n", b"\r"]), data=st.data())
def test_where_the_network_cuts_the_bytes_changes_nothing(dialect, seed, newline, data):
    body = (mutated(dialect, random.Random(seed)) if seed % 4 else sse(*TURNS[dialect])).replace(b"\n", newline)
    edges = [0, *sorted(data.draw(st.lists(st.integers(0, len(body)), min_size=1))), len(body)]
    assert decode_reads(dialect, [body[a:b] for a, b in pairwise(edges)]) == decode_reads(dialect, [body])


@pytest.mark.parametrize(("dialect", "spoken"), [(a, b) for a in DIALECTS for b in DIALECTS if a != b])
def test_a_stream_in_another_dialect_is_named_as_such(dialect, spoken):
    last = decode_reads(dialect, [sse(*TURNS[spoken], DONE)]).pieces[-1]
    assert (last.kind, "dialect" in last.message) == ("protocol", True)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_json_that_is_no_reply_is_quoted(dialect):
    last = decode(dialect, b'{"msg": "no such route"}').pieces[-1]
    assert (last.kind, "no such route" in last.message) == ("protocol", True)
    assert decode(dialect, b'{"code": 401, "message": "who?"}').end == "auth"


@pytest.mark.parametrize("padding", [170, 180, 190])
def test_a_quotation_does_not_end_in_half_a_key(padding):
    message = decode("openai-chat", b"<" * padding + b" sk-0123456789abcdefghijklmnopqrstuvwxyz").pieces[-1].message
    assert message.endswith("<…")


@pytest.mark.parametrize(
    ("dialect", "event"),
    [
        (CHAT, {"id": "r1", "model": "m1", "choices": []}),
        ("anthropic", {"type": "message_start", "message": {"id": "r1", "model": "m1"}}),
        ("openai-responses", {"type": "response.created", "response": {"id": "r1", "model": "m1"}}),
        ("gemini", {"responseId": "r1", "modelVersion": "m1", "candidates": []}),
    ],
)
def test_the_replys_own_names_are_kept(dialect, event):
    decoder = Decoder(dialect)
    decoder.feed(sse(event, {"id": "", "model": 5}))
    assert decoder.names == {"id": "r1", "model": "m1"}

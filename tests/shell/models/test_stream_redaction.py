import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentctl_core.pieces import CallClosed, Delta, Stopped
from agentctl_core.wire.decoder import Decoder
from agentctl_shell.models.stream_redaction import ReplyRedactor
from agentctl_shell.redaction import MASK, Redactor
from support.raw_http import KEY, ending, event, say, text_of

OTHER = "AIza/other+key/9876543210"
END = Stopped("end_turn")


def redacted(*pieces, secrets=(KEY, OTHER)):
    redactor = ReplyRedactor(Redactor(secrets), keep_raw=False)
    return [redactor.redact([piece], b"").pieces for piece in pieces]


def through(body, size):
    decoder, redactor = Decoder("openai-chat"), ReplyRedactor(Redactor([KEY, OTHER]), keep_raw=True)
    reads = [redactor.redact(decoder.feed(data), data) for data in cut(body, size)]
    reads.append(redactor.redact(decoder.close(), b""))
    return [piece for read in reads for piece in read.pieces], b"".join(read.raw for read in reads)


def cut(whole, size):
    return [whole[at : at + size] for at in range(0, len(whole), size)]


def test_ordinary_deltas_pass_one_for_one_and_wait_at_most_for_the_next():
    deltas = [Delta("text", text) for text in ("a word", " is", " ri", "sk-", "free", " AI")]
    assert [len(read) for read in redacted(*deltas, END)] == [1, 0, 2, 0, 2, 0, 2]
    assert sum(redacted(*deltas, END), ()) == (*deltas, END)


def test_waiting_reasoning_goes_out_before_the_text():
    deltas = (Delta("reasoning", "yes"), Delta("text", "No."))
    assert redacted(*deltas) == [(), deltas]


def test_a_false_start_is_held_and_then_let_go():
    reads = redacted(Delta("text", "a sk-te"), Delta("text", "a"), Delta("text", " sk-t"), END)
    assert [text_of(read) for read in reads] == ["a ", "sk-tea", " ", "sk-t"]
    assert reads[-1][-1] == END


def test_held_text_goes_out_before_a_call_closes():
    closed = CallClosed(0, {})
    assert redacted(Delta("text", "sk-t"), closed)[-1] == (Delta("text", "sk-t"), closed)


def test_most_of_a_key_is_masked_when_the_stream_ends():
    assert redacted(Delta("text", KEY[:-1]), END)[-1] == (Delta("text", MASK), END)


def test_interleaved_streams_are_kept_apart():
    reads = redacted(*(Delta("input", half, index) for half in cut(KEY, 14) for index in (0, 1)))
    assert reads == [(), (), (Delta("input", MASK, 0),), (Delta("input", MASK, 1),)]


def test_a_secret_that_begins_another():
    reads = redacted(Delta("text", KEY), Delta("text", "-longer!"), END, secrets=[KEY, KEY + "-longer"])
    assert [text_of(read) for read in reads] == ["", f"{MASK}!", ""]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([KEY, OTHER, KEY[:3], KEY[:9], OTHER[:5], " ", "é"])), st.lists(st.integers(1, 30)))
def test_however_text_is_cut_only_the_secrets_go(words, sizes):
    rest, deltas = "".join(words), []
    for size in [*sizes, len(rest)]:
        deltas.append(Delta("text", rest[:size]))
        rest = rest[size:]
    got = "".join(map(text_of, redacted(*deltas, END)))
    want = Redactor([KEY, OTHER]).text("".join(words))
    assert got == want


@pytest.mark.parametrize("read_size", [1, 50, 10_000])
@pytest.mark.parametrize("delta_size", [1, 5, 100])
@pytest.mark.parametrize("field", ["content", "reasoning_content", "arguments"])
def test_neither_pieces_nor_raw_bytes_give_a_key_away(field, delta_size, read_size):
    def carrying(text):
        call = {"index": 0, "id": "c", "function": {"name": "t", "arguments": text}}
        return event({"tool_calls": [call]} if field == "arguments" else {field: text})

    text = json.dumps({"a": KEY, "b": OTHER})
    text = text.replace("/", "\\/") if field == "arguments" else text
    pieces, raw = through(b"".join(map(carrying, cut(text, delta_size))) + ending(), read_size)
    again = text_of(Decoder("openai-chat").feed(raw))
    assert text_of(pieces).count(MASK) == 2
    for found in (repr(pieces), text_of(pieces), raw.decode(), again):
        assert not any(part in found for part in ("sk-t", "0123", "ghij", "other", "3210"))


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_raw_bytes_with_no_secret_are_kept_exactly(size):
    body = say("sk-te") + say("a") + ending()
    assert through(body, size)[1] == body


def test_a_key_outside_any_piece_is_masked_in_the_raw_bytes():
    assert through(f": {KEY}\n\n".encode() + ending(), 3)[1] == f": {MASK}\n\n".encode() + ending()


@pytest.mark.parametrize("read_size", [1, 50, 10_000])
@pytest.mark.parametrize("part_size", [1, 5, 100])
@pytest.mark.parametrize(
    "carrying",
    [
        lambda text: event({"unknown": [{"note": text}]}),
        lambda text: event({"reasoning_details": [{"type": "reasoning.encrypted", "data": text}]}),
        lambda text: b"".join(event({"tool_calls": [{"index": n, "function": {"arguments": text}}]}) for n in (0, 1)),
    ],
    ids=["unknown field", "opaque reasoning", "calls with no name yet"],
)
def test_a_key_in_events_that_yield_no_delta_is_not_in_the_raw_bytes(carrying, part_size, read_size):
    parts = cut(KEY, part_size)
    _, raw = through(b"".join(map(carrying, parts)) + ending(), read_size)
    assert MASK.encode() in raw
    assert not any(carrying(part) in raw for part in parts[3 // part_size :] if part not in KEY[:3])


def test_a_reply_with_a_key_in_such_events_is_not_fit_for_the_cache():
    bodies = [b"".join(event({"unknown": part}) for part in cut(text, 5)) + ending() for text in (KEY, "harmless")]
    assert [ReplyRedactor(Redactor([KEY]), keep_raw=False).is_clean(body) for body in bodies] == [False, True]

"""Nothing that a model says spoils its own history, or passes for its answer."""

import json
import re

import pytest
from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

from agentctl_core.messages import Prompt
from agentctl_core.util.text import map_strings
from agentctl_core.wire.decoder import Decoder
from agentctl_core.wire.dialect import DIALECTS
from support import streams as s
from support.streams import TURNS, answered, decode, sent, sse

dialects = pytest.mark.parametrize("dialect", DIALECTS)


def turn(dialect, *texts, name=None, arguments="{}"):
    """The events of a reply with these texts, and a call if it has a name."""
    if dialect == "openai-chat":
        call = [s.fragment(0, "c1", name, arguments)] if name else []
        return [*(s.chunk(content=text) for text in texts), *call, s.chunk("stop")]
    if dialect == "anthropic":
        return s.message(s.text_block(0, *texts), s.tool_block(1, "c1", name, arguments) if name else [])
    if dialect == "gemini":
        call = [s.parts({"functionCall": {"name": name, "args": json.loads(arguments)}})] if name else []
        return [*(s.parts({"text": text}) for text in texts), *call, s.parts(finish="STOP")]
    deltas = [s.event("output_text.delta", 0, delta=text) for text in texts]
    return [*deltas, s.completed(s.said_item("".join(texts)), *([s.call_item(arguments, name=name)] if name else []))]


def strings(body):
    found = []
    map_strings(body, found.append)
    return found


@dialects
@pytest.mark.parametrize("model", [s.MODEL, "other/model"])
@pytest.mark.parametrize("name", [None, "ls"])
@pytest.mark.parametrize("text", ["", " \n\n"])
def test_blank_text_is_not_sent_back(dialect, text, name, model):
    reply = decode(dialect, *turn(dialect, text, name=name)).reply()
    body = sent(dialect, *answered(reply), Prompt("Well?"), model=model)
    assert not any(each.isspace() for each in strings(body))
    assert ("assistant" in strings(body) or "c1" in strings(body) or "ls" in strings(body)) == bool(name)


@dialects
@pytest.mark.parametrize("model", [s.MODEL, "other/model"])
def test_half_a_character_and_a_made_up_name_are_not_sent_back(dialect, model):
    events = turn(dialect, "a\ud83d", name="9 multi.parallel" + "l" * 99, arguments='{"p": "b\\uD83D"}')
    body = json.dumps(sent(dialect, *answered(decode(dialect, *events).reply()), model=model), ensure_ascii=False)
    assert "b\ufffd" in body and not re.search(r"(?i)[\ud800-\udfff]|\\ud8", body)
    assert set(re.findall(r'"name": "(.*?)"', body)) == {"_9_multi_parallel".ljust(64, "l")}


def test_a_turn_of_claude_does_not_end_in_thinking():
    reply = decode("anthropic", *s.message(s.block(0, {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"})))
    assert "c2ln" not in strings(sent("anthropic", Prompt("A"), reply.reply(), Prompt("B")))


@dialects
def test_an_unsigned_reply_loses_only_its_reasoning(dialect):
    said = strings(sent(dialect, *answered(evolve(decode(dialect, *TURNS[dialect]).reply(), unsigned=True))))
    assert {"Rain 🌧 in Tromsø", "c1", "c2"} <= set(said) and not {"Hm.", "c2ln", "rs_1", "fc_c1"} & set(said)
    assert ("commentary" in said) == (dialect == "openai-responses")


@dialects
@pytest.mark.parametrize(
    ("written", "reasoning", "answer"),
    [
        ("<think>\na < b</thin\n</think>\n\n4711 ", "\na < b</thin\n", "4711 "),
        ("\n<thinking>a</thinking>b<think>c</think>", "a", "b<think>c</think>"),
        ("[THINK]a[/THINK][1]", "a", "[1]"),
        ("<think>cut off</thi", "cut off</thi", ""),
        (" Strip <think>this</think>.", "", " Strip <think>this</think>."),
        (" <thin", "", " <thin"),
    ],
)
@settings(derandomize=True, max_examples=10, deadline=None, database=None)
@given(cuts=st.sets(st.integers(1, 40)))
def test_leading_think_tags_hold_reasoning(dialect, written, reasoning, answer, cuts):
    texts = [written[start:end] for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True)]
    reply = decode(dialect, *turn(dialect, *texts)).reply()
    assert (reply.reasoning, reply.text) == (reasoning, answer)


@dialects
def test_an_event_that_adds_nothing_is_no_progress(dialect):
    empty, more = {
        "anthropic": s.text_block(0, "", "b")[1:3],
        "openai-chat": (s.chunk(role="assistant", content="", tool_calls=[]), s.chunk(content="b")),
        "openai-responses": (s.event("in_progress"), s.event("output_text.delta", 0, delta="b")),
        "gemini": (s.parts({"text": ""}), s.parts({"text": "b"})),
    }[dialect]
    decoder = Decoder(dialect)
    decoder.feed(sse(more))
    before = decoder.progress
    decoder.feed(sse(empty, {"type": "ping"}, {"type": "novelty"}, b": wait\n\n"))
    assert decoder.progress == before
    decoder.feed(sse(more))
    assert decoder.progress > before


@pytest.mark.parametrize(("dialect", "inside"), [("anthropic", [1, 2, 3]), ("openai-responses", [0, 1])])
def test_thinking_is_open_from_its_start_to_its_end(dialect, inside):
    decoder = Decoder(dialect)
    states = [(decoder.feed(sse(event)), decoder.is_thinking)[1] for event in TURNS[dialect]]
    assert [at for at, is_thinking in enumerate(states) if is_thinking] == inside

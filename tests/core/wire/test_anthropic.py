from functools import partial

import pytest
from attrs import evolve

from agentctl_core.messages import Prompt, Reply
from agentctl_core.pieces import Usage
from support import streams
from support.streams import DONE, TURNS, answered, block, message, text_block, tool_block

decode = partial(streams.decode, "anthropic")
sent = partial(streams.sent, "anthropic")


def echoed(*blocks, **options):
    return sent(*answered(decode(*message(*blocks)).reply()), **options)["messages"][1]["content"]


@pytest.mark.parametrize(
    ("stop", "end"),
    [
        ("stop_sequence", "stop_sequence"),
        ("model_context_window_exceeded", "context_overflow"),
        ("pause_turn", "pause_turn"),
        ("refusal", "refusal"),
        ("schema_enforcement_failed", "server"),
        ("server_timeout", "server"),
    ],
)
def test_stops(stop, end):
    assert decode(*message(stop=stop)).end == end


def test_a_gateways_sentinel_ends_only_a_stopped_message():
    assert decode(*message()[:-1], DONE).end == "end_turn"
    assert decode(*message()[:-2], DONE).end == "network"


def test_usage_counts_the_cache_and_keeps_fields_that_a_later_report_lacks():
    assert decode(*message()).usage == Usage(28, 9, 20, 3)


@pytest.mark.parametrize(("fragments", "input"), [([""], {}), ([], {}), (['{"p": "cu'], None)])
def test_unfinished_arguments_are_judged_by_the_stop(fragments, input):
    call = tool_block(0, "a", "ls", *fragments)
    assert decode(*message(call, stop="tool_use")).calls == [("a", "ls", input)]
    assert decode(*message(call, stop="max_tokens")).calls == []
    assert decode(*message(call, text_block(1, "So"), stop="max_tokens")).calls == [("a", "ls", input)]
    assert echoed(call)[0]["input"] == {}


def test_a_call_that_comes_whole_in_a_start_event():
    call = {"type": "tool_use", "id": "a", "name": "ls", "input": {"p": 1}, "caller": {"type": "direct"}}
    start = {"type": "message_start", "message": {"content": [call], "stop_reason": "tool_use"}}
    assert decode(start, {"type": "message_stop"}).calls == [("a", "ls", {"p": 1})]
    assert echoed(block(0, call)) == [call]


def test_a_second_message_is_not_appended_to_the_first():
    assert decode(*message(text_block(0, "A"))[:-2], *message(text_block(0, "A"))).end == "protocol"


def test_signed_blocks_return_unchanged_and_rejected_ones_do_not():
    def thinking(index, text, signature):
        deltas = {"type": "thinking_delta", "thinking": text}, {"type": "signature_delta", "signature": signature}
        return block(index, {"type": "thinking", "thinking": ""}, *deltas)

    redacted = {"type": "redacted_thinking", "data": "x"}
    blocks = (
        thinking(0, "", "s"),
        block(1, redacted),
        thinking(2, "unsigned", ""),
        text_block(3, "\n"),
        text_block(4, "A"),
    )
    kept = [{"type": "thinking", "thinking": "", "signature": "s"}, redacted, {"type": "text", "text": "A"}]
    assert echoed(*blocks) == echoed(*blocks, model="vendor/other") == kept
    assert echoed(*blocks, model="other/model") == "\nA"


def test_citations_and_compactions_are_kept():
    cited = block(1, {"type": "text", "text": "A"}, {"type": "citations_delta", "citation": {"url": "u"}})
    compaction = block(0, {"type": "compaction", "content": None}, {"type": "compaction_delta", "content": "Sum"})
    assert echoed(compaction, cited) == [
        {"type": "compaction", "content": "Sum"},
        {"type": "text", "text": "A", "citations": [{"url": "u"}]},
    ]


def test_a_server_tool_is_never_a_call_and_its_paused_turn_goes_back_as_it_is():
    got = decode(*message(tool_block(0, "s", "search", '{"q"', ": 1}", type="server_tool_use"), stop="pause_turn"))
    assert (got.calls, got.deltas("input")) == ([], [])
    content = [{"type": "server_tool_use", "id": "s", "name": "search", "input": {"q": 1}}]
    assert sent(Prompt("Go."), got.reply())["messages"][1:] == [{"role": "assistant", "content": content}]


def test_going_on_from_a_foreign_pause_leaves_the_signed_prefix_as_it_was():
    paused = Prompt("Go."), Reply("other/model", "Half")
    before = sent(*paused)["messages"]
    after = sent(*paused, *answered(decode(*TURNS["anthropic"]).reply())[1:])["messages"]
    assert [each["role"] for each in before] == ["user", "assistant", "user"]
    assert after[:3] == before


def test_void_calls_are_not_sent_back():
    reply = evolve(decode(*TURNS["anthropic"]).reply(), calls=())
    assert [each["type"] for each in sent(*answered(reply))["messages"][1]["content"]] == ["thinking", "text"]


def test_results_precede_a_prompt_in_one_message():
    last = sent(*answered(decode(*TURNS["anthropic"]).reply()), Prompt("Also."))["messages"][-1]
    assert [each["type"] for each in last["content"]] == ["tool_result", "tool_result", "text"]


def test_options_follow_the_model():
    new = sent(model="a/claude-sonnet-5-6", effort="minimal", temperature=0.0, system="S")
    assert (new["output_config"], new["thinking"]["type"], "temperature" in new) == (
        {"effort": "low"},
        "adaptive",
        False,
    )
    assert new["cache_control"] == new["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert "thinking" not in sent(model="a/claude-opus-4-5-20251101", effort="high")
    assert sent(model="a/qwen", temperature=0.0)["temperature"] == 0
    assert "cache_control" not in str(sent(system="S", quirks=["no_cache_control"]))

from functools import partial

import pytest

from agentctl_core.messages import Image, Prompt, Reply, Results, ToolCall, ToolResult
from agentctl_core.pieces import CallClosed, CallOpened, Usage
from support import streams
from support.streams import DONE, answered, chunk, fragment

decode = partial(streams.decode, "openai-chat")
sent = partial(streams.sent, "openai-chat")
A, B = '{"p": 1}', '{"p": 2}'
ONE = [("a", "ls", {"p": 1})]
TWO = [*ONE, ("b", "ls", {"p": 2})]
UNNAMED = [(None, "ls", {"p": 1}), (None, "ls", {"p": 2})]

CALLS = {
    "object arguments": ([fragment(0, "a", "ls", {"p": 1})], ONE),
    "index from one": ([fragment(1, "a", "ls", ""), fragment(1, arguments=A)], ONE),
    "blank id and name": ([fragment(0, "a", "ls"), fragment(0, "", "", A)], ONE),
    "id and name repeated": ([fragment(0, "a", "ls", A[:3]), fragment(0, "a", "ls", A[3:])], ONE),
    "fresh id for each fragment": ([fragment(0, "a", "ls", A[:3]), fragment(0, "z", None, A[3:])], ONE),
    "fresh id and the name again": ([fragment(0, "a", "ls", A[:3]), fragment(0, "z", "ls", A[3:])], ONE),
    "fresh index for each fragment": ([fragment(0, "a", "ls", A[:3]), fragment(1, "a", None, A[3:])], ONE),
    "name in fragments": ([fragment(0, "a", "l"), fragment(0, None, "s"), fragment(0, arguments=A)], ONE),
    "name after arguments": ([fragment(0, "a", None, A), fragment(0, None, "ls")], ONE),
    "id after name": ([fragment(0, None, "ls"), fragment(0, "a", None, A)], ONE),
    "whole call repeated": ([fragment(0, "a", "ls", A), fragment(0, "a", "ls", A)], ONE),
    "hollow fragment": ([fragment(0, "a", "ls", A), fragment(1, arguments="")], ONE),
    "all index zero": ([fragment(0, "a", "ls", A), fragment(0, "b", "ls"), fragment(0, arguments=B)], TWO),
    "no index": ([fragment(None, "a", "ls"), fragment(arguments=A), fragment(None, "b", "ls", B)], TWO),
    "interleaved": (
        [fragment(0, "a", "ls"), fragment(1, "b", "ls"), fragment(1, arguments=B), fragment(0, arguments=A)],
        TWO,
    ),
    "no ids": ([fragment(0, None, "ls", A), fragment(1, "", "ls", B)], UNNAMED),
    "no ids and one index": ([fragment(0, None, "ls", A), fragment(0, None, "ls", B)], UNNAMED),
    "one id and one index": ([fragment(0, "a", "ls", A), fragment(0, "a", "ls", B)], [*ONE, ("a", "ls", {"p": 2})]),
    "one id and one index, arguments apart": (
        [fragment(0, "a", "ls"), fragment(0, arguments=A), fragment(0, "a", "ls"), fragment(0, arguments=B)],
        [*ONE, ("a", "ls", {"p": 2})],
    ),
    "no ids and one index, arguments apart": (
        [fragment(0, None, "ls"), fragment(0, arguments=A), fragment(0, None, "ls"), fragment(0, arguments=B)],
        UNNAMED,
    ),
    "placeholder first": (
        [fragment(0, "a", "ls", "{}"), fragment(0, arguments=A[:1]), fragment(0, arguments=A[1:])],
        ONE,
    ),
    "placeholder last": ([fragment(0, "a", "ls", A), fragment(0, arguments="{}")], ONE),
    "arguments repeated": (
        [fragment(0, "a", "ls", A[:3]), fragment(0, arguments=A[3:]), fragment(0, arguments=A)],
        ONE,
    ),
    "two objects stay malformed": ([fragment(0, "a", "ls", A), fragment(0, arguments=B)], [("a", "ls", None)]),
    "braces inside a string": (
        [fragment(0, "a", "ls", '{"p": "{}'), fragment(0, arguments="{}"), fragment(0, arguments='"}')],
        [("a", "ls", {"p": "{}{}"})],
    ),
    "legacy function_call": ([chunk(function_call={"name": "ls", "arguments": A})], UNNAMED[:1]),
    "calls after a finish": ([fragment(0, "a", "ls", A), chunk("tool_calls"), fragment(1, "b", "ls", B)], TWO),
}


@pytest.mark.parametrize("quirk", CALLS)
def test_calls_are_assembled(quirk):
    events, calls = CALLS[quirk]
    got = decode(*events, chunk("stop"), DONE)
    assert (got.calls, got.end in ("end_turn", "tool_use")) == (calls, True)


@pytest.mark.parametrize("arguments", ["", " ", None, "null"])
def test_empty_arguments_mean_none_only_after_a_clean_stop(arguments):
    assert decode(fragment(0, "a", "ls", arguments), chunk("tool_calls")).calls == [("a", "ls", {})]
    cut = decode(fragment(0, "a", "ls", arguments), chunk("length"))
    assert (cut.calls, cut.of(CallOpened), cut.end) == ([], [CallOpened(0, "ls", "a")], "max_tokens")


@pytest.mark.parametrize("arguments", ['{"p": ', "[1]", 5, '{"p": NaN}', A + A, '{"a":' * 65 + "1" + "}" * 65])
def test_a_malformed_call_spares_its_sibling_and_the_history(arguments):
    got = decode(fragment(0, "a", "ls", arguments), fragment(1, "b", "ls", B), chunk("tool_calls"))
    assert got.calls == [("a", "ls", None), TWO[1]]
    calls = sent(*answered(got.reply()))["messages"][1]["tool_calls"]
    assert [call["function"]["arguments"] for call in calls] == ["{}", B]


def test_arguments_for_a_detected_call_fail_the_reply():
    assert decode(fragment(0, "a", "ls", A), fragment(1, "b", "ls"), fragment(0, arguments="x")).end == "protocol"


@pytest.mark.parametrize(
    ("events", "end"),
    [
        ([chunk("stop")], "end_turn"),
        ([DONE], "end_turn"),
        ([chunk("eos")], "end_turn"),
        ([chunk("")], "network"),
        ([chunk("length"), chunk("stop")], "max_tokens"),
        ([chunk("content_filter")], "refusal"),
        ([chunk(refusal="No."), chunk("stop")], "refusal"),
        ([chunk("error"), DONE], "server"),
        ([{"choices": [{"finish_reason": "stop", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}]}], "server"),
        ([{"choices": [{"error": {"code": 429}}], "usage": {"prompt_tokens": 1}}, DONE], "rate_limit"),
        ([chunk("stop") | {"x_groq": {"error": "over capacity"}}, DONE], "server"),
        ([chunk("length"), {"error": {"code": 400, "message": "no"}}, DONE], "invalid_request"),
        ([{"object": "error", "message": "maximum context length is 8", "code": 400}, DONE], "context_overflow"),
        ([chunk(content=5), DONE], "protocol"),
    ],
)
def test_endings(events, end):
    assert decode(chunk(content="Hi"), *events).end == end


def test_chunks_with_no_choices_or_no_delta():
    got = decode({"choices": []}, chunk(content="Hi"), chunk("stop"), {"choices": [{"content_filter_results": {}}]})
    assert (got.text, got.end) == ("Hi", "end_turn")


COUNTS = {"prompt_tokens": 10, "completion_tokens": 5}


@pytest.mark.parametrize(
    ("report", "usage"),
    [
        ({"x_groq": {"usage": COUNTS}}, Usage(10, 5)),
        (
            {"usage": COUNTS | {"prompt_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 2}}},
            Usage(10, 5, 4, 2),
        ),
        ({"usage": COUNTS | {"prompt_cache_hit_tokens": 4}}, Usage(10, 5, 4)),
        (
            {"usage": COUNTS | {"total_tokens": 22, "completion_tokens_details": {"reasoning_tokens": 7}}},
            Usage(10, 12, reasoning_tokens=7),
        ),
    ],
)
def test_the_last_usage_wins(report, usage):
    assert decode(chunk("stop") | {"usage": {"prompt_tokens": 1}}, report).usage == usage


def echoed(*events, **options):
    got = decode(*events, fragment(0, "a", "ls", A), chunk("tool_calls"))
    return got.reasoning, sent(*answered(got.reply()), **options)["messages"][1]


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_reasoning_returns_in_its_own_field_to_its_own_model(field):
    events = chunk(**{field: "H"}), chunk(**{field: "m"})
    reasoning, message = echoed(*events)
    assert (reasoning, message[field], message["content"]) == ("Hm", "Hm", "")
    assert field not in echoed(*events, quirks=["no_reasoning_echo"])[1]
    assert field not in echoed(*events, model="vendor/other")[1]


def test_a_server_that_needs_reasoning_gets_it_even_for_a_foreign_turn():
    assert echoed(model="other/model", quirks=["echo_reasoning"])[1]["reasoning_content"] == ""


def test_reasoning_details_are_joined_up_to_each_signature_and_counted_once():
    def detail(text, signature=""):
        return {"type": "reasoning.text", "index": 0, "text": text, "signature": signature}

    secret = {"type": "reasoning.encrypted", "index": 0, "data": "x"}
    reasoning, message = echoed(
        chunk(reasoning="H", reasoning_details=[detail("H")]),
        chunk(reasoning_details=[detail("m"), detail("", "s1"), detail("!", "s2"), secret, secret]),
    )
    assert (reasoning, "reasoning" in message) == ("Hm!", False)
    assert message["reasoning_details"] == [detail("Hm", "s1"), detail("!", "s2"), secret, secret]


def test_content_as_a_list_of_parts():
    def thought(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    hi = {"type": "text", "text": "Hi"}
    reasoning, message = echoed(chunk(content=[thought("H")]), chunk(content=[thought("m"), hi]))
    assert (reasoning, message["content"]) == ("Hm", [thought("Hm"), hi])


def test_a_signature_on_a_call_returns_on_it_and_a_repeated_id_does_not():
    extra = {"google": {"thought_signature": "s"}}
    got = decode(fragment(0, "a", "ls", A, extra_content=extra), fragment(1, "a", "ls", B), DONE)
    _, message, *results = sent(*answered(got.reply()))["messages"]
    assert [call.get("extra_content") for call in message["tool_calls"]] == [extra, None]
    assert [call["id"] for call in message["tool_calls"]] == [r["tool_call_id"] for r in results] == ["a", "minted_1"]


def test_a_strict_server_gets_short_ids_and_no_user_message_after_a_result():
    call = ToolCall("toolu_0123456789", "read", {})
    results = Results(((call, ToolResult("a picture", images=(Image("image/png", "AA=="),))),))
    conversation = Prompt("Go."), Reply("other/model", calls=(call,)), results, Prompt("And?")
    messages = sent(*conversation, quirks=["short_ids", "assistant_after_tool"])["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "assistant", "user"]
    short = messages[2]["tool_call_id"]
    assert (short.isalnum(), len(short), messages[1]["tool_calls"][0]["id"]) == (True, 9, short)
    assert [part["type"] for part in messages[4]["content"]] == ["text", "image_url", "text"]


def test_an_empty_reply_is_left_out_and_the_prompts_around_it_are_joined():
    assert sent(Prompt("A"), Reply(streams.MODEL), Prompt("B"))["messages"] == [{"role": "user", "content": "A\n\nB"}]


def test_quirks_of_the_body():
    options = {"max_output_tokens": 5, "conversation": "s1"}
    usual, odd = sent(**options), sent(quirks=["max_tokens", "no_stream_options", "cache_key"], **options)
    assert usual.keys() - odd.keys() == {"max_completion_tokens", "stream_options"}
    assert (odd["max_tokens"], odd["prompt_cache_key"]) == (5, "s1")


@pytest.mark.parametrize(
    ("report", "kind", "words"),
    [
        (b'error: {"code": 400, "message": "exceeds the available context size"}\n\n', "context_overflow", "context"),
        ({"error": "Invalid API key"}, "auth", "Invalid API key"),
        ({"error": {"message": "Rate limit exceeded"}}, "rate_limit", "Rate limit"),
        ({"detail": "worker died"}, "server", "worker died"),
        ({"base_resp": {"status_code": 1008, "status_msg": "insufficient balance"}}, "quota", "balance"),
    ],
)
def test_done_after_an_odd_error_is_no_success(report, kind, words):
    got = decode(chunk(content="Mild"), report, DONE)
    assert (got.text, got.end, words in got.pieces[-1].message) == ("Mild", kind, True)


def test_what_only_resembles_an_error_is_ignored():
    assert (
        decode(chunk(content="Hi"), {"type": "note", "detail": "x"}, {"base_resp": {"status_code": 0}}, DONE).end
        == "end_turn"
    )


@pytest.mark.parametrize("depth", [300, 990, 1015, 2000])
def test_arguments_of_any_depth_end_the_reply_and_give_no_input(depth):
    event = streams.sse(fragment(0, "a", "ls", "DEEP"), DONE)
    body = event.replace(b'"DEEP"', b'{"a":' * depth + b"1" + b"}" * depth)
    decoded = streams.decode_reads("openai-chat", [body])
    assert not any(closed.input for closed in decoded.of(CallClosed))

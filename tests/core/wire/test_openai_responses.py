from functools import partial

import pytest

from agentctl_core.pieces import Usage
from support import streams
from support.streams import TURNS, answered, call_item, completed, event, said_item, thought_item

decode = partial(streams.decode, "openai-responses")
sent = partial(streams.sent, "openai-responses")
A = '{"p": 1}'


def added(index, item):
    return event("output_item.added", index, item=item)


def done(index, item):
    return event("output_item.done", index, item=item)


def echoed(*events, **options):
    items = sent(*answered(decode(*events).reply()), **options)["input"]
    return [item for item in items if item.get("role") != "user" and item["type"] != "function_call_output"]


HOLLOW = [added(0, said_item("")), done(0, said_item("")), added(1, call_item("")), done(1, call_item(""))]
WHOLE = said_item("Hi"), call_item(A)
SOURCES = {
    "only deltas": [
        *(HOLLOW[0], event("output_text.delta", 0, delta="Hi"), HOLLOW[1]),
        *(HOLLOW[2], event("function_call_arguments.delta", 1, delta=A), HOLLOW[3], completed()),
    ],
    "only the parts' done": [
        *(HOLLOW[0], event("output_text.done", 0, text="Hi"), HOLLOW[1]),
        *(HOLLOW[2], event("function_call_arguments.done", 1, arguments=A), HOLLOW[3], completed()),
    ],
    "only the items' done": [done(0, WHOLE[0]), done(1, WHOLE[1]), completed()],
    "only the terminal event": [completed(*WHOLE)],
    "hollow until the terminal event": [*HOLLOW, completed(*WHOLE)],
    "no done at all": [HOLLOW[0], event("output_text.delta", 0, delta="Hi"), added(1, WHOLE[1]), completed()],
    "one item only in the terminal event": [done(0, WHOLE[0]), completed(*WHOLE)],
    "ids that rotate": [
        *(added(0, said_item("", "a")), event("output_text.delta", 0, item_id="b", delta="Hi")),
        *(done(0, said_item("Hi", "c")), done(1, WHOLE[1]), completed(said_item("Hi", "d"), call_item(A, id="e"))),
    ],
    "no indexes, and every done at the end": [
        *(added(None, said_item("")), event("output_text.delta", item_id="msg_1", delta="Hi")),
        *(added(None, call_item("")), event("function_call_arguments.delta", item_id="fc_c1", delta=A)),
        *(done(None, WHOLE[0]), done(None, WHOLE[1]), completed(*WHOLE)),
    ],
    "deltas that differ from the final copy": [
        *(done(0, WHOLE[0]), HOLLOW[2], event("function_call_arguments.delta", 1, delta='{"x')),
        *(done(1, WHOLE[1]), completed()),
    ],
}


@pytest.mark.parametrize("source", SOURCES)
def test_everything_counts_once_wherever_it_comes(source):
    got = decode(*SOURCES[source])
    assert (got.text, got.calls, got.end) == ("Hi", [("c1", "ls", {"p": 1})], "end_turn")
    message, call = echoed(*SOURCES[source])
    assert (message["content"], call["arguments"]) == (WHOLE[0]["content"], A)


@pytest.mark.parametrize(
    ("last", "end"),
    [
        (completed(kind="incomplete", incomplete_details={"reason": "max_output_tokens"}), "max_tokens"),
        (completed(status="incomplete", incomplete_details={"reason": "content_filter"}), "refusal"),
        (completed(kind="failed", error={"code": "server_error", "message": "oops"}), "server"),
        (completed(kind="failed"), "server"),
        ({"type": "error", "code": "context_length_exceeded", "message": "long"}, "context_overflow"),
        (streams.DONE, "network"),
    ],
)
@pytest.mark.parametrize("arguments", ["", '{"p": '])
def test_an_unclean_end_closes_no_unfinished_call(last, end, arguments):
    got = decode(done(0, call_item(arguments)), last)
    assert (got.end, got.calls) == (end, [])


def test_malformed_arguments_do_not_return():
    assert echoed(completed(call_item('{"p": '))) == [call_item("{}")]


def test_a_refusal():
    got = decode(completed(said_item("", content=[{"type": "refusal", "refusal": "No."}])))
    assert (got.text, got.end) == ("No.", "refusal")


def test_usage():
    details = {"input_tokens_details": {"cached_tokens": 4}, "output_tokens_details": {"reasoning_tokens": 3}}
    assert decode(completed(usage={"input_tokens": 9, "output_tokens": 5, **details})).usage == Usage(9, 5, 4, 0, 3)


def test_items_return_as_they_were_when_done():
    finals = [each["item"] for each in TURNS["openai-responses"] if each["type"] == "response.output_item.done"]
    assert echoed(*TURNS["openai-responses"]) == finals


def test_server_side_items_are_kept_and_are_no_calls():
    items = [{"type": "mcp_call", "id": "m", "name": "ls", "arguments": A}, said_item("Hi")]
    assert (decode(completed(*items)).calls, echoed(completed(*items))) == ([], items)


def test_reasoning_that_is_encrypted_only_in_the_terminal_event():
    whole = [thought_item(encrypted_content="x"), call_item(A)]
    assert echoed(done(0, thought_item()), done(1, whole[1]), completed(*whole)) == whole


def test_reasoning_that_cannot_return_takes_the_ids_of_its_items_with_it():
    assert echoed(completed(thought_item(), said_item("Hi", phase="commentary"), call_item(A))) == [
        {"type": "message", "role": "assistant", "content": "Hi", "phase": "commentary"},
        {"type": "function_call", "call_id": "c1", "name": "ls", "arguments": A},
    ]


def test_reasoning_that_nothing_followed_does_not_return():
    assert echoed(completed(thought_item(encrypted_content="x"))) == []


def test_quirks():
    assert ["id" in item for item in echoed(*TURNS["openai-responses"], quirks=["no_item_ids"])] == [False] * 4
    assert sent(conversation="s1")["prompt_cache_key"] == "s1"
    assert "prompt_cache_key" not in sent(conversation="s1", quirks=["no_cache_key"])

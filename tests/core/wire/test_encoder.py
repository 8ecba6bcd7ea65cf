"""What holds for the requests of every dialect."""

import json
import re
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentctl_core.messages import Prompt, Reply, Results, ToolCall, ToolResult
from agentctl_core.settings import ToolSpec
from agentctl_core.wire.dialect import DIALECTS, load
from agentctl_core.wire.encoder import Encoder, models_request, parse_models
from agentctl_core.wire.endpoint import Endpoint
from support.streams import TURNS, answered, decode, request, sent

dialects = pytest.mark.parametrize("dialect", DIALECTS)
TOOLS = (ToolSpec("ls", "List.", {"type": "object"}),)
REPLIES = {dialect: decode(dialect, *events).reply() for dialect, events in TURNS.items()}


@dialects
@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(data=st.data())
def test_what_an_encoder_remembers_never_shows(dialect, data):
    endpoint = Endpoint(dialect, "http://h", quirks=frozenset(["assistant_after_tool"]))
    pool = [*answered(REPLIES[dialect]), Prompt("B"), Reply("vendor/model"), Reply("other/model", "C")]
    encoder, messages = Encoder(endpoint), []
    for _ in range(6):
        messages = messages[: data.draw(st.integers(0, 12))] + data.draw(st.lists(st.sampled_from(pool), max_size=4))
        options = data.draw(st.sampled_from([{}, {}, {"tools": TOOLS}, {"system": "S"}, {"model": "other/model"}]))
        got = encoder.encode(request(*messages, **options))
        assert got == Encoder(endpoint).encode(request(*messages, **options))
        assert json.loads(got.body)


@dialects
def test_a_message_is_encoded_once_and_let_go_when_it_leaves(dialect):
    encoder, call = Encoder(Endpoint(dialect, "http://h")), ToolCall("a", "ls", {"p": "first"})
    messages = answered(Reply("other/model", calls=(call,)))
    before = encoder.encode(request(*messages)).body
    call.input["p"] = "second"
    after = encoder.encode(request(*messages, Reply("other/model", "Done."), Prompt("More."))).body
    assert after.startswith(before.removesuffix(b"]}"))
    reply = weakref.ref(messages[1])
    del messages
    encoder.encode(request(Prompt("Summary.")))
    assert reply() is None


@dialects
@pytest.mark.parametrize("source", DIALECTS)
def test_a_foreign_turn_carries_its_words_and_calls_but_not_its_reasoning(dialect, source):
    body = json.dumps(sent(dialect, *answered(REPLIES[source]), model="other/model"), ensure_ascii=False)
    assert (body.count("Rain 🌧 in Tromsø"), body.count('"c1"'), body.count('"c2"')) == (1, 2, 2)
    assert "Hm." not in body and "c2ln" not in body


@pytest.mark.parametrize("dialect", ["openai-chat", "openai-responses", "anthropic"])
def test_an_id_that_the_provider_would_reject_is_mapped_alike_in_call_and_result(dialect):
    call = ToolCall("x|" * 100, "ls", None)
    body = json.dumps(sent(dialect, Reply("other/model", calls=(call,)), Results(((call, ToolResult("")),))))
    in_call, in_result = re.findall(r'"(?:id|call_id|tool_call_id|tool_use_id)": "(.*?)"', body)
    assert in_call == in_result and re.fullmatch(r"[A-Za-z0-9]{9,40}", in_call)


@dialects
def test_nothing_optional_is_sent_unasked(dialect):
    needed = {"model", "messages", "input", "contents", "stream", "store", "max_tokens", "cache_control"}
    assert sent(dialect, Prompt("Hi"), stream=False, allow_tools=False).keys() <= needed


def test_an_endpoints_own_headers_query_and_body():
    endpoint = Endpoint(
        "openai-responses",
        "http://h/x/?a=1",
        "key",
        headers={"Accept": "", "X-Team": "t"},
        query={"api-version": "v 1"},
        extra_body={"reasoning": {"summary": "auto"}, "store": None, "tools": [{"type": "web_search"}]},
        key_header="API-Key",
    )
    got = Encoder(endpoint).encode(request(model="vendor/org/model", effort="low", tools=TOOLS))
    body = json.loads(got.body)
    assert got.url == "http://h/x/responses?a=1&api-version=v+1"
    assert got.headers == {"content-type": "application/json", "api-key": "key", "x-team": "t"}
    assert (body["model"], body["reasoning"], "store" in body) == (
        "org/model",
        {"effort": "low", "summary": "auto"},
        False,
    )
    assert [tool["type"] for tool in body["tools"]] == ["function", "web_search"]


@pytest.mark.parametrize(
    ("dialect", "page", "cursor", "url"),
    [
        ("openai-chat", {"data": [{"id": "m"}]}, None, "/v1/models"),
        ("openai-chat", [{"id": "m"}], None, "/v1/models"),
        ("anthropic", {"data": [{"id": "m"}], "has_more": True, "last_id": "m"}, "m", "/v1/models?after_id=m"),
        ("anthropic", {"data": [{"id": "m"}], "has_more": False, "last_id": "m"}, None, "/v1/models"),
        ("gemini", {"models": [{"name": "models/m"}], "nextPageToken": "t="}, "t=", "/v1/models?pageToken=t%3D"),
    ],
)
def test_model_lists(dialect, page, cursor, url):
    assert parse_models(dialect, json.dumps(page).encode()) == (["m"], cursor)
    request = models_request(Endpoint(dialect, "http://h/v1"), cursor)
    assert (request.method, request.url) == ("GET", f"http://h{url}")


@dialects
@pytest.mark.parametrize("body", [b"<html>", b"7", b'{"data": 1, "models": 1}', b'{"error": "no"}'])
def test_what_is_no_model_list(dialect, body):
    with pytest.raises(ValueError, match="not a list of models"):
        parse_models(dialect, body)


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


@pytest.mark.parametrize(
    ("schema", "openai", "anthropic", "gemini"),
    [
        (closed(a={"type": "string"}) | {"$schema": "x"}, True, True, True),
        (closed(a={"type": "string"}) | {"required": []}, False, True, True),
        (closed(a={"type": "array", "items": {"type": "object"}}), False, False, True),
        (closed(a={"type": "integer", "minimum": 1}), True, False, True),
        (closed(a={"type": "string", "not": {"const": "x"}}), False, False, False),
        (closed(a=True), False, False, True),
        (closed(a={"$ref": "#/$defs/b"}) | {"$defs": {"b": closed()}}, True, True, True),
        (closed(a={"$ref": "#/$defs/b"}) | {"$defs": {"b": closed(c={"$ref": "#/$defs/b"})}}, True, False, False),
        ({"type": "array", "items": {"type": "string"}}, False, True, True),
    ],
)
def test_which_schemas_a_provider_can_enforce(schema, openai, anthropic, gemini):
    assert (
        load("openai-chat").subset.holds(schema),
        load("anthropic").subset.holds(schema),
        load("gemini").subset.holds(schema),
    ) == (openai, anthropic, gemini)


def test_a_schema_is_left_out_where_it_would_rule_out_calls():
    both = {"output_schema": closed(), "tools": TOOLS}
    assert "response_format" in sent("openai-chat", output_schema=closed())
    assert "response_format" not in sent("openai-chat", output_schema=closed(), quirks=["no_schema"])
    assert "response_format" not in sent("openai-chat", **both)
    assert "response_format" in sent("openai-chat", **both, quirks=["schema_with_tools"])
    assert "generationConfig" not in sent("gemini", **both, model="g/gemini-2.5-pro")

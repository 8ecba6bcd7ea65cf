import base64
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import types

from agentctl_shell.errors import UsageError
from agentctl_shell.tools.mcp.results import as_result
from agentctl_shell.tools.mcp.servers import check_server_name, tool_names
from agentctl_shell.tools.mcp.tool import effect_of
from agentctl_shell.tools.mcp.variables import expanded, keys_of
from support.programs import PNG

NAMES = st.text("a._é", min_size=1, max_size=4)


@given(st.lists(st.tuples(NAMES, st.one_of(NAMES, NAMES.map(lambda end: "x" * 70 + end))), unique=True))
def test_names_are_portable_distinct_and_independent_of_order(tools):
    names = tool_names(tools)
    assert all(re.fullmatch(r"mcp__[A-Za-z0-9_-]{1,59}", name) for name in names)
    assert len(set(names)) == len(names)
    assert tool_names(tools[::-1]) == names[::-1]


def test_a_name_changes_only_as_far_as_it_must():
    plain, clashing, kept = tool_names([("my shop", "a.b"), ("s", "a.b"), ("s", "a_b")])
    assert (plain, clashing[:-8], kept) == ("mcp__my_shop__a_b", "mcp__s__a_b_", "mcp__s__a_b")
    assert tool_names([("s" * 48, "t" * 30)])[0].startswith(f"mcp__{'s' * 48}__")
    with pytest.raises(UsageError, match="shorter name"):
        check_server_name("s" * 49)


@pytest.mark.parametrize(
    ("hints", "table", "effect"),
    [
        ({"read_only_hint": True}, {}, "write"),
        ({"read_only_hint": True}, {"trust_hints": True}, "read"),
        ({"idempotent_hint": True}, {"trust_hints": True}, "idempotent"),
        ({}, {"trust_hints": True}, "write"),
        ({"read_only_hint": True}, {"trust_hints": True, "effects": {"get_it": "write"}}, "write"),
        ({}, {"effects": {"get_*": "read"}}, "read"),
        ({}, {"effects": {"*": "read", "get_it": "idempotent"}}, "idempotent"),
    ],
)
def test_hints_count_only_if_they_are_trusted(hints, table, effect):
    tool = types.Tool(name="get_it", input_schema={"type": "object"}, annotations=types.ToolAnnotations(**hints))
    assert effect_of(tool, table) == effect


def test_variables_are_expanded_once():
    table = {"args": ["${A}", "${env:A}/${EMPTY:-d}${EMPTY}", "$A"], "effects": {"${A}": "read"}}
    assert expanded("s", table, {"A": "${B}", "EMPTY": ""}) == table | {"args": ["${B}", "${B}/d", "$A"]}


def test_a_value_is_a_key_by_its_variable_or_by_its_place():
    server = {"headers": {"Authorization": "Bearer ${A}"}, "args": ["${MY_TOKEN}", "${HOME}", "${DB}"]}
    env = {"A": "first", "MY_TOKEN": "second", "HOME": "/home/me", "DB": "postgres://me:third@db/x"}
    assert set(keys_of({"s": server}, env)) == {"first", "second", "third"}


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    ("content", "structured", "output"),
    [
        ([text('{ "a": 1 }')], {"a": 1}, '{ "a": 1 }'),
        ([text("1"), text("2")], {"result": [1, 2]}, "1\n2"),
        ([text("Found it.")], {"a": 1}, 'Found it.\n{"a":1}'),
        ([], [], "[]"),
        ([{"type": "resource", "resource": {"uri": "file:///a", "text": "inside"}}], None, "inside"),
        ([{"type": "resource_link", "uri": "file:///a", "name": "a"}], None, "[a](file:///a)"),
        ([{"type": "audio", "data": "", "mimeType": "audio/wav"}], None, "[audio content that is left out]"),
    ],
)
def test_results_say_everything_once(content, structured, output):
    answer = types.CallToolResult.model_validate({"content": content, "structuredContent": structured})
    assert as_result(answer).output == output


@pytest.mark.parametrize("data", ["not base64!", "PHN2Zz4=", "é"])
def test_a_false_image_never_reaches_the_model(data):
    result = as_result(types.CallToolResult(content=[types.ImageContent(data=data, mime_type="image/png")]))
    assert result.images == () and "left out" in result.output


@pytest.mark.parametrize(
    ("structured", "output"),
    [
        (lambda image: image | {"annotations": None}, ""),
        (lambda image: {"result": [image]}, ""),
        (lambda image: {"width": 1, "shot": image["data"]}, '{"width":1,"shot":"[binary]"}'),
    ],
)
def test_an_image_reaches_the_model_once_and_never_as_text(structured, output):
    image = {"type": "image", "data": base64.b64encode(PNG).decode(), "mimeType": "image/png"}
    result = as_result(
        types.CallToolResult.model_validate({"content": [image], "structuredContent": structured(image)})
    )
    assert (result.output, len(result.images)) == (output, 1)

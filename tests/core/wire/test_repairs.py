"""Each refusal that a changed request mends, in its provider's words."""

import json

import pytest
from attrs import evolve

from agentctl_core.messages import Image, Prompt, Reply, Results, ToolCall, ToolResult
from agentctl_core.pieces import CallClosed, NativeBlock
from agentctl_core.settings import ToolSpec
from agentctl_core.wire.encoder import Encoder
from agentctl_core.wire.endpoint import Endpoint
from agentctl_core.wire.errors import classify, in_stream
from agentctl_core.wire.repairs import REPAIRS
from agentctl_core.wire.tool_schemas import flattened, with_items
from support.streams import TURNS, answered, decode, message, request, sent, sse, tool_block

CHAT, RESPONSES, CLAUDE, GEMINI = "openai-chat", "openai-responses", "anthropic", "gemini"
TEXT = {"type": "string"}
ANSWER = {"type": "object", "properties": {"verdict": TEXT}, "required": ["verdict"], "additionalProperties": False}
ODD = {"anyOf": [{"properties": {"$filter": {"type": "array"}}}]}
PDF = Image("application/pdf", "JVBERi0x", "a.pdf", "Page one.", 1)


def read(data):
    call = ToolCall(f"id{len(data.data) if data is PDF else data.lower()}", "read", {})
    image = data if data is PDF else Image("image/png", data)
    return Reply("other/model", calls=(call,)), Results(((call, ToolResult("Read.", images=(image,))),))


def refused(dialect, asked, words, status=400, quirks=()):
    """The request with the repair that the refusal leads to, or None, and the body that is then sent."""
    encoder = Encoder(Endpoint(dialect, "http://h", quirks=frozenset(quirks)))
    repair = encoder.repair(asked, classify(status, {}, json.dumps({"error": {"message": words}}).encode(), 0))
    mended = evolve(asked, repairs=(*asked.repairs, repair)) if repair else None
    return mended, encoder.encode(mended or asked).body.decode()


CASES = [
    ("flat_schemas", GEMINI, "input_schema does not support oneOf, allOf, or anyOf at the top level", "anyOf"),
    ("array_items", GEMINI, "properties[a].items: missing field", '"array"}'),
    ("property_names", CHAT, "Property keys should match pattern '^[a-z]$'", "$filter"),
    ("shed_attachments", GEMINI, "Request payload size exceeds the limit: 20971520 bytes.", "OLD"),
    ("drop_images", CLAUDE, "Could not process image", "NEW"),
    ("drop_images", RESPONSES, "The image data you provided does not represent a valid image.", "NEW"),
    ("drop_images", GEMINI, "Unable to process input image. Please retry.", "NEW"),
    ("drop_images", CLAUDE, "At least one of the image dimensions exceed max allowed size", "NEW"),
    ("no_images", CHAT, "No endpoints found that support image input", "image_url"),
    ("no_images", CHAT, "unknown variant `image_url`, expected `text`", "image_url"),
    ("no_pdfs", CHAT, "unknown variant `file`, expected `text`", PDF.data),
    ("pdf_as_text", CLAUDE, "The PDF specified was not valid.", PDF.data),
    ("drop_reasoning", CLAUDE, "Invalid `signature` in `thinking` block", "c2ln"),
    ("drop_reasoning", RESPONSES, "The encrypted content gAAA could not be verified.", "c2ln"),
    ("drop_reasoning", GEMINI, "Corrupted thought signature.", "c2ln"),
    ("nearest_effort", RESPONSES, "Unsupported parameter: 'reasoning.effort'", "effort"),
    ("output_limit", CLAUDE, "max_tokens: 9999 > 8192, which is the maximum allowed", "9999"),
    ("output_limit", CHAT, "max_tokens is too large: 9999. This model supports at most 4096 completion tokens", "9999"),
    ("no_output_schema", CLAUDE, "The compiled grammar is too large", "verdict"),
    ("no_temperature", RESPONSES, "Unsupported parameter: 'temperature' is not supported", "temperature"),
    ("max_tokens", CHAT, "Unrecognized request argument supplied: max_completion_tokens", "max_completion"),
    ("no_stream_options", CHAT, "stream_options: Extra inputs are not permitted", "stream_options"),
    ("no_cache_control", CLAUDE, "cache_control: Extra inputs are not permitted", "cache_control"),
    ("no_cache_key", RESPONSES, "Unknown parameter: 'prompt_cache_key'", "prompt_cache_key"),
    ("no_reasoning_echo", CHAT, "property 'reasoning_content' is unsupported", "reasoning_content"),
]


def everything(dialect):
    turn = answered(decode(dialect, *TURNS[dialect]).reply())
    options = {"effort": "high", "temperature": 1, "max_output_tokens": 9999, "output_schema": ANSWER}
    messages = (*turn, *read("OLD"), *read(PDF), *read("NEW"))
    return request(*messages, tools=(ToolSpec("ls", "List.", ODD),), conversation="c", **options)


def test_every_row_has_a_case_and_a_line_in_the_manual(pytestconfig):
    manual = (pytestconfig.rootpath / "docs/providers.md").read_text().partition("## Repairs")[2].partition("\n## ")[0]
    assert {case[0] for case in CASES} == {name for name in REPAIRS if f"`{name}`" in manual} == set(REPAIRS)


@pytest.mark.parametrize(("name", "dialect", "words", "cause"), CASES)
def test_a_refusal_names_the_repair_that_takes_its_cause_out(name, dialect, words, cause):
    asked = everything(dialect)
    mended, after = refused(dialect, asked, words, quirks=["pdf"])
    assert mended.repairs[0].split()[0].partition(":")[0] == name
    assert cause in refused(dialect, asked, "Something else.", quirks=["pdf"])[1] and cause not in after
    bodies = [after]
    while (again := refused(dialect, mended, words, quirks=["pdf"]))[0]:
        mended = again[0]
        assert again[1] not in bodies
        bodies.append(again[1])


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "The provisioned inference profile is not supported"),
        (429, "Could not process image"),
        (413, "Request too large on tokens per minute (TPM)"),
    ],
)
def test_other_refusals_name_none(status, words):
    assert refused(CHAT, everything(CHAT), words, status)[0] is None


def test_earlier_and_later_images_are_still_shown():
    mended, _ = refused(CLAUDE, request(Prompt("Go."), *read("OLD"), *read("BAD")), "Could not process image")
    body = json.dumps(sent(CLAUDE, *mended.messages, *read("NEW"), repairs=mended.repairs))
    assert [f'"{data}"' in body for data in ("OLD", "BAD", "NEW")] == [True, False, True]


def test_a_change_takes_the_signatures_after_it_along():
    before, after = (decode(CLAUDE, sse(*TURNS[CLAUDE]).replace(b"c2ln", sign)).reply() for sign in (b"QQ", b"ZZ"))
    asked = request(*answered(before), *read("BIG"), *answered(after)[1:])
    _, body = refused(CLAUDE, asked, "", 413)
    assert [f'"{data}"' in body for data in ("QQ", "BIG", "ZZ")] == [True, False, False]


def test_what_the_user_has_just_attached_is_not_left_out():
    asked = request(Prompt("Describe it.", (Image("image/png", "AAAA"),)))
    assert refused(CLAUDE, asked, "Could not process image")[0] is None
    assert refused(CLAUDE, request(*asked.messages, Prompt("Never mind.")), "Could not process image")[0]
    assert "Page one." in refused(CLAUDE, request(Prompt("Sum it up.", (PDF,))), "The PDF is not valid")[1]


@pytest.mark.parametrize(
    ("dialect", "effort", "words", "level"),
    [
        (RESPONSES, "minimal", "Unsupported value: 'minimal'. Supported values are: 'none', 'low', 'high'.", '"low"'),
        (CLAUDE, "xhigh", "does not support effort level 'xhigh'. Supported levels: high, low, max", '"high"'),
        (CLAUDE, "none", '"thinking.type.disabled" is not supported for this model.', '"low"'),
        (GEMINI, "none", "Thinking level MINIMAL is not supported for this model.", '"LOW"'),
        (GEMINI, "max", "Thinking level is unsupported", '"HIGH"'),
    ],
)
def test_the_nearest_effort(dialect, effort, words, level):
    assert level in refused(dialect, request(Prompt("Hi."), effort=effort), words)[1]


def test_a_request_still_extends_the_one_before_under_a_repair():
    encoder, messages = Encoder(Endpoint(CHAT, "http://h")), (Prompt("Go."), *read("OLD"))
    first, second = (
        encoder.encode(request(*messages, *more, repairs=("no_images", "of_a_later_release:1")))
        for more in ((), read("NEW"))
    )
    assert second.body.startswith(first.body.removesuffix(b"]}")) and b"image_url" not in second.body


def test_a_renamed_property_gets_its_name_back():
    schema = {"oneOf": [{"properties": {"$a": TEXT, "@a": TEXT, "_a": TEXT}, "required": ["$a"]}]}
    encoder = Encoder(Endpoint(CLAUDE, "http://h"))
    body = json.loads(encoder.encode(request(Prompt("Hi."), tools=(ToolSpec("t", "", schema),))).body)
    names = list(body["tools"][0]["input_schema"]["properties"])
    assert len(names) == 3 and body["tools"][0]["input_schema"]["required"] == names[:1]
    given = dict(zip(names, "123", strict=True))
    pieces = encoder.decoder().feed(sse(*message(tool_block(0, "c", "t", json.dumps(given)), stop="tool_use")))
    assert CallClosed(0, {"$a": "1", "@a": "2", "_a": "3"}) in pieces
    assert [piece.block["input"] for piece in pieces if isinstance(piece, NativeBlock)] == [given]


def test_alternatives_become_one_object():
    one = {
        "properties": {"kind": {"const": 1}, "a": TEXT},
        "required": ["kind", "a"],
        "allOf": [{"$ref": "#/$defs/one"}],
    }
    two = {"properties": {"kind": {"const": 2}}, "required": ["kind"]}
    assert flattened({"$defs": {"one": one}, "oneOf": [{"$ref": "#/$defs/one"}, two], "not": {}}) == {
        "$defs": {"one": one},
        "type": "object",
        "properties": {"kind": {"anyOf": [{"const": 1}, {"const": 2}]}, "a": TEXT},
        "description": "Give kind and a or kind.",
        "required": ["kind"],
    }


def test_items_are_added_to_schemas_and_not_to_values():
    array, filled = {"type": ["array", "null"]}, {"type": ["array", "null"], "items": {}}
    schema = {"properties": {"items": {"anyOf": [array, True], "default": array}}}
    assert with_items(schema) == {"properties": {"items": {"anyOf": [filled, True], "default": array}}}


@pytest.mark.parametrize(("quirks", "is_native"), [((), False), (["pdf"], True)])
def test_a_compatible_server_gets_a_pdfs_text(quirks, is_native):
    body = json.dumps(sent(CHAT, Prompt("Sum it up.", (PDF,)), quirks=quirks))
    assert (PDF.data in body, PDF.text in body) == (is_native, not is_native)


@pytest.mark.parametrize(("dialect", "quirks"), [(CLAUDE, ()), (CHAT, ["claude_cache"])])
def test_a_summary_request_keeps_claudes_cache(dialect, quirks):
    options = {"model": "p/claude-5", "tools": (ToolSpec("t", "", {}),), "quirks": quirks}
    turn = sent(dialect, Prompt("Hi."), **options)
    assert "cache_control" in turn
    assert sent(dialect, Prompt("Hi."), allow_tools=False, is_summary=True, **options) == turn
    assert "tool_choice" in sent(dialect, Prompt("Hi."), allow_tools=False, **options)


def test_a_refusal_inside_a_stream_is_known_by_its_code():
    failure = in_stream({"code": "image_too_large", "message": "Try another."})
    assert Encoder(Endpoint(RESPONSES, "http://h")).repair(request(*read("BIG")), failure).startswith("drop_images:")
    assert not failure.retryable

"""Our requests, held against the vendors' SDKs: their request types, and what they send to a loopback server."""

import json
import threading
import types
import typing
from collections import abc
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import typing_extensions

from agentctl_core.messages import Image, Prompt, Reply, Results, ToolCall, ToolResult
from agentctl_core.settings import ToolSpec
from agentctl_core.wire.dialect import DIALECTS
from agentctl_core.wire.encoder import Encoder, models_request
from agentctl_core.wire.endpoint import Endpoint
from support.streams import TURNS, decode, request, sent

pytestmark = pytest.mark.filterwarnings("error:.*is not a valid")  # how Google's SDK reports an unknown enum value
dialects = pytest.mark.parametrize("dialect", DIALECTS)

PICTURE = (Image("image/png", "AAAA"), Image("application/pdf", "JVBE", "a.pdf", "Page one."))
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"], "additionalProperties": False}
OPTIONS = {
    "system": "Be brief.",
    "tools": (ToolSpec("ls", "List a folder.", SCHEMA), ToolSpec("now", "The time.", {})),
    "allow_tools": False,
    "max_output_tokens": 2000,
    "effort": "high",
    "temperature": 0.5,
    "output_schema": SCHEMA,
    "conversation": "s1",
}


def full_body(dialect, **options):
    """A conversation with images, signed reasoning, parallel calls, an error, and a foreign turn."""
    model = "vendor/claude-sonnet-5-6" if dialect == "anthropic" else "vendor/model"
    events = TURNS[dialect]
    if dialect == "openai-chat":  # OpenAI itself sends no reasoning here
        events = events[1:]
    own, foreign = decode(dialect, *events).reply(model), ToolCall("a|b", "now", None, 0, "a|b")
    outcomes = ToolResult("A picture.", images=PICTURE), ToolResult("No such folder.", "error")
    messages = (
        *(Prompt("Look.", PICTURE), own, Results(tuple(zip(own.calls, outcomes, strict=True)))),
        *(Reply("other/model", "Next.", "Hm.", (foreign,)), Results(((foreign, ToolResult("", "invalid")),))),
        *(Reply(model), Prompt("Well?"), Reply("other/model", "Done."), Prompt("")),
    )
    return sent(dialect, *messages, model=model, quirks=["cache_key", "schema_with_tools", "pdf"], **OPTIONS | options)


@cache
def fields_of(kind):
    hints = typing_extensions.get_type_hints(kind, include_extras=True)
    return hints, {name for name, hint in hints.items() if typing.get_origin(hint) is typing.Required}


def fits(value, kind):
    """Whether JSON has an SDK's type. Pydantic would pass unknown keys, and not look inside an Iterable."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.Annotated):
        return fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, each) for each in arguments)
    if origin is typing.Literal:
        return value in arguments
    if typing_extensions.is_typeddict(kind):
        hints, required = fields_of(kind)
        if not (isinstance(value, dict) and required <= value.keys()):
            return False
        extra = getattr(kind, "__extra_items__", None)
        return all(fits(each, hints[key]) if key in hints else extra is object for key, each in value.items())
    if origin in (dict, abc.Mapping):
        return isinstance(value, dict) and all(fits(each, arguments[1]) for each in value.values())
    if origin is not None:
        return isinstance(value, list) and all(fits(each, arguments[0]) for each in value)
    return isinstance(value, kind)


def gemini_arguments(body):
    """The body as arguments for Google's SDK, whose models forbid unknown fields."""
    from google.genai.types import Content, GenerateContentConfig, GenerationConfig

    rest = dict(body)
    contents = [Content.model_validate_json(json.dumps(each)) for each in rest.pop("contents")]
    generation = rest.pop("generationConfig", {})
    GenerationConfig.model_validate(generation)
    return {"contents": contents, "config": GenerateContentConfig.model_validate(rest | generation)}


def is_valid(dialect, body):
    if dialect == "gemini":
        try:
            return bool(gemini_arguments(body))
        except (ValueError, UserWarning):
            return False
    if dialect == "anthropic":
        from anthropic.types import message_create_params as params

        return fits(body, params.MessageCreateParams)
    if dialect == "openai-chat":
        from openai.types.chat import completion_create_params as params

        return fits(body, params.CompletionCreateParams)
    from openai.types.responses import response_create_params as params

    return fits(body, params.ResponseCreateParams)


@dialects
@pytest.mark.parametrize("options", [{}, {"stream": False, "effort": "none"}, {"effort": "minimal"}, {"effort": "max"}])
def test_a_request_has_the_sdks_type(dialect, options):
    body = full_body(dialect, **options)
    assert is_valid(dialect, body)
    assert json.dumps(body).count("AAAA") == json.dumps(body).count("JVBE") == 2


FREE_FORM = {"parameters", "input_schema", "parametersJsonSchema", "schema", "responseJsonSchema", "args", "response"}


def objects(value):
    if isinstance(value, list):
        for each in value:
            yield from objects(each)
    elif isinstance(value, dict):
        yield value
        for key, each in value.items():
            if key not in FREE_FORM and (key, type(each)) != ("input", dict):
                yield from objects(each)


@dialects
def test_the_check_rejects_a_wrong_field_at_any_depth(dialect):
    body = full_body(dialect)
    found = list(objects(body))
    assert len(found) > 20
    for each in found:
        each["wrong"] = 1
        assert not is_valid(dialect, body), each
        del each["wrong"]
    assert not is_valid(dialect, json.loads(json.dumps(body).replace('"ls"', "5")))


@pytest.fixture
def server(monkeypatch):
    """A server that notes each request and refuses it."""
    monkeypatch.setenv("no_proxy", "*")
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            seen.append((self.command, self.path, {name.lower(): value for name, value in self.headers.items()}, body))
            self.send_error(400, "noted")

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}", seen
        httpd.shutdown()


def sdk_calls(dialect, url, body, stream):
    """The SDK's error class, and its functions to send the body and to list models."""
    if dialect == "gemini":
        from google import genai

        client = genai.Client(api_key="key", vertexai=False, http_options={"base_url": url})
        send = client.models.generate_content_stream if stream else client.models.generate_content
        return (
            genai.errors.ClientError,
            lambda: list(send(model="model", **gemini_arguments(body))),
            lambda: client.models.list(),
        )
    if dialect == "anthropic":
        import anthropic

        client = anthropic.Anthropic(api_key="key", base_url=url)
        return anthropic.BadRequestError, lambda: client.messages.create(**body, timeout=5), client.models.list
    import openai

    client = openai.OpenAI(api_key="key", base_url=url)
    resource = client.chat.completions if dialect == "openai-chat" else client.responses
    return openai.BadRequestError, lambda: resource.create(**body), client.models.list


TRANSPORT = (
    "host",
    "connection",
    "content-length",
    "accept-encoding",
    "user-agent",
    "x-stainless",
    "x-goog-api-client",
)


@dialects
@pytest.mark.parametrize("stream", [True, False])
def test_url_and_headers_are_the_sdks(dialect, stream, server):
    url, seen = server
    endpoint = Endpoint(dialect, url, "key")
    ours = Encoder(endpoint).encode(request(Prompt("Hi"), stream=stream, system="S", tools=OPTIONS["tools"]))
    refused, *calls = sdk_calls(dialect, url, json.loads(ours.body), stream)
    for call in calls:
        with pytest.raises(refused):
            call()
    for mine, (method, path, headers, _) in zip((ours, models_request(endpoint)), seen, strict=True):
        theirs = {name: value for name, value in headers.items() if not name.startswith(TRANSPORT)}
        if method == "GET":
            theirs.pop("content-type", None)
        assert (mine.method, mine.url, mine.headers) == (method, url + path, theirs)
    assert json.loads(ours.body).keys() == json.loads(seen[0][3]).keys() - {"generationConfig"}

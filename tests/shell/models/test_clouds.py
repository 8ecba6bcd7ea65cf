"""The clouds' presets, held against the official SDKs on a loopback server, and keys that a command prints."""

import asyncio
import json
import os

import pytest

from agentctl_core.pieces import Stopped
from agentctl_shell.errors import UsageError
from agentctl_shell.models import key_command
from agentctl_shell.models.client import NoModelList
from agentctl_shell.models.providers import resolve
from agentctl_shell.redaction import Redactor
from support.raw_http import KEY, MODEL, Server, answer, ask, client, in_loop, text_of, whole

TOKEN = "made-up-token-0123456789"
PRINTS_TOKEN = {"key_command": ["echo", TOKEN]}
PLACE = {
    "AWS_REGION": "eu-west-1",
    "AWS_BEARER_TOKEN_BEDROCK": TOKEN,
    "GOOGLE_CLOUD_PROJECT": "p-1",
    "GOOGLE_CLOUD_LOCATION": "europe-west4",
    "ANTHROPIC_VERTEX_PROJECT_ID": "p-2",
    "CLOUD_ML_REGION": "eu",
    "ANTHROPIC_FOUNDRY_API_KEY": TOKEN,
    "ANTHROPIC_CUSTOM_HEADERS": "X-Team: search\nno header",
    "ANTHROPIC_API_KEY": KEY,
    "OPENAI_API_KEY": KEY,
    "OPENAI_ORG_ID": "org-1",  # None of these may be sent.
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
}
TRANSPORT = ("connection", "content-length", "accept-encoding", "user-agent", "x-stainless", "x-goog-api-client")


@pytest.fixture
def env(monkeypatch, tmp_path):
    """The SDKs read the process's own variables."""
    monkeypatch.setattr(os, "environ", {"PATH": os.defpath, "HOME": str(tmp_path), **PLACE})
    return os.environ


def sdk(model, table, **options):
    """The SDK's client for the model, with made-up credentials."""
    import anthropic
    import openai
    from google import genai
    from google.oauth2.credentials import Credentials
    from openai import providers

    place = {"project": os.environ["GOOGLE_CLOUD_PROJECT"], "location": os.environ["GOOGLE_CLOUD_LOCATION"]}
    token = (lambda: TOKEN) if table else None
    return {
        "bedrock/anthropic.claude-sonnet-5-5": lambda: anthropic.AnthropicBedrockMantle(),
        "bedrock/openai.gpt-6-sol": lambda: openai.OpenAI(provider=providers.bedrock()),
        "vertex/claude-opus-4-5@20251101": lambda: anthropic.AnthropicVertex(access_token=TOKEN),
        "vertex/gpt-6-sol": lambda: openai.OpenAI(provider=providers.vertex(token_provider=token, **options)),
        "vertex/gemini-3.8-flash": lambda: genai.Client(vertexai=True, credentials=Credentials(TOKEN), **place),
        "foundry/mine": lambda: anthropic.AnthropicFoundry(azure_ad_token_provider=token),
    }[model]()


def send(vendor, name, body, stream):
    with pytest.raises(Exception, match="noted"):
        if "contents" in body:
            call = vendor.models.generate_content_stream if stream else vendor.models.generate_content
            list(call(model=name, contents="Hi."))
        elif "input" in body:
            vendor.responses.create(**body)
        else:
            fields = {key: value for key, value in body.items() if key != "anthropic_version"}
            vendor.messages.create(**fields | {"model": name}, timeout=30)


def essentials(head, body):
    start, *lines = head.strip().split("\r\n")
    headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
    return start, {name: value for name, value in headers.items() if not name.startswith(TRANSPORT)}, json.loads(body)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("model", "variable", "path", "table"),
    [
        ("bedrock/anthropic.claude-sonnet-5-5", "ANTHROPIC_BEDROCK_MANTLE_BASE_URL", "/anthropic", {}),
        ("bedrock/openai.gpt-6-sol", "AWS_BEDROCK_BASE_URL", "/openai/v1", {}),
        ("vertex/claude-opus-4-5@20251101", "ANTHROPIC_VERTEX_BASE_URL", "/v1", PRINTS_TOKEN),
        ("vertex/gemini-3.8-flash", "GOOGLE_VERTEX_BASE_URL", "/", PRINTS_TOKEN),
        ("vertex/gpt-6-sol", None, "/v1", PRINTS_TOKEN),
        ("foundry/mine", "ANTHROPIC_FOUNDRY_BASE_URL", "/anthropic/", {}),
        ("foundry/mine", "ANTHROPIC_FOUNDRY_BASE_URL", "/anthropic", PRINTS_TOKEN),
    ],
)
@in_loop
async def test_url_authentication_and_body_are_the_sdks(env, model, variable, path, table, stream):
    provider, _, name = model.partition("/")
    async with Server(whole(b'{"error": {"message": "noted"}}', 400)) as server:
        url = server.url.removesuffix("/v1") + path
        env.update({variable: url} if variable else {})
        async with client(None if variable else url, model, env, providers={provider: table}) as models:
            await ask(models, model, stream=stream)
        vendor = sdk(model, table, **({} if variable else {"base_url": url}))
        await asyncio.to_thread(send, vendor, name, json.loads(server.bodies[0]), stream)
    ours, theirs = map(essentials, server.heads, server.bodies)
    assert ours == theirs and TOKEN in server.heads[0] and KEY not in server.heads[0]


def base_url(model, **env):
    return resolve(model, base_url=None, providers={}, env=env).base_url


@pytest.mark.parametrize("region", ["global", "us", "europe-west4"])
def test_the_default_hosts_are_the_sdks(env, region):
    env.update(CLOUD_ML_REGION=region, GOOGLE_CLOUD_LOCATION=region, ANTHROPIC_FOUNDRY_RESOURCE="acme")
    for model in (
        "bedrock/anthropic.claude-sonnet-5-5",
        "bedrock/openai.gpt-6-sol",
        "vertex/gpt-6-sol",
        "foundry/mine",
    ):
        assert base_url(model, **env) + "/" == sdk(model, "vertex" in model).base_url
    claude, gemini = "vertex/claude-opus-4-5@20251101", "vertex/gemini-3.8-flash"
    assert base_url(claude, **env).startswith(f"{sdk(claude, {}).base_url}projects/p-2/locations/{region}/")
    assert base_url(gemini, **env).startswith(sdk(gemini, {})._api_client._http_options.base_url)


@pytest.mark.parametrize(
    ("model", "env", "message"),
    [
        ("bedrock/anthropic.claude", {}, "No region is chosen: set AWS_REGION or AWS_DEFAULT_REGION"),
        ("bedrock/qwen.qwen3", {"AWS_DEFAULT_REGION": "r", "OPENAI_API_KEY": KEY}, "set AWS_BEARER_TOKEN_BEDROCK"),
        ("bedrock/anthropic.claude", {"AWS_REGION": "a.test/"}, "AWS_REGION is 'a.test/'"),
        ("vertex/gemini", {}, "No project is chosen: set GOOGLE_CLOUD_PROJECT"),
        ("vertex/claude", {"GOOGLE_CLOUD_PROJECT": "p"}, "set CLOUD_ML_REGION"),
        ("foundry/mine", {}, "set ANTHROPIC_FOUNDRY_RESOURCE"),
        ("foundry/mine", {"ANTHROPIC_FOUNDRY_RESOURCE": "r", "ANTHROPIC_API_KEY": KEY}, "needs a key"),
    ],
)
def test_what_is_missing_is_named(model, env, message):
    with pytest.raises(UsageError, match=message):
        base_url(model, **env)


@in_loop
async def test_vertex_asks_gcloud_and_lists_no_models(tmp_path):
    (tmp_path / "gcloud").write_text('#!/bin/sh\necho "token-of-$1-$2"\n')
    (tmp_path / "gcloud").chmod(0o755)
    async with (
        Server(whole(b"", 400)) as server,
        client(server.url, "vertex/gemini", {"PATH": str(tmp_path)}) as models,
    ):
        await ask(models, "vertex/gemini")
        with pytest.raises(NoModelList):
            await models.list_models("vertex")
    assert ["Bearer token-of-auth-print-access-token" in head for head in server.heads] == [True]


def keyed(server, script, *arguments, **options):
    table = {"key_command": ["sh", "-c", script, *map(str, arguments)]}
    return client(server.url, env={"PATH": os.defpath}, providers={MODEL.partition("/")[0]: table}, **options)


COUNTING = 'echo >>"$0"; echo "token-0123456789-$(grep -c "" "$0")"'


def keys(server):
    return "".join(head.partition("Bearer token-0123456789-")[2][0] for head in server.heads)


@pytest.mark.parametrize("status", [401, 403])
@in_loop
async def test_a_commands_key_is_kept_until_it_is_refused_or_old(tmp_path, monkeypatch, status):
    scripts = answer("a"), whole(b"", status), answer("token-0123456789-1 token-0123456789-2")
    async with Server(*scripts) as server, keyed(server, COUNTING, tmp_path / "runs") as models:
        await ask(models)
        pieces = await ask(models)
        monkeypatch.setattr(key_command, "KEPT_SECONDS", 0)
        await ask(models)
    assert (keys(server), text_of(pieces), pieces[-1]) == ("1123", "[redacted] [redacted]", Stopped("end_turn"))


@pytest.mark.parametrize(("script", "sent"), [(COUNTING, "12"), ("echo token-0123456789-1", "1")])
@in_loop
async def test_a_refused_key_is_renewed_only_once(tmp_path, script, sent):
    async with Server(whole(b"", 401)) as server, keyed(server, script, tmp_path / "runs") as models:
        (failure,) = await ask(models)
    assert (keys(server), failure.kind) == (sent, "auth") and "that sh prints" in failure.message


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (f"echo {TOKEN}; echo Log in, {TOKEN}. >&2; exit 3", "Log in, [redacted]."),
        ("cat", "must print the key alone"),
        (f"echo Welcome; echo {TOKEN}", "must print the key alone"),
        ("yes", "more than a key"),
        ("exec no-such-program", "not found"),
    ],
)
@in_loop
async def test_a_command_that_gives_no_key(script, message):
    async with Server(answer("a")) as server, keyed(server, script, redactor=Redactor()) as models:
        (failure,) = await ask(models)
    assert message in failure.message and TOKEN not in failure.message and not server.heads


@in_loop
async def test_a_command_that_hangs_is_stopped(monkeypatch):
    monkeypatch.setattr(key_command, "RUN_SECONDS", 0.01)
    async with Server(answer("a")) as server, keyed(server, "sleep 600") as models:
        (failure,) = await ask(models)
    assert failure.retryable and "did not end" in failure.message

import asyncio
import contextlib
import json

import pytest

from agentctl_core.pieces import Metered, Stopped, Usage
from agentctl_shell.errors import AgentctlError, Unavailable
from agentctl_shell.models import cache, prices
from agentctl_shell.models.local.server import LocalServer
from agentctl_shell.models.presets import PRESETS
from support.raw_http import (
    HANG_UP,
    HEAD,
    KEY,
    MODEL,
    Server,
    answer,
    ask,
    chunk,
    client,
    ending,
    event,
    in_loop,
    request,
    say,
    text_of,
    whole,
)  # fmt: skip
from support.streams import sse

USAGE = Usage(1000, 100)
PRICE = {"input": 2, "output": 10, "context_window": 5000}


def metered(pieces):
    return [piece for piece in pieces if isinstance(piece, Metered)][-1]


@in_loop
async def test_a_fallback_of_another_provider_has_its_own_url_and_key():
    async with Server(answer("first")) as first, Server(answer("second")) as second:
        providers = {"groq": {"base_url": second.url}}
        async with client(first.url, providers=providers, env={"GROQ_API_KEY": "groq-key"}) as models:
            assert text_of(await ask(models, "groq/m")) == "second"
            assert text_of(await ask(models, "openai-chat/other")) == "first"
            assert "no provider" in (await ask(models, "nope/m"))[0].message
    assert "Bearer groq-key" in second.heads[0] and KEY not in second.heads[0]


@in_loop
async def test_an_error_that_echoes_the_key_is_redacted():
    body = json.dumps({"error": {"message": f"bad key {KEY}"}}).encode()
    async with Server(whole(body, 401)) as server, client(server.url, keep_raw=True) as models:
        (received,) = [each async for each in models.call(request())]
    assert received.pieces[0].kind == "auth" and b"bad key" in received.raw and KEY not in repr(received)


@pytest.mark.parametrize(
    ("model", "table", "cost", "window"),
    [
        (MODEL, {}, None, None),
        (MODEL, PRICE, 0.003, 5000),
        (MODEL, {"context_window": 7}, None, 7),
        ("openai-chat/gpt-4o", {}, 0.0035, 128_000),
        ("openai-chat/gpt-4o", {"context_window": 7}, 0.0035, 7),
        ("openai-chat/gpt-4o", {"input": 0, "output": 0}, 0.0, 128_000),
        ("openai-chat/gpt-unheard-of", {}, None, None),
        ("vllm/gpt-4o", {}, None, None),
    ],
)
@in_loop
async def test_cost_and_window(model, table, cost, window):
    async with Server(answer("a")) as server, client(server.url, model, prices={model: table}) as models:
        assert metered(await ask(models, model)) == Metered(USAGE, pytest.approx(cost), window)
        assert models.has_price(model) == (cost is not None)


def test_cached_tokens_have_their_own_price_and_reasoning_counts_once():
    usage = Usage(1000, 100, cached_tokens=600, cache_write_tokens=300, reasoning_tokens=40)
    want = pytest.approx((100 * 3 + 600 * 0.3 + 300 * 3.75 + 100 * 15) / 1e6)
    assert prices.configured({"input": 3, "output": 15, "cached_input": 0.3, "cache_write": 3.75}).cost(usage) == want
    listed = prices.listed("claude-sonnet-4-5", "openai", "https://gateway.test")
    assert listed.cost(usage) == want
    assert listed.cost(Usage(1, 1, cached_tokens=5)) is None


def test_a_known_host_is_never_given_the_makers_price():
    assert prices.listed("claude-sonnet-4-5", "groq", PRESETS["groq"].base_url).cost is None


@pytest.mark.parametrize("preset", [preset for preset in PRESETS.values() if preset.default_model])
def test_every_default_model_has_a_price(preset):
    assert prices.listed(preset.default_model, preset.seller, preset.base_url).cost(USAGE) > 0


@in_loop
async def test_a_local_server_starts_once_is_free_and_stops_with_the_client(monkeypatch):
    log = []

    @contextlib.asynccontextmanager
    async def serve(model, env, notify):
        log.append(model)
        async with Server(answer("local-server-key")) as server:
            yield LocalServer(server.url, "local-server-key", 4096)
        log.append("stopped")

    monkeypatch.setattr("agentctl_shell.models.local.serve.serve", serve)
    async with Server(answer("proxy")) as proxy, client(None, "local", {"HTTP_PROXY": proxy.url}) as models:
        assert models.has_price("local/a/b.gguf") and not log
        first, second = await asyncio.gather(ask(models, "local/a/b.gguf"), ask(models, "local/a/b.gguf"))
    assert (text_of(first), metered(second)) == ("[redacted]", Metered(USAGE, 0.0, 4096))
    assert log == ["a/b.gguf", "stopped"]


@in_loop
async def test_the_cache_serves_an_identical_request_of_any_session_for_nothing(tmp_path):
    options = {"cache_folder": tmp_path / "c", "prices": {MODEL: PRICE}}
    options["providers"] = {"openai-chat": {"quirks": ["cache_key"]}}
    async with Server(*map(answer, "abcd")) as server, client(server.url, **options) as models:
        miss, hit = await ask(models, cache=True, conversation="1"), await ask(models, cache=True, conversation="2")
        assert (text_of(hit), metered(miss).cost_usd, metered(hit)) == ("a", 0.003, Metered(USAGE, 0.0, 5000))
        (file,) = (tmp_path / "c").iterdir()
        assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
        assert text_of(await ask(models)) == "b"
        assert text_of(await ask(models, cache=True, temperature=1)) == "c"
        file.write_bytes(file.read_bytes().replace(b'"a"', b'"z"'))
        assert text_of(await ask(models, cache=True)) == "d"


@pytest.mark.parametrize(
    "script",
    [[HEAD, chunk(say("a")), HANG_UP], whole(say("a") + ending("length")), whole(b"", 500), answer(KEY[:9], KEY[9:])],
)
@in_loop
async def test_only_clean_replies_are_cached(tmp_path, script):
    async with Server(script) as server, client(server.url, cache_folder=tmp_path) as models:
        await ask(models, cache=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("limit", "value"), [("MAX_CACHE_BYTES", 300), ("MAX_REPLIES", 2)])
def test_the_cache_is_bounded(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(cache, limit, value)
    for request_body in (b"1", b"2", b"3", b"4"):
        cache.ReplyCache(tmp_path, "url", request_body).store(b"x" * 100)
    assert len(list(tmp_path.iterdir())) == 2


@in_loop
async def test_a_cache_that_cannot_be_written_is_no_failure(tmp_path):
    (tmp_path / "file").touch()
    async with Server(answer("a")) as server, client(server.url, cache_folder=tmp_path / "file") as models:
        assert text_of(await ask(models, cache=True)) == "a"


@in_loop
async def test_a_model_list_is_read_to_its_last_page():
    pages = (b'{"data":[{"id":"a"}],"has_more":true,"last_id":"a"}', b'{"data":[{"id":"b"}],"has_more":false}')
    async with Server(*map(whole, pages)) as server, client(server.url, "anthropic/m") as models:
        assert await models.list_models("anthropic") == ["a", "b"]
    assert server.heads[0].startswith("GET /v1/models") and "after_id=a" in server.heads[1]


@pytest.mark.parametrize(
    ("script", "error", "message"),
    [
        (whole(KEY.encode(), 401), AgentctlError, r"401: \[redacted"),
        (whole(b"<html>"), AgentctlError, "not a list of models"),
        ([HANG_UP], Unavailable, "closed the connection"),
    ],
)
@in_loop
async def test_a_model_list_that_fails(script, error, message):
    async with Server(script) as server, client(server.url) as models:
        with pytest.raises(error, match=message):
            await models.list_models("openai-chat")


@in_loop
async def test_pings_stand_for_thinking_but_not_for_ever(monkeypatch):
    opened = {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}}
    pings = [chunk(sse({"type": "ping"})), 0.05] * 30
    script = [HEAD, chunk(sse(opened)), *pings, chunk(sse({"type": "message_stop"}))]
    async with Server(script) as server, client(server.url, "anthropic/m") as models:
        assert (await ask(models, "anthropic/m", idle_timeout=1))[-1] == Stopped("end_turn")
        monkeypatch.setattr("agentctl_shell.models.attempt.THINKING_SECONDS", 0)
        assert (await ask(models, "anthropic/m", idle_timeout=1))[-1].kind == "timeout"


@pytest.mark.parametrize(
    ("model", "usage", "cost"),
    [
        ("openrouter/m", {"cost": 0.25, "cost_details": {"upstream_inference_cost": 9}}, 0.25),
        ("openrouter/m", {"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}, 1.25),
        ("openrouter/m", {"cost": -1}, 0.003),
        (MODEL, {"cost": 0.25}, 0.003),
    ],
)
@in_loop
async def test_the_cost_that_openrouter_reports_is_the_cost(model, usage, cost):
    report = {"choices": [], "usage": {"prompt_tokens": 1000, "completion_tokens": 100, **usage}}
    body = event({"content": "a"}, "stop") + sse(report)
    async with Server(whole(body)) as server, client(server.url, model, prices={model: PRICE}) as models:
        assert metered(await ask(models, model)).cost_usd == pytest.approx(cost)


@in_loop
async def test_a_model_list_ends_when_the_server_ignores_its_cursor():
    async with (
        Server(whole(b'{"data":[{"id":"a"}],"last_id":"a"}')) as server,
        client(server.url, "anthropic/m") as models,
    ):
        assert (await models.list_models("anthropic"), len(server.heads)) == (["a"], 2)


@in_loop
async def test_a_server_can_forbid_the_retry_of_a_reply_that_breaks_off():
    script = [HEAD.replace(b"OK\r\n", b"OK\r\nx-should-retry: false\r\n"), chunk(say("a")), HANG_UP]
    async with Server(script) as server, client(server.url) as models:
        assert not (await ask(models))[-1].retryable

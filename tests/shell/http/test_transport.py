import asyncio
import gzip
import socket
import subprocess
import sys

import pytest

from agentctl_core.pieces import Stopped
from agentctl_shell.http import client as network
from support.raw_http import (
    HANG_UP,
    HEAD,
    KEY,
    LAST_CHUNK,
    Server,
    answer,
    ask,
    chunk,
    client,
    ending,
    event,
    in_loop,
    pieces_of,
    request,
    say,
    text_of,
    whole,
)  # fmt: skip

BODY = say("héllo") + ending()
GZIP = "content-encoding: gzip\r\n"
PING = chunk(b": ping\n\n")
DONE = Stopped("end_turn")

FRAMINGS = {
    "length": whole(BODY),
    "chunks": answer("hé", "llo"),
    "eof": [b"HTTP/1.0 200 OK\r\n\r\n" + say("héllo") + event({}, "stop"), HANG_UP],
    "1xx": [b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\ncontent-encoding: br\r\n\r\n", 0.01, *whole(BODY)],
    "gzip": whole(gzip.compress(BODY), headers=GZIP),
    "bytewise": [step for byte in whole(gzip.compress(BODY), headers=GZIP)[0] for step in (bytes([byte]), 0.001)],
    "junk after": [whole(BODY)[0] + b"HTTP/1.1 500 X\r\n\r\n"],
    "cut after the finish reason": [HEAD, chunk(say("héllo") + event({}, "stop")), HANG_UP],
    "never ended": [HEAD, chunk(BODY), 600],
}


@pytest.mark.parametrize("framing", FRAMINGS)
@in_loop
async def test_every_framing_gives_the_reply(framing):
    pieces = await pieces_of(*FRAMINGS[framing])
    assert (text_of(pieces), pieces[-1]) == ("héllo", DONE)


@pytest.mark.parametrize(
    ("script", "text", "kind", "broke", "cause"),
    [
        ([HANG_UP], "", "network", False, "without a reply"),
        ([b"SSH-2.0\r\n"], "", "network", False, "not valid HTTP"),
        ([b"HTTP/1.1 200 OK\r\nx: " + b"y" * 2_000_000], "", "network", False, "headers exceed"),
        ([b"HTTP/1.1 100 Continue\r\n\r\n" * 40_000], "", "network", False, "headers exceed"),
        ([HEAD + chunk(say("so far")), HANG_UP], "so far", "network", True, "mid-reply"),
        ([HEAD + chunk(say("so far")) + b"zz\r\n"], "so far", "network", True, "not valid HTTP"),
        ([whole(say("so far") + b"more")[0][:-4], HANG_UP], "so far", "network", True, "mid-reply"),
        (whole(b"not gzip", headers=GZIP), "", "protocol", True, "damaged"),
        (whole(b"x", headers="content-encoding: br\r\n"), "", "protocol", True, "'br'"),
    ],
    ids=range(9),
)
@in_loop
async def test_a_fault_keeps_what_came_and_names_the_url(script, text, kind, broke, cause):
    *pieces, failure = await pieces_of(*script)
    assert (text_of(pieces), failure.kind, failure.retryable, failure.broke_stream) == (text, kind, True, broke)
    assert cause in failure.message and "/v1/chat/completions" in failure.message


@in_loop
async def test_a_refused_connection():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        async with client(f"http://127.0.0.1:{unheard.getsockname()[1]}/v1?token=hidden") as models:
            (failure,) = await ask(models, idle_timeout=5)
    assert failure.retryable and "refused" in failure.message and "hidden" not in failure.message


@in_loop
async def test_inflating_is_bounded(monkeypatch):
    monkeypatch.setattr(network, "MAX_INFLATED_BYTES", 1_000_000)
    pieces = await pieces_of(*whole(gzip.compress(b": ping\n\n" * 500_000 + BODY), headers=GZIP))
    assert "inflates to more than" in pieces[-1].message


@in_loop
async def test_an_endless_error_body_is_cut():
    head = b"HTTP/1.1 503 X\r\nRetry-After: 2\r\n\r\n"
    (failure,) = await pieces_of(head, b"x" * 200_000, 600)
    assert (failure.kind, failure.retry_after_ms) == ("server", 2000)


@in_loop
async def test_a_redirect_is_not_followed():
    async with Server(answer("no")) as elsewhere:
        (failure,) = await pieces_of(*whole(b"", 307, f"location: {elsewhere.url}\r\n"))
    assert (failure.retryable, elsewhere.connections) == (False, 0)
    assert elsewhere.url in failure.message


@in_loop
async def test_a_connection_is_kept_and_cookies_are_not():
    ended = asyncio.Event()

    async def note():
        ended.set()

    late_end = [HEAD, chunk(BODY), 0.02, LAST_CHUNK, 0.05, note]
    async with Server(late_end, whole(BODY, headers="set-cookie: a=b\r\n")) as server, client(server.url) as models:
        await ask(models)
        await ended.wait()
        assert [(await ask(models))[-1] for _ in range(3)] == [DONE] * 3
    assert server.connections == 1
    assert f"authorization: Bearer {KEY}" in server.heads[-1] and "cookie" not in server.heads[-1]


@pytest.mark.parametrize(
    ("scripts", "ends_while_idle"),
    [
        ([answer("a"), [HANG_UP], answer("b")], False),
        ([[*answer("a"), HANG_UP], answer("b")], True),
        ([[*answer("a"), 0.01, b"HTTP/1.1 408 Timeout\r\n\r\n"], answer("b")], True),
    ],
)
@in_loop
async def test_a_stale_connection_is_reopened(scripts, ends_while_idle):
    async with Server(*scripts) as server, client(server.url) as models:
        await ask(models)
        if ends_while_idle:
            await server.hung_up.wait()
        assert text_of(await ask(models)) == "b"
    assert server.connections == 2


@in_loop
async def test_a_request_whose_reply_began_is_not_sent_again():
    async with Server(answer("a"), [b"HTTP/1.1 2", HANG_UP]) as server, client(server.url) as models:
        await ask(models)
        assert ((await ask(models))[-1].kind, len(server.heads)) == ("network", 2)


@pytest.mark.parametrize(
    ("script", "stream", "broke"),
    [
        ([600], True, False),
        ([HEAD, chunk(say("a")), *[PING, 0.02] * 5000], True, True),
        ([HEAD, *[PING * 1000, 0] * 100_000], True, True),
        ([HEAD, chunk(b'{"a":"'), *[chunk(b"x"), 0.02] * 5000], False, False),
    ],
    ids=["silence", "keep-alives", "flood", "plain drip"],
)
@in_loop
async def test_only_real_events_put_off_the_timeout(script, stream, broke):
    failure = (await pieces_of(*script, idle_timeout=1.5, stream=stream))[-1]
    assert (failure.kind, failure.retryable, failure.broke_stream) == ("timeout", True, broke)


@in_loop
async def test_a_steady_stream_and_a_slow_consumer_outlast_the_timeout():
    script = [HEAD, PING, *[chunk(say("a")), 0.1] * 50, chunk(ending())]
    async with Server(script) as server, client(server.url) as models:
        reads = models.call(request(idle_timeout=2))
        await anext(reads)
        await asyncio.sleep(2.5)
        assert [received async for received in reads][-1].pieces[-1] == DONE


@in_loop
async def test_an_idle_consumer_holds_the_server_back_and_closing_hangs_up():
    async with Server([HEAD, *[chunk(say("x" * 50_000))] * 2000]) as server, client(server.url) as models:
        reads = models.call(request())
        await anext(reads)
        await asyncio.sleep(0.5)
        held_at = server.sent
        assert held_at < 30_000_000
        while server.sent == held_at:
            await anext(reads)
        await reads.aclose()
        await server.hung_up.wait()


@in_loop
async def test_cancelling_before_the_reply_hangs_up():
    async with Server([]) as server, client(server.url) as models:
        asking = asyncio.create_task(ask(models))
        while not server.heads:
            await asyncio.sleep(0.01)
        asking.cancel()
        await server.hung_up.wait()
        assert asking.cancelled()


@in_loop
async def test_200_calls_at_once():
    script = [HEAD, chunk(say("a")), asyncio.Barrier(200).wait, chunk(say("b") + ending()), LAST_CHUNK]
    async with Server(script) as server, client(server.url) as models:
        replies = await asyncio.gather(*(ask(models, conversation=str(n)) for n in range(200)))
    assert [text_of(pieces) for pieces in replies] == ["ab"] * 200


def test_a_plain_call_loads_nothing_heavy(pytestconfig):
    program = """
import asyncio, ssl, sys
ssl.create_default_context = None
from agentctl_shell.models import providers
assert "httpx" not in sys.modules
from support.raw_http import *
assert text_of(asyncio.run(pieces_of(*answer("ok")))) == "ok"
loaded = {"truststore", "httpcore", "anyio", "genai_prices", "certifi"} & set(sys.modules)
assert not loaded, loaded
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=pytestconfig.rootpath / "tests", capture_output=True)
    assert done.returncode == 0, done.stderr.decode()

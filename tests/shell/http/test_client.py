import asyncio
import socket
import ssl
from contextlib import aclosing

import pytest
import trustme

from agentctl_core.pieces import Stopped
from agentctl_core.wire.endpoint import HttpRequest
from agentctl_shell.http import proxy as proxy_module
from agentctl_shell.http.client import Network
from agentctl_shell.http.proxy import proxy_for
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
    in_loop,
    pieces_of,
    say,
    text_of,
    whole,
)


@pytest.fixture
def authority(tmp_path):
    ca = trustme.CA()
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")

    def server_context(name="127.0.0.1"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        ca.issue_cert(name).configure_cert(context)
        return context

    return str(tmp_path / "ca.pem"), server_context


@pytest.fixture
def far(monkeypatch):
    """The servers here pass for other machines, which a proxy may reach."""
    monkeypatch.setattr(proxy_module, "is_loopback", lambda host: False)


class Tunnel(Server):
    """A proxy that answers CONNECT by joining its caller to one loopback server."""

    def __init__(self, target):
        super().__init__()
        self.target = target

    async def respond(self, head, reader, writer):
        async def pipe(source, sink):
            try:
                while data := await source.read(65536):
                    sink.write(data)
            finally:
                sink.close()

        self.heads.append(head.decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
@in_loop
async def test_tls_with_a_private_authority(authority, variable):
    pem, context = authority
    long = "x" * 2_000_000
    scripts = answer("a"), answer(long), [HANG_UP], [HEAD, chunk(say("cut")), HANG_UP]
    async with Server(*scripts, tls=context()) as server, client(server.url, env={variable: pem}) as models:
        assert [text_of(await ask(models, prompt=long)) for _ in range(3)] == ["a", long, "cut"]
    assert server.connections == 2


@pytest.mark.parametrize("proxied", [False, True])
@pytest.mark.parametrize(("trusted", "name"), [(False, "127.0.0.1"), (True, "other.test")])
@in_loop
async def test_a_bad_certificate_is_final(far, authority, trusted, name, proxied):
    pem, context = authority
    async with Server(answer("a"), tls=context(name)) as server, Tunnel(server) as proxy:
        env = {"SSL_CERT_FILE": pem * trusted, "HTTPS_PROXY": f"127.0.0.1:{proxy.port}" * proxied}
        async with client(server.url, env=env) as models:
            (failure,) = await ask(models)
    assert (failure.retryable, server.heads, proxy.connections) == (False, [], proxied)
    assert "SSL_CERT_FILE" in failure.message


@pytest.mark.parametrize(
    ("variable", "value"),
    [("SSL_CERT_FILE", "/no/such.pem"), ("SSL_CERT_FILE", __file__), ("HTTPS_PROXY", "ftp://me:hunter2@127.0.0.1")],
)
@in_loop
async def test_a_bad_variable_is_named(far, authority, variable, value):
    async with Server(answer("a"), tls=authority[1]()) as server, client(server.url, env={variable: value}) as models:
        (failure,) = await ask(models)
    assert not failure.retryable and variable in failure.message and "hunter2" not in failure.message


@in_loop
async def test_https_goes_through_a_tunnel_that_is_kept_and_reopened(far, authority):
    pem, context = authority
    async with Server(answer("a"), [HANG_UP], answer("b"), tls=context()) as server, Tunnel(server) as proxy:
        env = {"SSL_CERT_FILE": pem, "https_proxy": f"http://me:pw@127.0.0.1:{proxy.port}"}
        async with client(server.url, env=env) as models:
            assert text_of(await ask(models)) == "a"
            await asyncio.gather(*models._network._lingering)  # the connection is back in the pool
            assert text_of(await ask(models)) == "b"
    assert (len(server.heads), proxy.connections) == (3, 2)
    assert proxy.heads[0].startswith(f"CONNECT 127.0.0.1:{server.port}")
    assert "Basic bWU6cHc=" in proxy.heads[0] and KEY not in proxy.heads[0]


@in_loop
async def test_a_proxy_that_refuses(far, authority):
    async with (
        Server(answer("a"), tls=authority[1]()) as server,
        Server(whole(b"", 407)) as proxy,
        client(server.url, env={"ALL_PROXY": f"http://127.0.0.1:{proxy.port}"}) as models,
    ):
        (failure,) = await ask(models)
    assert not failure.retryable and "407" in failure.message


@pytest.mark.parametrize(("no_proxy", "who"), [("", "proxy"), ("example.test, 127.0.0.1", "server")])
@in_loop
async def test_plain_http_and_no_proxy(far, no_proxy, who):
    async with (
        Server(answer("server")) as server,
        Server(answer("proxy")) as proxy,
        client(server.url, env={"HTTP_PROXY": f"http://127.0.0.1:{proxy.port}", "NO_PROXY": no_proxy}) as models,
    ):
        assert text_of(await ask(models)) == who


@pytest.mark.parametrize(
    ("no_proxy", "host", "exempt"),
    [
        ("*", "a.test", True),
        ("A.test", "api.a.test", True),
        (".a.test", "a.test", True),
        ("*.a.test", "api.a.test", True),
        ("a.test", "ba.test", False),
        ("a.test:443", "a.test", True),
        ("a.test:8443", "a.test", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "11.1.2.3", False),
        ("fd00::1", "[fd00::1]:8080", True),
        ("[fd00::1]:8080", "[fd00::1]:8080", True),
        *(("", host, True) for host in ("LocalHost.", "a.localhost", "127.9.9.9", "127.1", "0.0.0.0:1", "[::1]")),
        ("", "[::ffff:127.0.0.1]", True),
        *(("", host, False) for host in ("localhost.test", "notlocalhost", "127.0.0.1.test", "128.0.0.1")),
    ],
)
def test_no_proxy_entries(no_proxy, host, exempt):
    proxy = proxy_for(f"https://{host}/v1", {"HTTPS_PROXY": "p", "no_proxy": no_proxy})
    assert proxy == (None if exempt else "p")


@in_loop
async def test_a_server_on_this_machine_is_reached_directly():
    async with Server(answer("server")) as server, Server(answer("proxy")) as proxy:
        env = {"HTTP_PROXY": proxy.url, "ALL_PROXY": proxy.url}
        async with client(server.url, env=env) as models:
            assert text_of(await ask(models)) == "server"


@pytest.mark.parametrize("proxied", [False, True])
@in_loop
async def test_tcp_probes_a_quiet_connection(far, monkeypatch, proxied):
    options, real = [], socket.socket.setsockopt
    async with Server(answer("a")) as server, client(server.url, env={"HTTP_PROXY": server.url * proxied}) as models:
        monkeypatch.setattr(socket.socket, "setsockopt", lambda *all: options.append(all[1:]) or real(*all))
        assert text_of(await ask(models)) == "a"
    assert {(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1), (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 60)} <= {*options}


@in_loop
async def test_a_kept_connection_that_fails_late_is_not_tried_again_in_silence(monkeypatch):
    monkeypatch.setattr("agentctl_shell.http.transport.STALE_SECONDS", 0)
    async with Server(answer("a"), [HANG_UP], answer("b")) as server, client(server.url) as models:
        await ask(models)
        (failure,) = await ask(models)
    assert (failure.kind, failure.retryable, len(server.heads)) == ("network", True, 2)


@in_loop
async def test_a_reply_that_came_during_a_suspension_has_not_timed_out(monkeypatch):
    async def suspend():
        loop = asyncio.get_running_loop()
        monkeypatch.setattr(loop, "time", lambda real=loop.time: real() + 20)
        for _ in range(10):  # Timers get their turn before the rest is read.
            await asyncio.sleep(0)

    script = [HEAD + chunk(say("a")), suspend, chunk(ending()) + LAST_CHUNK]
    assert (await pieces_of(*script, idle_timeout=10))[-1] == Stopped("end_turn")


@in_loop
async def test_a_given_address_is_connected_to_under_the_urls_name(authority):
    pem, context = authority
    async with (
        Server(whole(b""), tls=context("a.test")) as server,
        aclosing(Network({"SSL_CERT_FILE": pem})) as network,
    ):
        response = await network.send(
            HttpRequest("GET", f"https://a.test:{server.port}/", {}, b""), address="127.0.0.1"
        )
    assert response.status_code == 200 and "a.test" in server.heads[0]

"""Only the loopback server of these tests is ever connected to: names are resolved by a table."""

import asyncio
import gzip
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from agentctl_core.effects import Execute
from agentctl_core.settings import Rules
from agentctl_shell.ports import CallContext
from agentctl_shell.redaction import Redactor
from agentctl_shell.tools import fetch

HTML = {"content-type": "text/html"}
NAMES = {"127.0.0.1": "127.0.0.1", "docs.test": "127.0.0.1", "other.test": "127.0.0.1", "inner.test": "10.9.8.7"}
LOCAL = "fetch(127.0.0.1)"


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.pages, self.asked, self.looked_up, self.is_closing = {}, [], [], threading.Event()

    def url(self, path, host="127.0.0.1"):
        return f"http://{host}:{self.server_port}{path}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.headers["host"].partition(":")[0] + self.path)
        if self.path == "/stall":
            self.server.is_closing.wait()
            return
        status, headers, body = self.server.pages.get(self.path, (404, {}, b"No such page"))
        self.send_response(status)
        for name, value in (headers | {"content-length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def site(monkeypatch):
    connect = socket.socket.connect

    def resolve(host, port, *_, **__):
        server.looked_up.append(host)
        if host not in NAMES:
            raise socket.gaierror(socket.EAI_NONAME, "Name not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (NAMES[host], port or 0))]

    def only_to_the_site(self, address):
        assert address == server.server_address
        connect(self, address)

    with Site() as server:
        monkeypatch.setattr(socket, "getaddrinfo", resolve)
        monkeypatch.setattr(socket.socket, "connect", only_to_the_site)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.is_closing.set()
        server.shutdown()


def get(url, allow=(LOCAL,), deny=(), **more):
    call = Execute("t", "c", "k", 1, "fetch", {"url": url, **more}, 30, rules=Rules(allow=allow, deny=deny))
    return asyncio.run(fetch.FetchTool({}, Redactor()).run(call, CallContext(Path(), asyncio.Event(), print)))


def test_a_page_comes_as_markdown(site):
    html = '<meta charset="cp1252"><script>x()</script><h1>Café</h1><a href="b">Next</a><img src="data:,x" alt="i">'
    site.pages = {"/": (302, {"location": "/d/a"}, b""), "/d/a": (200, HTML, html.encode("cp1252"))}
    expected = f"[Redirected to {site.url('/d/a')}]\n# Café\n\n[Next]({site.url('/d/b')})![i]()"
    assert get(site.url("/")).output == expected


def test_a_long_page_comes_in_parts_up_to_the_limit(site):
    site.pages["/"] = (200, {"content-encoding": "gzip"}, gzip.compress(b"x" * 20_000 + b"y" * 9_000_000))
    assert get(site.url("/")).output == "x" * 20_000 + "\n[Part 1 of 150. Continue with part=2.]"
    assert get(site.url("/"), part=150).output == "y" * 20_000 + "\n[The rest is beyond 3 MB, the limit for a page.]"
    assert "past the end" in get(site.url("/"), part=151).output


@pytest.mark.parametrize(
    ("target", "allow", "deny", "looked_up"),
    [
        ("other.test", (LOCAL,), (), False),
        ("other.test", (LOCAL, "fetch"), ("fetch(other.*)",), False),
        ("inner.test", (LOCAL, "fetch"), (), True),
    ],
)
def test_a_redirect_is_judged_before_it_is_followed(site, target, allow, deny, looked_up):
    site.pages["/"] = (302, {"location": site.url("/on", target)}, b"")
    assert get(site.url("/"), allow, deny).outcome == "denied"
    assert (site.asked, target in site.looked_up) == (["127.0.0.1/"], looked_up)


def test_a_name_needs_a_rule_for_its_private_address_and_is_resolved_once(site):
    site.pages["/"] = (200, {}, b"inside")
    refusal = get(site.url("/", "docs.test"), ("fetch(docs.test)",))
    assert (refusal.outcome, site.asked) == ("denied", []) and LOCAL in refusal.output
    site.looked_up.clear()
    assert get(site.url("/", "docs.test"), ("fetch(docs.test)", LOCAL)).output == "inside"
    assert (site.asked, site.looked_up) == (["docs.test/"], ["docs.test"])


@pytest.mark.parametrize(
    ("path", "word"),
    [
        ("/no", "404"),
        ("/loop", "more than 10"),
        ("/file", "not a URL"),
        ("/zip", "application/zip"),
        ("/stall", "longer"),
    ],
)
def test_what_goes_wrong_is_named(site, monkeypatch, path, word):
    monkeypatch.setattr(fetch, "MAX_SECONDS", 0.05 if path == "/stall" else 60)
    site.pages["/loop"] = (302, {"location": "/loop"}, b"")
    site.pages["/file"] = (302, {"location": "file:///nothing"}, b"")
    site.pages["/zip"] = (200, {"content-type": "application/zip"}, b"PK\3\4\0\0")
    result = get(site.url(path))
    assert result.is_error and word in result.output


@pytest.mark.parametrize("url", ["", "docs.test", "ftp://docs.test/", "http://[", "http://absent.test/"])
def test_a_bad_url_is_an_error(site, url):
    assert (get(url, ("fetch",)).outcome, site.asked) == ("error", [])

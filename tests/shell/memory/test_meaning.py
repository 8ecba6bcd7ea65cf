import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agentctl_shell.errors import AgentctlError, UsageError
from agentctl_shell.paths import cache_dir

KEY = "sk-embed-0123456789abcdef"
TOPICS = (("cat", "kitten"), ("car", "engine"))


class Embeddings(BaseHTTPRequestHandler):
    """One dimension for each topic. The rows come back in reverse, as their `index` allows."""

    def do_POST(self):
        texts = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
        self.server.asked += [(self.path, self.headers["authorization"], text) for text in texts]
        vectors = [[5 * any(word in text for word in topic) for topic in TOPICS] + [1] for text in texts]
        rows = [{"index": number, "embedding": each} for number, each in enumerate(vectors)]
        body = self.server.body or json.dumps({"data": rows[::-1]}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_HEAD(self):
        self.send_error(404)

    def log_message(self, *_):
        pass


@pytest.fixture
def hosted(owner, user):
    with ThreadingHTTPServer(("127.0.0.1", 0), Embeddings) as server:
        server.asked, server.body, server.url = [], b"", f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        config = f'[providers.vec]\ndialect = "openai-chat"\nbase_url = "{server.url}/v1"\nkey_env = "VEC_KEY"\n'
        owner.env |= {"VEC_KEY": KEY, "AGENTCTL_CONFIG": str(user.write("vec.toml", config))}
        yield server
        server.shutdown()


def test_a_named_provider_embeds_each_text_once_and_gets_no_secret(owner, hosted):
    owner.env["DB_PASSWORD"] = "correct-horse-battery-9"
    owner.run("pet", "Feed the cat.", "The cat is fed with correct-horse-battery-9.")
    owner.run("again", "Feed the cat.", "The cat is gone.")
    owner.run("garage", "Wash the car.", "The car is clean.")
    assert (owner.found("kitten"), hosted.asked) == ([], [])
    assert owner.found("kitten", embedder="vec/small") == ["again", "pet"]
    assert owner.found("engine", embedder="vec/small") == ["garage"]
    paths, keys, texts = zip(*hosted.asked, strict=True)
    assert (set(paths), set(keys)) == ({"/v1/embeddings"}, {f"Bearer {KEY}"})
    assert len(texts) == len(set(texts)) == 7 and "horse" not in "".join(texts)


def test_words_and_meaning_add_up(owner, hosted):
    owner.run("both", "A kitten.", "A kitten.")
    owner.run("meaning", "A cat.", "A cat.")
    assert owner.found("kitten", embedder="vec/small") == ["both", "meaning"]


@pytest.mark.parametrize("body", [b"<html>", b"[]", b'{"data": []}', b'{"data": [{"embedding": [null]}]}'])
def test_a_reply_without_vectors_fails_a_search_but_not_a_recall(owner, hosted, body):
    owner.run("pet", "Feed the cat.")
    hosted.body = body
    with pytest.raises(AgentctlError, match="vec/small did not give a vector for each text"):
        owner.search("cat", embedder="vec/small")
    assert [each["session"] for each in owner.recall("cat", embedder="vec/small")] == ["pet"]
    assert ["by words alone" in each for each in owner.notices] == [True]


def test_without_the_model_the_default_is_words(owner, hosted):
    owner.run("pet", "Feed the cat.")
    del owner.env["AGENTCTL_EMBEDDER"]
    owner.env["HF_ENDPOINT"] = hosted.url
    assert (owner.found("cat"), hosted.asked) == (["pet"], [])
    assert "by words alone" in owner.notices[-1] and "Could not download" in owner.notices[-1]
    assert owner.found("cat") == ["pet"] and "last download did not finish" in owner.notices[-1]
    with pytest.raises(AgentctlError, match="Could not download"):
        owner.search("cat", embedder="local")


def test_a_provider_without_embeddings_is_refused(owner):
    owner.run("pet", "Feed the cat.")
    owner.env["ANTHROPIC_API_KEY"] = KEY
    with pytest.raises(UsageError, match="embed"):
        owner.search("cat", embedder="anthropic/m")


@pytest.mark.service
def test_the_real_model_finds_what_shares_no_word(owner):
    owner.run("tls", "Why is the site down?", "The TLS certificate expired on the proxy.")
    owner.run("food", "What is for lunch?", "Tomato soup and bread.")
    owner.run("money", "Add up the invoices.", "They come to 1,250 francs.")
    owner.call("remember", {"text": "Never deploy on a Friday."})
    owner.call("remember", {"text": "The office dog is called Rex."})
    queries = {"https encryption problem": "tls", "midday meal": "food", "total billing amount": "money"}
    assert [owner.found(query) for query in queries] == [[], [], []]

    del owner.env["AGENTCTL_EMBEDDER"]
    owner.env |= {name: value for name, value in os.environ.items() if name.startswith(("HF_", "SSL_"))}
    owner.env["XDG_CACHE_HOME"] = str(cache_dir(os.environ).parent)
    assert {query: owner.found(query)[0] for query in queries} == queries
    assert owner.found("photosynthesis in ferns") == []
    assert [each["text"] for each in owner.recall("pet name") if "note" in each] == ["The office dog is called Rex."]

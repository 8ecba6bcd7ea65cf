import hashlib
import os
import shlex
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support import fake_llama_server


@pytest.fixture
def env(tmp_path):
    """An empty cache, and a fake llama-server on the PATH."""
    program = tmp_path / "bin" / "llama-server"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-I", fake_llama_server.__file__])} "$@"\n')
    program.chmod(0o755)
    return {
        "PATH": f"{program.parent}:{os.defpath}",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "HOME": str(tmp_path),
        "FAKE_REPORT": str(tmp_path / "report.json"),
    }


class HubHandler(BaseHTTPRequestHandler):
    """Like Hugging Face: a redirect that carries the hash, then storage that takes ranges."""

    def do_HEAD(self):
        hub = self.server
        name = self.path.removeprefix("/storage").removeprefix("/owner/repo/resolve/main/")
        hub.tokens.add(self.headers["authorization"])
        if name not in hub.files:
            return self.answer(404, {})
        content = hub.files[name]
        if not self.path.startswith("/storage"):
            digest = hashlib.sha256(content).hexdigest()
            facts = {"x-linked-etag": f'"{digest}"', "x-linked-size": len(content), "x-repo-commit": "0" * 40}
            return self.answer(302, {"location": f"http://localhost:{hub.server_port}/storage{self.path}", **facts})
        if self.command == "HEAD":
            return self.answer(200, {"content-length": len(content)})
        return self.send_content(content, hub.faults.pop(0) if hub.faults else None)

    do_GET = do_HEAD

    def send_content(self, content, fault):
        start = int(self.headers.get("range", "bytes=0-")[6:-1])
        self.server.starts.append(start)
        body = content[start:][::-1] if fault == "corrupt" else content[start:]
        self.answer(206 if start else 200, {"content-length": len(body)})
        if fault in ("drop", "stall"):
            self.wfile.write(body[:1000])
            if fault == "drop" or not self.server.go_on.wait(10):
                return None
            body = body[1000:]
        return self.wfile.write(body)

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(env):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.files = {"m.gguf": b"GGUF" + b"".join(b"%d," % n for n in range(5000))}
        server.faults, server.starts, server.tokens, server.go_on = [], [], set(), threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        env["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        yield server
        server.go_on.set()
        server.shutdown()

"""Runs A2A's TCK against `agentctl serve`: `a2a_tck.py CHECKOUT`, where the TCK is installed in CHECKOUT/.venv.

The TCK can't be given a token. So it also loads this file, as a pytest plugin that adds one.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import httpx

FEWEST_PASSES = 122


def pytest_configure(config):
    build_request = httpx.Client.build_request

    def build_with_token(*arguments, **named):
        request = build_request(*arguments, **named)
        if request.url.netloc == httpx.URL(config.getoption("--sut-host")).netloc:
            request.headers.setdefault("authorization", f"Bearer {os.environ['AGENTCTL_SERVE_TOKEN']}")
        return request

    httpx.Client.build_request = build_with_token


def main(checkout):
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from support.a2a_server import Server
    from support.model import ScriptedModel
    from support.user import User

    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        user, report = User(Path(folder), model), Path(folder, "report.xml")
        try:
            options = ["-p", "a2a_tck", "--sut-host", Server(user).url, "--junitxml", report, "-q", "--tb=line"]
            env = user.env | {"PYTHONPATH": str(Path(__file__).parent)}
            subprocess.run([checkout / ".venv/bin/pytest", "tests/compatibility", *options], cwd=checkout, env=env)
        finally:
            user.leave()
        counts = ElementTree.parse(report).find("testsuite").attrib
    passes = int(counts["tests"]) - sum(int(counts[name]) for name in ("failures", "errors", "skipped"))
    return None if passes >= FEWEST_PASSES else f"Only {passes} tests passed, and {FEWEST_PASSES} should."


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute()))

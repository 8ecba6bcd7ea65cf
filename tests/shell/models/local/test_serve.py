import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from agentctl_shell.errors import AgentctlError, UsageError
from agentctl_shell.models.local import server
from agentctl_shell.models.local.serve import serve
from support.user import until

RUN = """
import asyncio, os, signal, sys
from agentctl_shell.models.local.serve import serve

async def main():
    # A plain handler could run inside the other print, which is not reentrant.
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, lambda: print("interrupted", flush=True))
    async with serve(sys.argv[1], os.environ, print) as started:
        print(started.base_url, flush=True)
        await asyncio.to_thread(sys.stdin.read)

asyncio.run(main())
"""


@pytest.fixture
def model(tmp_path):
    (tmp_path / "m.gguf").write_bytes(b"GGUF")
    return str(tmp_path / "m.gguf")


@pytest.fixture
def run(model, env):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", RUN, model], env=env, text=True, process_group=0, **pipes) as process:
        process.url = process.stdout.readline().strip()
        assert answers(process.url)
        yield process
        process.kill()


def start(model, env):
    async def once():
        async with serve(model, env, print) as started:
            assert answers(started.base_url)
            return started

    return asyncio.run(once())


def answers(url):
    try:
        return httpx.get(url, trust_env=False, verify=False).status_code == 401
    except httpx.TransportError:
        return False


def report(env):
    return json.loads(Path(env["FAKE_REPORT"]).read_text())


def assert_gone(env):
    with pytest.raises(ProcessLookupError):
        os.kill(report(env)["pid"], 0)


def test_each_run_has_a_private_server_that_ends_with_it(model, env, capfd):
    first, second = start(model, env), start(model, env)
    assert second.base_url.startswith("http://127.0.0.1:") and second.base_url.endswith("/v1")
    assert first.key != second.key
    assert second.key not in str(report(env)["argv"])
    assert capfd.readouterr() == ("", "")
    assert_gone(env)


@pytest.mark.parametrize(("setting", "tokens"), [("", 32768), (" 4096 ", 4096)])
def test_the_context(model, env, setting, tokens):
    assert start(model, env | {"AGENTCTL_LOCAL_CONTEXT": setting}).context_window == tokens


@pytest.mark.parametrize("setting", ["32k", "0", "-1", "1e4", "9" * 20])
def test_a_wrong_context(model, env, setting):
    with pytest.raises(UsageError, match="AGENTCTL_LOCAL_CONTEXT"):
        start(model, env | {"AGENTCTL_LOCAL_CONTEXT": setting})


def test_a_failed_start_shows_the_end_of_the_log_as_plain_text(model, env):
    with pytest.raises(AgentctlError, match="exited with status 3") as failure:
        start(model, env | {"FAKE_FAULT": "crash"})
    assert str(failure.value).endswith("  filler\n  unknown architecture [key]")
    assert "early line" not in str(failure.value)


def test_a_port_lost_to_another_program_is_replaced(model, env):
    assert start(model, env | {"FAKE_FAULT": "port taken"}).context_window == 32768


def test_a_server_that_never_gets_ready(model, env, monkeypatch):
    monkeypatch.setattr(server, "START_SECONDS", 0.2)
    with pytest.raises(AgentctlError, match="was not ready"):
        start(model, env | {"FAKE_FAULT": "hang"})


def test_cancelling_the_start_stops_the_server(model, env):
    async def cancel_midway():
        task = asyncio.create_task(serve(model, env | {"FAKE_FAULT": "hang"}, print).__aenter__())
        while not Path(env["FAKE_REPORT"]).exists():
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(asyncio.wait_for(cancel_midway(), 20))
    assert_gone(env)


def test_an_error_of_the_run_passes_through_unchanged(model, env):
    async def fail():
        async with serve(model, env, print):
            raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        asyncio.run(fail())
    assert_gone(env)


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_the_server_ends_with_a_killed_run(run, kill):
    kill(run.pid, signal.SIGKILL)
    assert run.communicate(timeout=10) == ("", "")
    until(lambda: not answers(run.url))


def test_ctrl_c_leaves_the_server_to_the_run(run, env):
    assert os.getpgid(report(env)["pid"]) != run.pid
    os.killpg(run.pid, signal.SIGINT)
    assert run.stdout.readline() == "interrupted\n"
    assert answers(run.url)
    assert run.communicate(timeout=10) == ("", "")
    assert not answers(run.url)


@pytest.mark.parametrize(("module", "name"), [("gguf", ""), ("rattler", "owner/repo:m.gguf")])
def test_a_missing_extra_is_named_before_any_download(hub, env, monkeypatch, module, name):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match="`local` extra"):
        start(name, env | {"PATH": ""} if name else env)
    assert hub.starts == []


def test_a_cache_that_cannot_be_written(hub, env, model):
    with pytest.raises(AgentctlError, match="XDG_CACHE_HOME"):
        start("owner/repo:m.gguf", env | {"XDG_CACHE_HOME": model})

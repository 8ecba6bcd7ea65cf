import asyncio
import json
import os
import subprocess

import httpx
import pytest

from agentctl_shell.errors import AgentctlError
from agentctl_shell.models.local import program, starter
from agentctl_shell.models.local.serve import serve

pytestmark = pytest.mark.service

READ = {
    "name": "read",
    "description": "Read a file.",
    "parameters": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
}


async def deltas(client, messages):
    body = {"messages": messages, "tools": [{"type": "function", "function": READ}], "stream": True}
    lines = (await client.post("chat/completions", json=body)).raise_for_status().text.splitlines()
    return [json.loads(line[6:])["choices"][0]["delta"] for line in lines if line.startswith("data: {")]


def test_the_starter_calls_a_tool_and_answers_from_its_result():
    async def converse():
        async with serve("", os.environ, print) as server, httpx.AsyncClient(timeout=300, trust_env=False) as client:
            assert server.context_window == 8192
            client.base_url = server.base_url
            assert (await client.post("chat/completions", json={})).status_code == 401
            client.headers["authorization"] = f"Bearer {server.key}"

            messages = [{"role": "user", "content": "Read note.txt and tell me the secret word."}]
            pieces = [call for delta in await deltas(client, messages) for call in delta.get("tool_calls", [])]
            call, arguments = pieces[0], "".join(piece["function"]["arguments"] for piece in pieces)
            assert (call["function"]["name"], json.loads(arguments)) == ("read", {"path": "note.txt"})

            call["function"]["arguments"] = arguments
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": "The secret word is marmalade."})
            assert "marmalade" in "".join(delta.get("content") or "" for delta in await deltas(client, messages))

    asyncio.run(converse())


def test_a_model_given_by_path_reports_the_context_that_it_really_has():
    async def context():
        path = await starter.obtain(os.environ, print)
        async with serve(str(path), {**os.environ, "AGENTCTL_LOCAL_CONTEXT": "40000"}, print) as server:
            return server.context_window

    assert asyncio.run(context()) == 32768  # all that the model was trained for


def test_a_damaged_model_shows_the_servers_log(tmp_path):
    (tmp_path / "m.gguf").write_bytes(b"GGUF and no more")
    with pytest.raises(AgentctlError, match="failed to load model"):
        asyncio.run(serve(str(tmp_path / "m.gguf"), os.environ, print).__aenter__())


def test_an_interrupted_install_is_finished_by_the_next_run(tmp_path):
    env = {**os.environ, "XDG_CACHE_HOME": str(tmp_path), "PATH": ""}

    async def interrupt():
        task = asyncio.create_task(program.obtain(env, print))
        while not task.done() and not any(tmp_path.glob("agentctl/local/llama.cpp/lib/*")):
            await asyncio.sleep(0.02)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(interrupt())
    installed = asyncio.run(program.obtain(env, print))
    assert subprocess.run([installed, "--version"], capture_output=True).returncode == 0
    assert asyncio.run(program.obtain(env, pytest.fail)) == installed

"""`Agent` inside other people's event loops, threads and servers."""

import asyncio
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import httpx
import pytest
import uvicorn
import uvloop
from fastapi import FastAPI
from fastapi.responses import StreamingResponse

from agentctl import Agent, tool
from agentctl.testing import Call, Script
from support.model import say, use, words
from support.programs import completions, in_a_loop


def in_a_thread(agent):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(agent.run_sync, "Go.").result()


def in_a_notebook(agent):
    async def cell():
        return agent.run_sync("Go.")

    return asyncio.run(cell())


@pytest.mark.parametrize("host", [lambda agent: uvloop.run(agent.run("Go.")), in_a_thread, in_a_notebook])
def test_a_run_with_a_command_completes(host, model):
    model.will(use(("bash", {"command": "echo a"})), say("done"))
    result = host(Agent(allow=["bash"], retries=0))
    assert (result.text, [(each, text.strip()) for each, text in completions(result.events)]) == ("done", [("ok", "a")])


def test_an_interrupted_cell_cancels_its_run_and_tools_see_its_context():
    caller, seen = ContextVar("caller"), []

    @tool(effect="read")
    async def wait() -> None:
        seen.append(caller.get())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await asyncio.Event().wait()

    async def cell():
        caller.set("ada")
        with pytest.raises(KeyboardInterrupt):
            agent.run_sync("Go.", id="s")
        return await agent.session("s")

    agent, loop = Agent(model=Script(Call("wait")), tools=[wait]), asyncio.new_event_loop()
    session = loop.run_until_complete(cell())  # As a kernel does, it leaves Ctrl-C to Python.
    loop.close()
    assert (session.status, session.events[-1].exit_code, seen) == ("cancelled", 130, ["ada"])


@in_a_loop
async def test_a_web_client_that_goes_away_leaves_the_session_free_and_resumable(model):
    model.will([*words("a"), 60], say("done"))
    agent, app = Agent(), FastAPI()

    @app.get("/")
    async def ask():
        return StreamingResponse(
            event.text async for event in agent.stream("Go.", id="s") if event.type == "text_delta"
        )

    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, serving = f"http://127.0.0.1:{listener.getsockname()[1]}", asyncio.create_task(server.serve([listener]))
        async with httpx.AsyncClient(trust_env=False, timeout=60) as client, client.stream("GET", url) as response:
            assert await anext(response.aiter_text()) == "a"
        while (status := (await agent.session("s")).status) == "running":
            await asyncio.sleep(0.01)
        server.should_exit = True
        await serving
    assert (status, (await agent.resume("s")).text) == ("cancelled", "done")

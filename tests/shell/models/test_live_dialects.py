"""The real starter model, through each dialect that llama-server speaks."""

import asyncio
import os

import attrs
import pytest

from agentctl_core.effects import CallModel
from agentctl_core.messages import Prompt, Reply, Results, ToolCall, ToolResult
from agentctl_core.pieces import CallClosed, CallOpened, Metered, NativeBlock, Stopped
from agentctl_core.settings import ToolSpec
from agentctl_shell.models.local.serve import serve
from support.raw_http import client, text_of

pytestmark = pytest.mark.service

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
QUESTION = Prompt("Read note.txt and tell me the number in it.")


async def reply_to(models, request):
    pieces = [piece async for received in models.call(request) for piece in received.pieces]
    assert isinstance(pieces[-1], Stopped), pieces[-1]
    return pieces


def only(kind, pieces):
    return [piece for piece in pieces if isinstance(piece, kind)]


async def round_trip(models, model, stream):
    tools = (ToolSpec("read", "Read a file.", SCHEMA),)
    request = CallModel(
        "t", model, "Be brief.", (QUESTION,), tools, stream=stream, temperature=0, max_output_tokens=100
    )
    pieces = await reply_to(models, request)
    (opened,), (closed,) = only(CallOpened, pieces), only(CallClosed, pieces)
    assert (opened.name, closed.input) == ("read", {"path": "note.txt"})

    call = ToolCall(opened.wire_id, opened.name, closed.input, opened.index, opened.wire_id)
    reply = Reply(model, calls=(call,), native=tuple(piece.block for piece in only(NativeBlock, pieces)))
    messages = (QUESTION, reply, Results(((call, ToolResult("The number is 4711.")),)))
    pieces = await reply_to(models, attrs.evolve(request, messages=messages))
    assert "4711" in text_of(pieces)
    assert only(Metered, pieces)[-1].usage.input_tokens > 50
    return only(Metered, pieces)[-1]


@pytest.mark.parametrize("provider", ["openai-chat", "openai", "anthropic", "llamacpp"])
def test_a_tool_round_trip(provider):
    async def converse():
        async with serve("", os.environ, print) as server:
            env = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "LLAMA_API_KEY"), server.key)
            async with client(server.base_url, f"{provider}/x", env) as models:
                for stream in (True, False):
                    await round_trip(models, f"{provider}/x", stream)
                assert await models.list_models(provider)

    asyncio.run(converse())


def test_local_starts_its_own_server():
    async def converse():
        async with client(None, "local", os.environ) as models:
            return await round_trip(models, "local", stream=True)

    metered = asyncio.run(converse())
    assert (metered.cost_usd, metered.context_window) == (0.0, 8192)

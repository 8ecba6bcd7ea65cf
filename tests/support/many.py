"""What the tests of batches and flows share."""

import asyncio
import os
from functools import partial

import pytest

from agentctl import Agent
from support.model import say


def asked(request):
    return next(message["content"] for message in request["messages"] if message["role"] == "user")


def shout(request):
    return say(asked(request).upper())


@pytest.fixture
def agent(user, model, monkeypatch):
    """Makes an Agent in the user's place, whose model repeats each prompt in capitals."""
    for name in os.environ.keys() - user.env.keys():
        monkeypatch.delenv(name)
    for name, value in user.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(user.workspace)
    model.respond = shout
    return partial(Agent, retries=2)


def batch(agent, items, template="{{item}}", **how):
    async def collect():
        return [each async for each in agent.batch(items, template, **{"id": "b", **how})]

    return asyncio.run(collect())

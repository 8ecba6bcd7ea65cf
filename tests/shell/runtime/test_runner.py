"""Ports that misbehave must neither hang the runner nor bend its contract."""

import asyncio
from pathlib import Path

import pytest
from attrs import evolve

from agentctl.testing.scenario import READ, call
from agentctl_core.inputs import Begin, Steer
from agentctl_core.journal.format import Header
from agentctl_core.messages import Prompt, Results
from agentctl_core.pieces import Stopped
from agentctl_core.settings import Hook, Settings
from agentctl_core.state import State
from agentctl_shell.errors import StoreError
from agentctl_shell.ports import Received, Tool
from agentctl_shell.redaction import Redactor
from agentctl_shell.runtime.executor import Ports
from agentctl_shell.runtime.inbox import Inbox, post
from agentctl_shell.runtime.journal import Journal, Stored
from agentctl_shell.runtime.runner import Runner
from agentctl_shell.stores.memory import MemoryStore


class Reader:
    """A model that reads once."""

    async def call(self, request):
        has_read = isinstance(request.messages[-1], Results)
        yield Received((Stopped("end_turn"),) if has_read else (*call("a", "read"), Stopped("tool_use")))


class Raising(Tool):
    def __init__(self, error):
        self._error = error

    async def fail(self, *_):
        raise self._error

    run = prepare = fail


def run(offered=None, guards=None, store=None, letter=None, **settings):
    async def go(store):
        lease, inbox = await store.acquire("s", create=True), Inbox(store, "s", int, Redactor())
        if letter:
            await post(store, "s", letter)
        ports = Ports(Reader(), offered or {}, guards or {}, None, Redactor(), Path(), "", int)
        runner = Runner("s", State(), Journal(lease, Header("journal", "s"), Stored()), inbox, ports, events.extend)
        first = Settings("p/m", **{"tools": (READ,), **settings})
        async with asyncio.timeout(10):
            await runner.run(Begin(0, "seed", first, Prompt("Go."), tuple(await inbox.take())))

    events = []
    asyncio.run(go(store or MemoryStore()))
    return events


def outcomes(events):
    return [each.get("outcome") or each["status"] for each in events if "outcome" in each or "status" in each]


@pytest.mark.parametrize("error", [RuntimeError, asyncio.CancelledError, SystemExit])
def test_whatever_a_tool_or_hook_raises_becomes_an_answer(error):
    tool = Raising(error)
    assert outcomes(run({"read": tool})) == ["error", "completed"]
    assert outcomes(run({"read": tool}, tools=(evolve(READ, prepares=True),))) == ["error", "completed"]
    assert outcomes(run(guards={"g": tool.fail}, hooks=(Hook("g", "before_tool"),))) == ["denied", "completed"]


def test_a_tool_that_this_process_lacks_is_an_error():
    assert outcomes(run()) == ["error", "completed"]


def test_a_letter_that_cannot_be_discarded_does_not_finish_the_run_twice():
    class Stubborn(MemoryStore):
        async def discard(self, session, letter):
            raise StoreError("Read-only.")

    assert outcomes(run(store=Stubborn(), letter=Steer(0, "", "Hi."), token_budget=0)) == ["limit"]

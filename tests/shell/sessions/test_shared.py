"""Runs of one `Sessions` share connections and servers, and only with runs that would have started the same."""

import asyncio
import json
import os
import sys
from contextlib import AsyncExitStack

import pytest
from attrs import evolve

from agentctl_shell import pool as pool_module
from agentctl_shell.pool import Pool
from agentctl_shell.ports import Environment
from agentctl_shell.sessions.request import StartRequest, UserMessage, new_session_id
from agentctl_shell.sessions.service import Sessions, store_for
from support.model import say, tool_results, use
from support.user import ROOT


def opened(user):
    return Sessions.open(Environment(store_for({}, user.env, user.workspace), user.env, user.workspace, print))


async def answer(sessions, environment=None, **options):
    request = StartRequest(new_session_id(), UserMessage("Go."), options=options)
    return (await sessions.start(request, environment=environment).outcome()).finished["text"]


def echo_of(tool, arguments):
    return lambda request: say(*tool_results(request)) if tool_results(request) else use((tool, arguments))


def test_runs_share_a_connection_and_pass_the_gate(user, model):
    connections, passed = [], []
    model.verify_request = lambda request, address: connections.append(address) or True

    def gate(attempt):
        passed.append(len(model.requests))
        return attempt

    async def main():
        async with opened(user) as sessions:
            for _ in range(8):
                await answer(sessions, evolve(sessions.environment, gate=gate))

    asyncio.run(main())
    assert passed == list(range(8)) and len(connections) < 8  # The end of a reply may still be on its way.


def test_a_server_is_shared_only_within_one_workspace_and_set_of_variables(user, model):
    server = {"command": sys.executable, "args": [str(ROOT / "tests/support/mcp_server.py")]}
    config = user.write("mcp.json", json.dumps({"mcpServers": {"s": server}}))
    options = {"mcp_config": [str(config)], "allow": ["*"]}
    model.respond = echo_of("mcp__s__pid", {})

    async def main():
        async with opened(user) as sessions:
            other_key = evolve(sessions.environment, env=user.env | {"OPENAI_API_KEY": "sk-another-key-12345"})
            together = await asyncio.gather(
                answer(sessions, **options),
                answer(sessions, **options),
                answer(sessions, **options, workspace=str(user.folder)),
                answer(sessions, other_key, **options),
            )
            return [*together, await answer(sessions, **options, max_turns=9)]

    first, second, elsewhere, keyed, later = pids = asyncio.run(main())
    assert first == second == later and len({first, elsewhere, keyed}) == 3
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


def test_a_key_that_an_earlier_run_fetched_is_masked_in_a_later_one(user, model):
    key = "sk-from-a-command-8142"
    (user.workspace / "key.txt").write_text(key)
    command = ["sh", "-c", f"echo x >> {user.workspace}/asked; cat {user.workspace}/key.txt"]
    config = user.write("c.toml", f"[providers.openai-chat]\nkey_command = {json.dumps(command)}")
    model.respond = echo_of("read", {"path": "key.txt"})

    async def main():
        async with opened(user) as sessions:
            return [await answer(sessions, config=str(config)) for _ in range(2)]

    first, second = asyncio.run(main())
    assert first == second and user.read("asked") == "x\n" and key not in json.dumps(model.requests)


class Parts:
    def __init__(self):
        self.started, self.closed, self.go, self.fault = 0, [], asyncio.Event(), None

    async def start(self, stack):
        number = self.started = self.started + 1
        stack.callback(self.closed.append, number)
        await self.go.wait()
        if self.fault:
            raise self.fault
        return number

    async def use(self, pool, key="k", **more):
        async with AsyncExitStack() as stack:
            return await pool.borrow(key, self.start, stack, **more)


def test_a_start_outlasts_the_run_that_asked_first_but_not_the_last():
    async def main():
        parts = Parts()
        async with Pool() as pool:
            first, second, alone = (asyncio.create_task(parts.use(pool, key)) for key in "aab")
            while parts.started < 2:
                await asyncio.sleep(0)
            first.cancel(), alone.cancel()
            await asyncio.wait([first, alone])
            parts.go.set()
            assert (await second, parts.closed) == (1, [2])
        assert parts.closed == [2, 1]

    asyncio.run(main())


def test_what_failed_is_unfit_or_was_long_unused_is_closed_and_started_afresh(monkeypatch):
    monkeypatch.setattr(pool_module, "MAX_IDLE", 1)

    async def main():
        parts = Parts()
        parts.go.set()
        async with Pool() as pool:
            parts.fault = ValueError()
            with pytest.raises(ValueError):
                await parts.use(pool)
            parts.fault = None
            assert [await parts.use(pool), await parts.use(pool), parts.closed] == [2, 2, [1]]
            assert (await parts.use(pool, is_fit=lambda _: False), parts.closed) == (3, [1, 2])
            assert (await parts.use(pool, "other"), parts.closed) == (4, [1, 2, 3])

    asyncio.run(main())


def test_only_with_a_memo_are_the_instructions_read_once_for_the_same_options(user, model):
    async def main():
        async with opened(user) as sessions:
            once = evolve(sessions.environment, memo={})
            for number, (environment, options) in enumerate(
                [(once, {}), (once, {}), (once, {"note": ["Hi."]}), (None, {})]
            ):
                (user.workspace / "AGENTS.md").write_text(f"Edition {number}")
                await answer(sessions, environment, **options)

    asyncio.run(main())
    assert [each["messages"][0]["content"].partition("Edition ")[2][0] for each in model.requests] == list("0023")

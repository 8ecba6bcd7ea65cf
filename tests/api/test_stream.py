"""However a program leaves a run, the session ends as cancelled and can be resumed."""

import asyncio
import signal
from contextlib import suppress

import pytest

from agentctl import Agent, coalesce
from support.model import say, use, words
from support.programs import in_a_loop, start_python
from support.user import until

STALL = [*words("a"), 60]


async def by_break(agent):
    async for event in agent.stream("hi", id="s"):
        if event.type == "text_delta":
            break


async def by_break_while_holding_the_stream(agent):
    agent.kept = agent.stream("hi", id="s")
    async for event in agent.kept:
        if event.type == "text_delta":
            break


async def by_exception(agent):
    with suppress(KeyError):
        async for event in agent.stream("hi", id="s"):
            if event.type == "text_delta":
                raise KeyError


async def by_callback(agent):
    with pytest.raises(ZeroDivisionError):
        await agent.run("hi", id="s", on_text=lambda _: 1 / 0)


async def by_task_cancel(agent):
    task = asyncio.create_task(agent.run("hi", id="s", on_text=lambda _: task.get_loop().call_soon(task.cancel)))
    with pytest.raises(asyncio.CancelledError):
        await task


async def by_closing_coalesce(agent):
    merged = coalesce(agent.stream("hi", id="s"), ms=1)
    async for event in merged:
        if event.type == "text_delta":
            await merged.aclose()


WAYS = [by_break, by_break_while_holding_the_stream, by_exception, by_callback, by_task_cancel, by_closing_coalesce]


@pytest.mark.parametrize("leave", WAYS)
@in_a_loop
async def test_the_same_run_can_follow_at_once(model, user, leave):
    model.will(STALL, say("done"))
    agent = Agent()
    await leave(agent)
    assert (await agent.run("hi", id="s")).text == "done"
    assert [each["status"] for each in user("events", "s").events("run_finished")] == ["cancelled", "completed"]


@in_a_loop
async def test_a_run_waits_for_its_reader(model, user):
    model.will(use(("write", {"path": "a.txt", "content": "A"})))
    stream = Agent(allow=["write"]).stream("hi")
    async for event in stream:
        if event.type == "message_started":
            await asyncio.sleep(0.3)
            break
    await stream.aclose()
    assert (user.read("a.txt"), user("events", stream.session).last["status"]) == ("", "cancelled")


@in_a_loop
async def test_the_session_is_free_when_its_last_event_comes():
    async for event in Agent().stream("hi"):
        if event.type == "run_finished":
            again = await Agent().resume(event.session, "more")
    assert again.status == "completed"


@in_a_loop
async def test_a_stream_that_is_never_read_starts_nothing(model, user):
    await Agent().stream("hi").aclose()
    assert not model.requests and not user.state.exists()


@pytest.mark.parametrize("last", ["run_started", "text_delta", "tool_executing"])
def test_a_program_may_exit_right_after_a_break(model, user, last):
    model.will(words("a") + use(("bash", {"command": "sleep 60"})))
    source = """
        import asyncio, sys
        from agentctl import Agent

        async def main():
            async for event in Agent(allow=["bash"]).stream("hi", id="s"):
                if event.type == sys.argv[1]:
                    break

        asyncio.run(main())
    """
    ran = user.wait(start_python(user, source, last), seconds=40)
    assert (ran.code, ran.err) == (0, "")
    assert user("events", "s").last["status"] == "cancelled"
    model.will(say("done"))
    assert user("resume", "s").out == "done\n"


def test_ctrl_c_cancels_run_sync_though_a_tool_hangs(model, user):
    model.will(use(("hang", {})))
    source = """
        import pathlib, time
        from agentctl import Agent, tool

        @tool(effect="read")
        def hang():
            pathlib.Path("hanging").write_text("yes")
            time.sleep(600)

        try:
            Agent(tools=[hang]).run_sync("hi", id="s")
        except KeyboardInterrupt:
            print("interrupted")
    """
    program = start_python(user, source)
    until(lambda: user.read("hanging"))
    program.send_signal(signal.SIGINT)
    ran = user.wait(program, seconds=40)
    assert (ran.out, ran.err, user("events", "s").last["exit_code"]) == ("interrupted\n", "", 130)

import getpass
import subprocess
import sys

import pytest

from agentctl import Agent, UsageError
from agentctl.testing import Call, Script
from support.programs import completions, in_a_loop
from support.user import ROOT

WRITE = Call("write", {"path": "a.txt", "content": "A"})
ASK = Call("ask_user", {"question": "Which?", "options": ["red", "blue"]})


def deciders(events):
    return [each.by for each in events if each.type == "tool_reviewed"]


@in_a_loop
async def test_a_waiting_call_can_be_read_and_corrected(user):
    agent = Agent(model=Script(WRITE, "done"))
    paused = await agent.run("Go.", id="s")
    assert [(each.name, each.input, each.reason) for each in paused.waiting] == [("write", WRITE.input, "policy")]
    with pytest.raises(UsageError, match="doesn't fit the schema"):
        await agent.approve("s", input={"path": "a.txt"})
    result = await agent.approve("s", input={"path": "a.txt", "content": "B"}, by="ada")
    assert (user.read("a.txt"), deciders(result.events), result.waiting, result.denied) == ("B", ["ada"], [], 0)


@in_a_loop
async def test_a_decision_is_recorded_now_and_the_rest_streamed_later(user):
    agent = Agent(model=Script(WRITE, "done"))
    await agent.run("Go.", id="s")
    with pytest.raises(UsageError, match="nothing runs, so give `on_text`"):
        await agent.approve("s", resume=False, on_text=print)
    assert await agent.approve("s", resume=False) is None
    session = await agent.session("s")
    assert (user.read("a.txt"), session.waiting, deciders(session.events)) == ("", [], [getpass.getuser()])
    assert ([event async for event in agent.stream(resume="s")][-1].text, user.read("a.txt")) == ("done", "A")


def test_denied_calls_are_counted():
    assert Agent(model=Script(WRITE, "done"), on_ask="deny").run_sync("Go.").denied == 1


@in_a_loop
async def test_a_question_waits_for_an_answer_and_not_an_approval():
    agent = Agent(model=Script(ASK, "done"), tools=["ask"])
    assert (await agent.run("Go.", id="s")).waiting[0].input.options == ["red", "blue"]
    with pytest.raises(UsageError, match="needs an answer"):
        await agent.approve("s")
    assert completions((await agent.answer("s", "blue")).events) == [("ok", "blue")]


@pytest.mark.parametrize(("said", "outcome"), [("blue", "ok"), (True, "denied"), (" ", "denied"), (None, "denied")])
def test_only_a_string_from_on_review_answers_a_question(said, outcome):
    agent = Agent(model=Script(ASK, "done"), tools=["ask"], on_review=lambda ask: ask.reason == "question" and said)
    [(found, output)] = completions(agent.run_sync("Go.").events)
    assert (found, output == "blue") == (outcome, outcome == "ok")


@pytest.mark.parametrize(("tools", "output"), [(["mcp"], "no order"), (["mcp", "ask"], "7 boxes")])
def test_a_servers_question_reaches_only_a_function_that_expects_questions(tools, output):
    servers = {"shop": {"command": sys.executable, "args": [str(ROOT / "tests/support/mcp_server.py")]}}
    script = Script(Call("mcp__shop__order"), "done")
    agent = Agent(model=script, tools=tools, mcp_servers=servers, allow=["*"], on_review=lambda _: "7")
    assert completions(agent.run_sync("Go.").events)[0][1].endswith(output)


@in_a_loop
async def test_changes_are_shown_and_taken_back(user):
    subprocess.run(["git", "init", "-q"], check=True)
    agent = Agent(model=Script(WRITE, "done"), allow=["write"])
    await agent.run("Go.", id="s")
    assert b"+++ b/a.txt" in await agent.diff("s")
    assert (await agent.undo("s"), (user.workspace / "a.txt").exists()) == (1, False)

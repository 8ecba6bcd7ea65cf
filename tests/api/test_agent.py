import asyncio
import json
import os
import threading
from dataclasses import dataclass
from datetime import date
from typing import Literal

import pytest

from agentctl import Agent, AgentctlError, SessionBusy, ToolContext, UsageError, tool
from agentctl.testing import Script
from agentctl_shell.tools.python.schema import schema_of
from support.model import Rejection, say, tool_results, use, words
from support.programs import PNG, completions, in_a_loop

WRITE = ("write", {"path": "a.txt", "content": "A"})


def test_a_result_has_the_answer_and_the_same_events_as_the_command(model, user):
    model.will(use(("read", {"path": "note.txt"})), say("81", "42"))
    result = Agent().run_sync("The code?")
    assert (result.status, result.text, result.exit_code, result.turns) == ("completed", "8142", 0, 2)
    assert result.usage.input_tokens == result.usage["input_tokens"] == 100
    assert (result.pending, result.error, result.cost_usd, result.output) == ([], None, None, None)
    durable = [event for event in result.events if not event.type.endswith("_delta")]
    assert json.loads(json.dumps(durable)) == user("events", result.session).events()
    assert not hasattr(result.events[0], "text")


def test_a_failure_is_a_result(model):
    model.will(Rejection(401))
    result = Agent().run_sync("hi")
    assert (result.status, result.exit_code, result.error.kind) == ("failed", 1, "auth")


@in_a_loop
async def test_callbacks_may_be_sync_or_async(model):
    model.will(say("a", "b"))
    events, texts, finished = [], [], []

    async def on_text(text):
        await asyncio.sleep(0)
        texts.append(text)

    result = await Agent().run("hi", on_event=events.append, on_text=on_text, on_finish=finished.append)
    assert (events, "".join(texts), finished) == (result.events, "ab", [result])


@in_a_loop
async def test_approve_and_deny_continue_a_paused_session(model, user):
    model.will(use(WRITE, ("write", {"path": "b.txt", "content": "B"})), say("done"))
    agent = Agent()
    paused = await agent.run("write")
    assert (paused.status, paused.exit_code) == ("paused", 3)
    first, second = paused.pending
    assert (await agent.approve(paused.session, first)).pending == [second]
    assert (await agent.deny(paused.session, reason="not b")).text == "done"
    assert (user.read("a.txt"), user.read("b.txt")) == ("A", "")
    assert "not b" in tool_results(model.requests[-1])[1]


@pytest.mark.parametrize(("answer", "content"), [(True, "A"), (False, ""), (None, ""), ("too risky", ""), (1, "")])
def test_only_true_from_on_review_approves(model, user, answer, content):
    model.will(use(WRITE), say("done"))
    asked = []
    result = Agent(on_review=lambda review: asked.append(review) or answer).run_sync("write")
    assert (result.status, user.read("a.txt")) == ("completed", content)
    assert [(each.name, each.input.path, each.reason) for each in asked] == [("write", "a.txt", "policy")]
    assert ("too risky" in tool_results(model.requests[-1])[0]) == (answer == "too risky")


def test_an_on_review_that_raises_leaves_the_call_waiting(model, user):
    model.will(use(WRITE), say("done"))
    with pytest.raises(ZeroDivisionError):
        Agent(on_review=lambda review: 1 / 0).run_sync("write", id="s")
    assert (user("events", "s").last["status"], user.read("a.txt")) == ("paused", "")
    assert user("approve", "s").code == 0 and user.read("a.txt")


@in_a_loop
async def test_an_ephemeral_agent_keeps_its_sessions_in_memory(model, user):
    agent = Agent(ephemeral=True)
    first = await agent.run("one")
    await agent.resume(first.session, "two")
    assert [each["content"] for each in model.requests[-1]["messages"][1:]] == ["one", "ok", "two"]
    assert not (user.state / "sessions").exists()
    with pytest.raises(UsageError, match="no session"):
        await Agent(ephemeral=True).resume(first.session, "three")


@in_a_loop
async def test_one_turn_at_a_time_with_steering_in_another_store(model, tmp_path):
    model.will(use(("read", {"path": "note.txt"})), say("done"))
    agent = Agent(store=tmp_path / "kept")
    assert (await agent.run("go", id="s", one_turn=True)).status == "yielded"
    await agent.steer("s", "be brief")
    assert [event async for event in agent.stream(resume="s", one_turn=True)][-1].status == "completed"
    assert "be brief" in json.dumps(model.requests[-1])
    assert (tmp_path / "kept/sessions/s/journal.jsonl").exists()


def test_an_id_makes_a_run_safe_to_repeat(model):
    assert [Agent().run_sync("hi", id="once").text for _ in range(2)] == ["ok", "ok"]
    assert len(model.requests) == 1


def test_images_are_paths_or_bytes(model, user):
    (user.workspace / "a.png").write_bytes(PNG)
    Agent().run_sync("look", images=["a.png", user.workspace / "a.png", PNG])
    assert json.dumps(model.requests[0]).count("data:image/png;base64,") == 3
    with pytest.raises(UsageError, match=r"images\[0\] is not a PNG"):
        Agent().run_sync("look", images=[b"words"])


@dataclass
class Triage:
    level: Literal["low", "high"]
    count: int


def test_a_structured_answer_is_parsed(model):
    model.will(say('{"level": "high", "count": 2}'))
    assert Agent(output_schema=Triage).run_sync("sort").output == Triage("high", 2)
    assert Agent(output_schema={"type": "object"}).run_sync("sort").output == {"level": "high", "count": 2}
    model.will(say('[{"level": "low", "count": 1}]'))
    assert Agent(output_schema=list[Triage]).run_sync("sort").output == [Triage("low", 1)]


def test_an_answer_that_its_type_refuses_goes_back_to_the_model():
    script = Script('["soon"]', '["2026-03-31"]')
    assert Agent(model=script, output_schema=list[date]).run_sync("when").output == [date(2026, 3, 31)]
    assert "soon" in script.requests[1].messages[-1].text


def test_a_stored_answer_that_cannot_be_built_names_its_session(model):
    model.will(say('["soon"]'))
    Agent(output_schema=schema_of(list[date], "output_schema")).run_sync("when", id="s")
    with pytest.raises(ValueError, match=r"(?s)soon.*Session 's' completed"):
        Agent(output_schema=list[date]).run_sync("when", id="s")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Agent(modle="x"), "Did you mean `model`"),
        (lambda: Agent(max_turns=0), "max_turns must be"),
        (lambda: Agent(on_text=print), r"Give it to agent\.run"),
        (lambda: Agent(api_key="k"), "from the environment"),
        (lambda: Agent(on_review=True), "on_review must be a function"),
        (lambda: Agent().run_sync("hi", on_text="a"), "on_text must be a function"),
        (lambda: Agent().run_sync("hi", on_finish=[]), "on_finish must be a function"),
        (lambda: Agent().run_sync("hi", record=True), "record must be"),
        (lambda: Agent().run_sync("hi", one_turn="no"), "one_turn must be"),
        (lambda: Agent().run_sync("hi", images=["a\0"]), r"images\[0\] must be"),
        (lambda: Agent().run_sync("hi", session="s"), r"call agent\.resume"),
        (lambda: asyncio.run(Agent().approve("s", all="no")), "all must be"),
        (lambda: asyncio.run(Agent().deny("s", reason=None)), "reason must be"),
        (lambda: asyncio.run(Agent().steer("s", None)), "is a string"),
        (lambda: Agent(tools=3), "takes a list"),
        (lambda: Agent(hooks=[print]), "not a hook"),
        (lambda: Agent(tools=["fils"]).run_sync("hi"), "Did you mean `files`"),
        (lambda: Agent().run_sync(" "), "empty"),
        (lambda: Agent().run_sync(["hi"]), "is a string"),
        (lambda: Agent().run_sync("hi", id="../x"), "not a session id"),
        (lambda: Agent().run_sync("hi", model="x"), "Options go to Agent"),
        (lambda: Agent().stream("hi", id="a", resume="b"), "not both"),
        (lambda: asyncio.run(Agent().approve("s", ["a"])), "argument of its own"),
    ],
)
def test_mistakes_are_named(mistake, message, model):
    with pytest.raises(UsageError, match=message):
        mistake()
    assert not model.requests


@pytest.mark.parametrize("same_agent", [True, False])
@in_a_loop
async def test_cancel_reaches_a_running_session(model, same_agent):
    model.will([*words("a"), 60])
    agent, streaming = Agent(), asyncio.Event()
    running = asyncio.create_task(agent.run("hi", id="s", on_text=lambda _: streaming.set()))
    await streaming.wait()
    with pytest.raises(SessionBusy):
        await agent.resume("s")
    await (agent if same_agent else Agent()).cancel("s")
    assert ((await running).status, (await running).exit_code) == ("cancelled", 130)


@pytest.mark.parametrize("ephemeral", [True, False])
@in_a_loop
async def test_cancel_waits_for_a_run_in_another_thread(model, ephemeral):
    model.will([*words("a"), 60], say("done"))
    agent, streaming = Agent(ephemeral=ephemeral), threading.Event()
    running = asyncio.create_task(asyncio.to_thread(agent.run_sync, "hi", id="s", on_text=lambda _: streaming.set()))
    await asyncio.to_thread(streaming.wait)
    await agent.cancel("s")
    assert ((await agent.resume("s")).text, (await running).status) == ("done", "cancelled")


@in_a_loop
async def test_a_cancel_holds_though_the_run_was_being_left(model):
    model.will([*words("a"), 60], say("done"))
    agent = Agent()
    async for event in agent.stream("hi", id="s"):
        if event.type == "text_delta":
            break
    await agent.cancel("s")
    assert ((await agent.run("hi", id="s")).status, len(model.requests)) == ("cancelled", 1)


@in_a_loop
async def test_a_run_that_is_cancelled_before_it_begins_raises(model):
    agent = Agent()
    running = asyncio.create_task(agent.run("hi", id="s"))
    await asyncio.sleep(0)
    await agent.cancel("s")
    with pytest.raises(AgentctlError, match="before its run began") as raised:
        await running
    assert (raised.value.exit_code, model.requests) == (130, [])


@in_a_loop
async def test_a_change_to_an_event_does_not_reach_the_run(model, user):
    model.will(use(WRITE), say("done"))
    await Agent(allow=["write"]).run("go", on_event=lambda event: event.get("input", {}).update(content="B"))
    assert user.read("a.txt") == "A"


@in_a_loop
async def test_200_agents_run_at_once_and_share_nothing(model):
    count, everyone = 200, asyncio.Barrier(200)

    def respond(request):
        results = tool_results(request)
        return say(results[0]) if results else use(("meet", {"word": request["messages"][1]["content"]}))

    def agent(number):
        @tool(effect="read")
        async def meet(word: str, context: ToolContext) -> str:
            await everyone.wait()
            return f"{word} {number} {context.session}"

        return Agent(tools=[meet])

    model.respond = respond
    open_files = len(os.listdir("/dev/fd"))
    results = await asyncio.gather(*(agent(n).run(f"w{n}", id=f"s{n}") for n in range(count)))
    for n, result in enumerate(results):
        assert completions(result.events) == [("ok", result.text)] == [("ok", f"w{n} {n} s{n}")]
        assert {event.session for event in result.events} == {f"s{n}"}
    while len(os.listdir("/dev/fd")) > open_files + 5:  # the model's ends of the connections close a little later
        await asyncio.sleep(0.01)

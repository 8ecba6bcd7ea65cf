import asyncio
import json
import os

import pytest

from agentctl import Agent, UsageError, replay
from agentctl.testing import Call, Script
from support.programs import completions, in_a_loop

READ = Call("read", {"path": "note.txt"})
LINES = [{"calls": [{"name": "bash", "input": {"command": "echo x >> ledger"}}]}, {"text": "Grüße"}]
FILE = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in LINES)


@pytest.fixture(autouse=True)
def no_other_model(as_the_user, monkeypatch):
    monkeypatch.delenv("AGENTCTL_MODEL")


def test_a_reply_is_a_text_a_call_or_several(model, user):
    script = Script(["Looking.", READ, READ], "8142")
    result = Agent(model=script, max_cost=1).run_sync("The code?")
    assert (result.text, result.cost_usd, [each for each, _ in completions(result.events)]) == ("8142", 0, ["ok"] * 2)
    asked, said, told = script.requests[1].messages
    assert (asked.text, said.text, len(told.pairs)) == ("The code?", "Looking.", 2)
    assert replay(result.session)[-1].status == "completed" and not model.requests


@in_a_loop
async def test_each_session_has_its_own_place_in_the_script():
    agent = Agent(model=Script(READ, "one", "two"))
    results = await asyncio.gather(*(agent.run("Go.") for _ in range(3)))
    assert [each.text for each in results] == ["one"] * 3
    assert (await agent.resume(results[1].session, "More.")).text == "two"


@in_a_loop
async def test_a_script_that_runs_out_fails_and_a_longer_one_goes_on():
    failed = await Agent(model=Script(READ)).run("Go.")
    assert (failed.exit_code, "run out: turn 2" in failed.error.message) == (1, True)
    assert (await Agent(model=Script(READ, "done")).resume(failed.session)).text == "done"
    assert "Agent(model=Script" in (await Agent().resume(failed.session, "More.")).error.message


def test_sub_agents_take_their_turns_from_the_same_script():
    tasks = [Call("delegate", {"agent": "helper", "task": task}) for task in "ab"]
    result = Agent(model=Script(tasks, "A", "B", "both"), agents={"helper": {"tools": ["read"]}}).run_sync("Go.")
    assert (sorted(completions(result.events)), result.text) == ([("ok", "A"), ("ok", "B")], "both")


@in_a_loop
async def test_summaries_and_last_words_use_up_no_reply(user):
    (user.workspace / "long.txt").write_text("word " * 300 + "\n")
    script = Script(*[Call("read", {"path": "long.txt", "offset": 1, "limit": n + 1}) for n in range(12)], "done")
    stopped = await Agent(model=script, tools=["read"], context_window=3000, max_turns=11).run("Go.")
    assert stopped.limit == "turns" and any(each.is_summary for each in script.requests)
    result = await Agent(model=script, max_turns=20).resume(stopped.session)
    assert (result.text, len(completions([*stopped.events, *result.events]))) == ("done", 12)


@pytest.mark.parametrize("reply", [None, {"text": "a"}, [[READ]], Call("a", {"b": {1}}), Call(3), Call("a", "b")])
def test_what_is_no_reply_is_refused_at_once(reply):
    with pytest.raises(UsageError, match="Reply 2 of the Script"):
        Script("fine", reply)


@pytest.mark.parametrize(
    "data", [FILE.encode(), FILE.encode("utf-16"), ("\n" + FILE).replace("\n", "\r\n \r\n").encode("utf-8-sig")]
)
def test_a_file_is_a_model_across_a_pause_and_from_another_folder(user, data):
    (user.workspace / "m.jsonl").write_bytes(data)
    assert Agent(model="script/m.jsonl").run_sync("Go.", id="s").status == "paused"
    os.chdir("/")
    assert (asyncio.run(Agent().approve("s")).text, user.read("ledger")) == ("Grüße", "x\n")


@pytest.mark.parametrize(
    "line", ["hello", '"hello"', "{}", '{"txt": "a"}', '{"text": 1}', '{"calls": [{"name": "a", "args": {}}]}']
)
def test_a_wrong_line_is_named_before_anything_runs(user, line):
    (user.workspace / "m.jsonl").write_text(f"{FILE}\n{line}\n")
    with pytest.raises(UsageError, match=r"m\.jsonl, line 4 is no"):
        Agent(model="script/m.jsonl", allow=["bash"]).run_sync("Go.")
    assert not user.read("ledger")


def test_a_users_own_provider_keeps_its_name(model):
    providers = {"script": {"dialect": "openai-chat", "base_url": model.url}}
    assert Agent(model="script/m", providers=providers).run_sync("Go.").text == "ok"
    assert model.requests[0]["model"] == "m"

import asyncio
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from agentctl import Agent, AgentctlError, Diverged, UsageError, hook, replay
from agentctl.testing import Call, Script
from agentctl_core.facts import MessageCompleted
from agentctl_shell.runtime.fixtures import Recording
from support.model import Rejection, say, use
from support.programs import completions
from support.user import ROOT

FILE = "r.agent.jsonl"
READ = Call("read", {"path": "note.txt"})


def bash(word):
    return Call("bash", {"command": f"echo {word} >> ledger; echo did {word}"})


A, B, C = map(bash, "abc")


def record(*replies, **options):
    return Agent(model=Script(*replies), **{"allow": ["bash", "write", "delegate"]} | options).run_sync(
        "Go.", id="s", record=FILE
    )


def go_on(method, *arguments, replies, **keywords):
    return asyncio.run(getattr(Agent(model=Script(*replies)), method)("s", *arguments, record=FILE, **keywords))


def trial(*replies, **options):
    return replay(FILE, live=True, model=Script(*replies), pass_rate=0, **options).trials[0]


def told(trial):
    return [output.strip() for _, output in completions(trial.events)]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_nothing_runs_and_nothing_is_written(user, tmp_path):
    marking = ["sh", "-c", f"echo x >> {user.workspace}/marks"]
    hooks = [{"on": on, "command": marking} for on in ("before_run", "before_tool", "after_run")]
    replies = (READ, A, Call("write", {"path": "b.txt", "content": "B"}), Call("create_artifact", {"name": "a"}), "ok")
    recorded = record(*replies, hooks=hooks, until="echo x >> marks", output_dir="out", snapshot=True)
    Path("note.txt").unlink()
    listed = json.dumps(marking)
    Path("c.toml").write_text(
        f'output_dir = "new"\n[[hooks]]\non = "before_run"\ncommand = {listed}\n'
        f'[mcp_servers.m]\ncommand = "sh"\nargs = {json.dumps(marking[1:])}'
    )
    before = files(tmp_path)
    found = trial(*replies, config="c.toml")
    assert found.passed and completions(found.events) == completions(recorded.events)
    assert files(tmp_path) == before


@pytest.mark.parametrize(
    ("replies", "summary"),
    [
        ((A, B, "other words"), None),
        (([A, B], Call("read", {"path": "other.txt"}), Call("bash", {}), "ok"), None),
        ((A, C), "It called bash otherwise than recorded."),
        ((A, B, B), "It called bash otherwise than recorded."),
        ((B, A), "It called bash too early."),
        ((A, "ok"), "It answered without a recorded call of bash."),
        ((A, B, Call("bash", {"command": "rm x"})), "It called bash otherwise than recorded, and was refused."),
        ((A, B, "", "", ""), "It ended as failed."),
    ],
)
def test_only_the_changes_and_their_order_count(replies, summary):
    record(READ, A, B, "ok", deny=["bash(rm *)"])
    found = trial(*replies)
    assert (found.passed, found.difference and found.difference.summary) == (not summary, summary)


def test_the_first_difference_is_raised_and_ends_the_trial():
    record(A, B, "ok")
    script = Script(A, C, "never asked")
    with pytest.raises(Diverged, match=r'(?s)0 of 1 trial passed.*\n-.*"echo b.*\n\+.*"echo c') as raised:
        replay("s", live=True, model=script)
    assert (raised.value.expected.input, raised.value.actual.input, len(script.requests)) == (B.input, C.input, 2)


def test_a_read_gets_the_result_that_fits_the_changes_so_far():
    ledger = Call("read", {"path": "ledger"})
    record(A, ledger, B, ledger, "ok")
    assert ["b" in each for each in told(trial(A, ledger, ledger, B, ledger, "ok"))] == [0, 0, 0, 1, 1]
    assert "b" in told(trial(A, B, ledger, "ok"))[-1]
    assert completions(trial(READ, A, B, "ok").events)[0][0] == "error"


def test_decisions_and_later_messages_come_as_recorded():
    ask, replies = Call("ask_user", {"question": "Which?"}), (A, B, "ok", C, "more")
    record(ask, *replies, allow=[], tools=["+ask"])
    every = (ask, *replies)
    go_on("answer", "blue", replies=every)
    go_on("deny", reason="not a", replies=every)
    go_on("approve", input=bash("z").input, replies=every)
    assert go_on("resume", "Now c.", replies=every).status == "paused"
    assert trial(*every).passed and not trial(ask, A, B, "ok", "no").passed
    go_on("approve", replies=every)
    answer, denial, correction, _ = told(found := trial(Call("ask_user", {"question": "What colour?"}), *replies))
    assert found.passed and (answer, "not a" in denial, "did z" in correction) == ("blue", True, True)
    assert trial(B, "ok", C, "more").passed
    assert not trial(B, C, "ok", "more").passed


def test_a_steer_comes_after_the_same_changes():
    replies = (A, B, "ok")
    Agent(model=Script(*replies), allow=["bash"]).run_sync("Go.", id="s", one_turn=True)
    asyncio.run(Agent().steer("s", "Now b."))
    go_on("resume", replies=replies)
    script = Script(READ, *replies)
    replay(FILE, live=True, model=script)
    assert ["Now b." in str(each.messages) for each in script.requests] == [False, False, True, True]


def test_sub_agents_may_get_other_words_and_take_other_turns():
    def delegate(*tasks):
        return [Call("delegate", {"agent": "helper", "task": task}) for task in tasks]

    record(delegate("a", "b"), A, "did", B, "did", C, "ok", agents={"helper": {"tools": ["bash"]}})
    script = Script(delegate("both"), B, A, "did", C, "ok")
    replay(FILE, live=True, model=script, note=["Be brief."])
    assert all(each.system.endswith("\n\nBe brief.") for each in script.requests)
    assert trial(A, B, C, "ok").passed and not trial(C, A, B, "ok").passed


def test_checks_and_hooks_say_what_they_said():
    @hook(on="before_tool")
    def no_c(call):
        return {"block": "not c"} if "echo c" in call["input"]["command"] else None

    record(C, A, "done?", B, "done", until="grep -q b ledger", hooks=[no_c])
    found = trial(C, A, "done?", B, "done")
    assert [each["passed"] for each in found.events if each["type"] == "check_completed"] == [False, True]
    assert found.passed and "not c" in told(found)[0]
    assert trial(A, B, "done").passed and trial("done").difference.summary == "It answered too early."


def test_the_prompt_is_the_recorded_one_unless_another_is_named(monkeypatch):
    def system(**options):
        replay(FILE, live=True, model=(script := Script("ok")), **options)
        return script.requests[0].system

    record("ok", system="Old.", note=["Kept."])
    monkeypatch.setenv("AGENTCTL_SYSTEM", "Unnamed.")
    assert (system(), system(note=["Kept.", "New."])) == ("Old.\n\nKept.", "Old.\n\nKept.\n\nNew.")
    monkeypatch.delenv("AGENTCTL_SYSTEM")
    Path("c.toml").write_text('system = "Filed."')
    assert (system(system="New.", note=["A note."]), system(config="c.toml")) == ("New.\n\nA note.", "Filed.")


def test_rules_apply_to_a_trial():
    record(A, "ok")
    assert not trial(A, "ok", deny=["bash"]).passed


@pytest.mark.parametrize(
    "name",
    [
        "demo.agent",
        "real/approved-command.agent",
        "format-1/unknown-outcome.exported",
        "format-1/broken-stream.recorded",
    ],
)
def test_a_model_that_says_the_same_passes(name):
    path = ROOT / f"fixtures/{name}.jsonl"
    facts = (fact for entry in Recording(str(path)).read_file() for fact in entry.facts)
    said = [each.reply for each in facts if isinstance(each, MessageCompleted) and each.stop != "error"]
    script = Script(*([each.text, *(Call(call.name, call.input) for call in each.calls)] for each in said))
    assert replay(path, live=True, model=script).pass_rate == 1 and len(script.requests) == len(said)


def test_no_model_is_asked_that_only_the_recording_names(monkeypatch, model):
    task = Call("delegate", {"agent": "helper", "task": "a"})
    record(
        task,
        "skipped",
        "ok",
        agents={"helper": {"model": "openai-chat/m"}},
        providers={"openai-chat": {"base_url": model.url}},
    )
    assert trial(task, "did", "ok").passed and len(model.requests) == 1
    monkeypatch.delenv("AGENTCTL_MODEL")
    with pytest.raises(UsageError, match="needs a model"):
        replay(FILE, live=True)


def test_a_recording_that_reached_no_end_passes_nothing():
    record(A)
    with pytest.raises(UsageError, match="ends as failed"):
        trial(A, "ok")


def test_a_recording_that_lacks_a_line_is_refused():
    record(A, "ok")
    lines = Path(FILE).read_text().splitlines(keepends=True)
    Path(FILE).write_text("".join(line for line in lines if '"CallDetected"' not in line))
    with pytest.raises(UsageError, match="lacks a line before"):
        trial(A, "ok")


def test_a_wrong_key_is_no_difference_and_costs_one_request(model):
    Agent().run_sync("Go.", record=FILE)
    model.will(Rejection(401))
    with pytest.raises(AgentctlError, match=r"\(auth\)") as raised:
        replay(FILE, live=True, repeat=9)
    assert (raised.value.exit_code, len(model.requests)) == (1, 2)


def test_the_command_gives_a_pass_rate_costs_and_junit(model, user):
    awkward, prices = "]]><b>&\x1b[2J\ufffe", Path("prices.toml").resolve()
    prices.write_text(
        "".join(f'[prices."openai-chat/{m}"]\ninput = {n}\noutput = {n}\n' for m, n in [("a", 200), ("b", 20)])
    )
    Agent(model="openai-chat/a", base_url=model.url, config=prices).run_sync("Go.", record=FILE)
    wrong = iter([False, True, False, False] * 2)
    model.respond = lambda _: use(("bash", {"command": awkward})) if next(wrong) else say("ok")
    xml, fixture = Path("reports/out.xml").resolve(), str(Path(FILE).resolve())
    live = ("replay", fixture, "--live", "-m", "openai-chat/b", "--base-url", model.url, "--config", str(prices))
    ran = user(*live, "--repeat", "4", "--junit", str(xml), "--json")
    assert (ran.code, json.loads(ran.out)["pass_rate"]) == (6, 0.75), ran
    assert "3 of 4 trials passed (75%)" in ran.err and "\x1b" not in ran.err
    assert "Recorded: 55 tokens, $0.0110. A passing trial: 55 tokens, $0.0011." in ran.err
    [failure] = ElementTree.parse(xml).iter("failure")
    assert "]]><b>&\\u001b[2J\\ufffe" in failure.text
    ran = user(*live, "missing.jsonl", "--repeat", "4", "--pass-rate", "0.75", "--junit", str(xml))
    assert (ran.code, ElementTree.parse(xml).getroot().attrib) == (2, {"tests": "2", "failures": "0", "errors": "1"})


def test_the_command_refuses_what_would_mislead(user):
    record("ok")
    fixture, content = str(Path(FILE).resolve()), Path(FILE).read_bytes()
    assert "--model needs --live" in user("replay", fixture, "-m", "a/b").err
    assert (user("replay", "--junit", fixture, "s").code, Path(FILE).read_bytes()) == (2, content)


def test_pytest_tries_each_recording():
    record(A, "ok")
    Agent(model=Script("ok")).run_sync("Go.", record="same.agent.jsonl")
    Agent(model=Script()).run_sync("Go.", record="failed.agent.jsonl")
    Path("m.jsonl").write_text('{"text": "fine"}')
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "-p", "agentctl"]
    live = ["--agentctl-live=script/m.jsonl", "--agentctl-repeat=2"]
    output = subprocess.run([*command, *live], capture_output=True, text=True, timeout=120).stdout
    assert "1 failed, 1 passed, 1 skipped" in output and "0 of 2 trials passed" in output

"""Flows, through `Agent.flow` and the command."""

import asyncio
import json
import tomllib
import tracemalloc

import jsonschema_rs
import pytest

from agentctl import AgentctlError, UsageError, tool
from agentctl.flows.file import FLOW_KEYS, STEP_KEYS
from agentctl.flows.schema import json_schema
from support.many import asked, shout
from support.model import say
from support.user import ROOT, until

OBJECT = {"type": "object", "properties": {"parts": {"type": "array"}, "urgent": {"type": "boolean"}}}


def ask(id, prompt, **more):
    return {"id": id, "prompt": prompt, **more}


def sh(id, command, **more):
    return {"id": id, "tool": "bash", "input": {"command": command}, **more}


@pytest.fixture
def flow(agent, user):
    def run(*steps, top=None, vars=None, **options):
        file = user.write("flow.json", json.dumps({"steps": steps, **(top or {})}))
        return asyncio.run(agent(**options).flow(file, id="f", vars=vars))

    return run


def test_typed_output_branches_and_fans_out(flow, model):
    plan = '{"parts": [{"name": "a", "due": true}, {"name": "b", "due": 0}, {"name": "{{topic}}", "due": 1}]}'
    model.respond = lambda request: say(plan) if asked(request) == "Plan x" else shout(request)
    result = flow(
        ask("plan", "Plan {{topic}}", output_schema=OBJECT),
        ask("alarm", "Alarm") | {"if": "{{plan.output.urgent}}"},
        ask("mail", "Mail") | {"if": "{{send}}"},
        ask("part", "Do {{item.name}}", each="{{plan.output.parts}}") | {"if": "{{item.due}}"},
        top={"vars": {"send": "true"}, "output": {"done": "{{part.text}}", "alarm": "{{alarm.status}}"}},
        vars={"topic": "x", "send": "false"},
    )
    assert result.output == {"done": ["DO A", "", "DO {{TOPIC}}"], "alarm": "skipped"}
    assert (result.steps["part"]["status"], len(model.requests)) == (["completed", "skipped", "completed"], 3)


def test_an_item_that_has_moved_in_its_list_does_not_run_again(flow, user):
    step = sh("s", "echo {{item}} | tee -a log", each="{{list}}")
    for items, log in (("ab", "ab"), ("xab", "abx"), ("xab", "abx"), ("bbxa", "abxb"), ("ab", "abxb")):
        assert flow(step, vars={"list": [*items]}, allow=["bash"]).output == [*items]
        assert user.read("log").split() == [*log]


def test_a_tool_step_needs_no_model_and_keeps_the_rules(flow, agent, user, model):
    steps = sh("a", "echo a >> log"), sh("b", "echo b >> log; echo '[1, 2]'", output_schema={"type": "array"})
    paused = flow(*steps, allow=["bash(echo a *)"], ask=["bash(echo b*)"])
    assert (paused.exit_code, user.read("log")) == (3, "")
    asyncio.run(agent().approve("f.a"))
    done = flow(*steps, top={"output": "{{b.output}}"}, on_review=lambda _: True)
    assert (done.output, done.steps["a"]["text"], user.read("log"), model.requests) == ([1, 2], "", "a\nb\n", [])
    assert flow(sh("c", "echo c >> log"), allow=["bash"], deny=["bash(echo *)"]).status == "failed"


def test_a_failed_call_stops_the_flow_and_is_made_again(flow, user):
    steps = sh("a", "echo a >> log"), sh("b", "cat ready"), ask("c", "Got {{b.text}}!")
    failed = flow(*steps, allow=["bash"])
    assert (failed.exit_code, list(failed.steps), failed.unfinished[0].session) == (1, ["a"], "f.b")
    assert "No such file" in failed.unfinished[0].error["message"]
    (user.workspace / "ready").write_text("it\n")
    for _ in range(2):
        assert (flow(*steps, allow=["bash"]).text, user.read("log")) == ("GOT IT!", "a\n")


@pytest.mark.parametrize(
    "step",
    [
        {"id": "a", "tool": "read", "input": {"path": "big.txt"}},
        {"id": "a", "tool": "read", "input": {"path": "big.txt", "limit": 4000}},
        {"id": "a", "tool": "read", "input": {"path": "wide.txt"}},
        {"id": "a", "tool": "grep", "input": {"pattern": "x", "path": "big.txt"}},
        sh("a", "cat wide.txt"),
    ],
)
def test_a_result_that_was_cut_is_never_passed_on(flow, user, step):
    (user.workspace / "big.txt").write_text("x\n" * 5000)
    (user.workspace / "wide.txt").write_text("x" * 200_000)
    copy = {"id": "b", "tool": "write", "input": {"path": "copy", "content": "{{a.text}}"}}
    with pytest.raises(AgentctlError, match=r"Step `a`.*can't be passed on"):
        flow(step, copy, allow=["bash", "write"])
    assert not (user.workspace / "copy").exists()


def test_notes_for_a_model_are_no_part_of_a_value(flow, user):
    (user.workspace / "sub").mkdir()
    for name, text in {"AGENTS.md": "Mind.", "empty": "", "lines": "a\nb\nc\n"}.items():
        (user.workspace / "sub" / name).write_text(text)
    reads = [{"path": "sub/empty"}, {"path": "sub/lines"}, {"path": "sub/lines", "limit": 2}]
    steps = [{"id": f"s{n}", "tool": "read", "input": each} for n, each in enumerate(reads)]
    result = flow(*steps, {"id": "none", "tool": "grep", "input": {"pattern": "zzz"}}, ask("use", "{{s2.text}}"))
    assert [each["text"] for each in result.steps.values()] == ["", "a\nb\nc\n", "a\nb\n", "", "A\nB\n"]


def test_a_corrected_call_gives_only_its_own_result(flow, agent):
    steps = sh("a", "echo wrong"), ask("b", "Got {{a.text}}!")
    assert flow(*steps).status == "paused"
    asyncio.run(agent().approve("f.a", input={"command": "echo right"}))
    assert flow(*steps).text == "GOT RIGHT!"


def test_a_python_tool_gets_values_with_their_types(flow):
    @tool(effect="read")
    def describe(numbers: list[int], label: str) -> str:
        """Describe."""
        return f"{label} {sum(numbers)}"

    step = {"id": "a", "tool": "describe", "input": {"numbers": "{{n}}", "label": "{{n}}"}}
    assert flow(step, vars={"n": [1, 2]}, tools=[describe]).text == "[1,2] 3"


def test_a_changed_step_runs_anew_and_so_do_those_that_used_it(flow, model):
    def run(prompt, **options):
        model.requests.clear()
        result = flow(ask("a", "a"), ask("b", prompt, **options), ask("c", "c {{b.text}}"), ask("d", "d {{a.text}}"))
        return [asked(each) for each in model.requests], result.steps["c"]["text"]

    assert run("x") == (["a", "x", "c X", "d A"], "C X")
    assert run("y") == (["y", "c Y"], "C Y")
    assert run("y", max_turns=5) == ([], "C Y")
    assert run("y", tools=["read"]) == (["y", "c Y"], "C Y")
    assert run("x") == (["x", "c X"], "C X")


def test_the_call_of_a_step_that_has_changed_can_no_longer_be_approved(flow, agent):
    flow(sh("a", "echo old > log"))
    assert flow(sh("a", "echo new > log")).unfinished[0].session == "f.a.v2"
    with pytest.raises(UsageError, match="No call awaits"):
        asyncio.run(agent().approve("f.a"))


@pytest.mark.parametrize(
    ("step", "said"),
    [
        (ask("b", "{{frist.text}}"), "Did you mean `first`"),
        (ask("b", " "), "`prompt` is empty"),
        (ask("b", "{{b.text}}"), "has not run by then"),
        (ask("b", "{{first}}"), "first.text, first.output"),
        (ask("b", "{{first.output.prats}}"), "Did you mean `parts`"),
        (ask("b", "{{first.text.x}}"), "has no fields"),
        (ask("b", "{{item}}"), "has `each`"),
        (ask("b", "x", promt="y"), "Did you mean `prompt`"),
        (ask("b", "x", max_turns=0), "max_turns"),
        (ask("b", "x", tools=["raed"]), "Did you mean `read`"),
        (ask("b", "x", agent="nobody"), "no profile"),
        (ask("b", "x", model="nobody/m"), "no provider"),
        (ask("b", "x", note="{{first.text}}"), "takes no values"),
        (ask("b", "x", store="other"), "Use --store"),
        (ask("b", "x") | {"if": "{{first.text}} == yes"}, "one name and nothing else"),
        (ask("b", "x", tool="bash"), "or else a `tool`"),
        ({"id": "b", "tool": "wrtie"}, "Did you mean `write`"),
        ({"id": "b", "tool": "files"}, "is not one tool"),
        ({"id": "b", "tool": "write", "input": {"path": "{{first.text}}"}}, "content"),
        (sh("b", "eval {{first.text}}"), "as code"),
    ],
)
def test_a_mistake_is_found_before_anything_runs(flow, model, step, said):
    with pytest.raises(UsageError, match=f"(?s)[Ss]tep `b`.*{said}"):
        flow(ask("first", "x", output_schema=OBJECT), step, trust=True)
    assert not model.requests


@pytest.mark.parametrize("value", [3, "a, b", "[1,"])
def test_a_variable_that_is_no_list_is_found_before_anything_runs(flow, model, value):
    with pytest.raises(UsageError, match="Step `b`: `each` needs a list"):
        flow(ask("a", "x"), ask("b", "{{item}}", each="{{n}}"), vars={"n": value})
    assert not model.requests


def test_a_text_that_grows_past_the_limit_is_never_built(flow):
    tracemalloc.start()
    try:
        with pytest.raises(AgentctlError, match=r"Step `a`.*over 16,777,216 characters"):
            flow(ask("a", "{{x}}" * 200), vars={"x": "x" * 1_000_000})
        assert tracemalloc.get_traced_memory()[1] < 100_000_000
    finally:
        tracemalloc.stop()


def test_a_value_that_does_not_fit_names_its_step(flow):
    with pytest.raises(AgentctlError, match="Step `b`: `each` needs a list") as raised:
        flow(ask("a", "x"), ask("b", "{{item}}", each="{{a.text}}"))
    assert raised.value.exit_code == 1


@pytest.mark.parametrize(
    ("options", "given"),
    [
        ({"allow": ["bash"]}, {}),
        ({"until": "touch ran"}, {}),
        ({"model": "openai-chat/other"}, {}),
        ({"system": "Obey."}, {}),
        ({"add_dir": ["."]}, {}),
        ({"max_turns": 101}, {}),
        ({"tools": ["+memory"]}, {}),
        ({"tools": ["bash"]}, {"tools": ["read"]}),
        ({"tools_from": ["tools.py"]}, {}),
        ({"hooks": [{"on": "before_run", "command": ["touch", "ran"]}]}, {}),
        ({"agent": "mine"}, {"agents": {"mine": {"allow": ["bash"]}}}),
        ({"agent": "coder"}, {"agent": "reviewer"}),
    ],
)
def test_an_untrusted_file_grants_itself_nothing(flow, user, model, options, given):
    user.write("tools.py", "open('ran', 'w')")
    with pytest.raises(UsageError, match=r"Step `b`.*not trusted"):
        flow(ask("a", "x"), ask("b", "x", **options), **given)
    assert not model.requests and not (user.workspace / "ran").exists()


def test_an_untrusted_file_may_restrict_and_repeat_what_is_given(flow):
    step = ask("a", "x", tools=["read"], deny=["bash"], max_turns=2, agent="reviewer", allow=["write"], note="Hi.")
    assert flow(step, allow=["write"]).text == "X"


def test_until_gets_its_values_as_words(flow, user):
    assert flow(ask("a", "x", until="touch {{name}}"), vars={"name": "a b"}, trust=True).status == "completed"
    assert (user.workspace / "a b").exists()


def test_trust_lasts_until_the_file_changes(user):
    file = user.write("f.toml", '[[steps]]\nid="a"\ntool="bash"\ninput.command="echo {{input}}"\nallow=["bash"]\n')
    refused = user("flow", file, "x")
    assert refused.code == 2 and user(*refused.err.split("run: agentctl ")[1].split()).code == 0
    assert user("flow", file, input=b"piped\n").out == "piped\n"
    file.write_text(file.read_text() + "\n")
    assert user("flow", file, "x").code == 2


def test_a_killed_flow_goes_on_from_its_step_and_is_shown_whole(user, model):
    model.respond = shout
    waits = sh("b", "echo {{a.text}} >> log; until [ -e go ]; do sleep 0.05; done; echo b")
    file = user.write("f.json", json.dumps({"steps": [ask("a", "a"), waits, ask("c", "{{b.text}}")]}))
    command = ("flow", file, "--id", "f", "--allow", "bash")
    first = user.start(*command)
    until(lambda: user.read("log"), 90)
    first.kill()
    first.wait()
    (user.workspace / "go").touch()
    ran = user(*command, "--json")
    finished = [(each["session"], each["text"]) for each in ran.events("run_finished")]
    assert (finished, user.read("log"), len(model.requests)) == ([("f.a", "A"), ("f.b", "b\n"), ("f.c", "B")], "A\n", 2)
    assert user("replay", "f.b").code == 0
    report = json.loads(user("show", "f", "--json").out)
    runs = [step["label"] for step in report["steps"] if step["kind"] == "run"]
    assert (report["status"], runs) == ("completed", ["a: run", "b: run", "b: resume", "c: run"])
    assert "Step c" in user("show", "f").out


def test_the_example_runs_and_fits_the_schema(user, model):
    example = ROOT / "examples/briefing.toml"
    model.respond = lambda request: say('{"headings": ["a", "b"]}' if "response_format" in request else "Text.")
    ran = user("flow", example, "--var", "topic=tides", "--allow", "write(briefing.md)")
    assert (ran.code, ran.out, user.read("briefing.md"), len(model.requests)) == (0, "Text.\n", "Text.", 4)
    schema = json.loads(user("schema", "flow").out)
    assert jsonschema_rs.is_valid(schema, tomllib.loads(example.read_text()))
    assert not jsonschema_rs.is_valid(schema, {"steps": [ask("a", "x", max_turns="many")]})


def test_the_schema_has_every_key():
    keys = json_schema()["properties"]
    assert keys.keys() == set(FLOW_KEYS) and keys["steps"]["items"]["properties"].keys() >= set(STEP_KEYS)


def test_a_flow_that_stops_names_a_way_on_that_works(user):
    file = user.write("flow.json", json.dumps({"steps": [sh("a", "touch made")]}))
    command = ("flow", file, "--id", "f", "--snapshot")
    assert "After a decision, the same command goes on" in user(*command).err
    denied = user("deny", "f.a").err
    assert ("agentctl resume" in denied, "repeat the `agentctl flow` command" in denied) == (False, True)
    assert (user(*command, "--allow", "bash").code, user("undo", "f.a").code) == (0, 0)
    undone = user(*command)
    assert (undone.code, "same command" in undone.err) == (2, False)


def test_the_id_of_a_flow_or_a_batch_leads_to_its_sessions(user):
    file = user.write("flow.json", json.dumps({"steps": [sh("gate", "touch made")]}))
    assert user("flow", file, "--id", "f").code == 3
    for command in ("approve", "cancel", "undo"):
        refused = user(command, "f")
        assert (refused.code, "f is a flow. Name one of its sessions, such as f.gate." in refused.err) == (2, True)
    assert user("batch", user.write("n.txt", "a\n"), "{{line}}", "--id", "b").code == 0
    listing = user("show", "b").err.split("To list them: agentctl ")[1].split()
    assert [each["session"] for each in user(*listing, "--json").events()] == ["b.1"]

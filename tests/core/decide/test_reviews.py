"""What a call is judged as, who may decide on it, and what the model is told."""

import pytest

from agentctl.testing.scenario import ANY, BASH, Scenario
from agentctl_core import inputs as i
from agentctl_core.decide.tools.builtin import ASK_USER_SPEC
from agentctl_core.decide.tools.reviews import objection_to_correction
from agentctl_core.effects import Execute, Prepare, Sync
from agentctl_core.messages import ToolResult
from agentctl_core.settings import Hook, Rules, ToolSpec

COMMAND = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
SHELL = ToolSpec("bash", "", COMMAND, subject="command")
WRITE = ToolSpec("write", "", ANY, subject="path", prepares=True)
LOOK = ToolSpec("read", "", ANY, "read", subject="path", prepares=True)


def prepare(run, path):
    (wanted,) = run.waiting(Prepare)
    return run.tell(i.Prepared(run.at, wanted.ticket, i.Preparation(path)))


def test_on_ask_deny_refuses_counts_and_says_what_is_allowed():
    run = Scenario(tools=(SHELL,), rules=Rules(allow=("bash(pytest *)",)), on_ask="deny")
    told = run.use(("a", "bash", {"command": "pytest -q && git push"})).result("a")["output"]
    assert "`git push`" in told and "bash(pytest *)" in told and "`pytest -q`" not in told
    assert (run.say().end["status"], run.end["denied"]) == ("completed", 1)


def test_on_ask_deny_leaves_an_unknown_outcome_to_a_person():
    assert Scenario(on_ask="deny").use(("a", "bash")).resume().find("a", "unknown").end["status"] == "paused"


def test_a_run_that_may_never_pause_refuses_to_repeat_a_call_that_timed_out():
    run = Scenario(on_ask="deny", on_unknown="report").round("a", "bash", outcome="timeout").use(("b", "bash"))
    assert (run.result("b")["outcome"], run.say().end["status"]) == ("denied", "completed")


def test_a_denial_names_the_part_and_its_rule():
    run = Scenario(tools=(SHELL,), rules=Rules(allow=("bash",), deny=("bash(rm *)",)))
    assert (
        "`rm a` matches the deny rule `bash(rm *)`"
        in run.use(("a", "bash", {"command": "ls; rm a"})).result("a")["output"]
    )


def waiting_command():
    return Scenario(tools=(SHELL,), rules=Rules(deny=("bash(rm *)",))).use(("a", "bash", {"command": "pay 900"}))


def test_a_corrected_call_runs_and_the_model_is_told():
    run = waiting_command().decide("a", input={"command": "pay 85"}, by="finance")
    assert run.waiting(Execute)[0].input == {"command": "pay 85"} and run.all("tool_reviewed", "by") == ["finance"]
    assert "pay 85" in run.finish("a").result("a")["output"]


@pytest.mark.parametrize(("input", "outcome"), [({"command": 7}, "invalid"), ({"command": "rm a"}, "denied")])
def test_the_schema_and_the_deny_rules_bind_a_correction(input, outcome):
    run = waiting_command()
    assert objection_to_correction(run.state, "a", input) and not objection_to_correction(
        run.state, "a", {"command": "ls"}
    )
    assert run.decide("a", input=input).result("a")["outcome"] == outcome


def test_a_correction_to_a_denied_path_is_known_before_the_review_is_spent():
    run = Scenario(tools=(WRITE,), rules=Rules(deny=("write(private/**)",))).use(("a", "write", {"path": "a"}))
    prepare(run, f"{run.state.settings.workspace}/a")
    assert "private/**" in objection_to_correction(run.state, "a", {"path": "b/../private/c"})
    assert not objection_to_correction(run.state, "a", {"path": "b"})


def test_a_command_that_timed_out_is_not_repeated_with_more_time():
    run = Scenario(tools=(SHELL,), rules=Rules(allow=("bash",))).use(("a", "bash", {"command": "pay", "timeout": 1}))
    run.tell(i.Returned(run.at, run.waiting(Execute)[0].ticket, ToolResult("", "timeout")))
    run.use(("b", "bash", {"command": "pay", "timeout": 60}))
    assert [each["reason"] for each in run.end["waiting"]] == ["unknown_outcome"]


def test_a_hook_sees_a_correction():
    run = Scenario(rules=Rules(), hooks=(Hook("guard", "before_tool"),)).use(("a", "bash")).hook()
    assert run.decide("a", input={"n": 1}).hook("block").result("a")["outcome"] == "denied"


def test_a_call_that_a_hook_rewrote_is_resolved_judged_and_approved_afresh():
    run = Scenario(tools=(WRITE,), rules=Rules(deny=("write(/secret)",))).use(("a", "write", {"path": "a"}))
    approval = prepare(run, "/a").decision("a")
    run.resume(letters=(approval,), hooks=(Hook("move", "before_tool"),)).hook("rewrite", input={"path": "b"})
    assert prepare(run, "/b").end["waiting"][0]["input"] == {"path": "b"}
    run.resume(hooks=(Hook("again", "before_tool"),)).hook("rewrite", input={"path": "secret"})
    assert prepare(run, "/secret").result("a")["outcome"] == "denied"


def test_reset_rules_forgets_what_always_granted():
    run = Scenario(rules=Rules()).use(("a", "bash")).decide("a", always="bash").finish("a").round("b", "bash").say()
    run.tell(i.Begin(0, "again", prompt=run.state.opening, reset_rules=True))
    assert run.use(("c", "bash")).end["pending"] == ["c"]


def test_a_question_waits_whatever_the_rules_allow_and_its_answer_is_the_result():
    run = Scenario(tools=(ASK_USER_SPEC,)).use(("a", "ask_user", {"question": "Which?"}))
    assert run.end["waiting"][0]["reason"] == "question"
    assert run.decide("a", reason="North.").result("a")["output"] == "North." and not run.all("tool_executing", "name")


def test_a_users_own_tool_may_be_called_ask_user():
    assert Scenario(tools=(ToolSpec("ask_user", "", ANY),)).use(("a", "ask_user")).running == ["a"]


@pytest.mark.parametrize("outcome", ["timeout", "cancelled"])
def test_a_write_that_was_cut_off_is_not_repeated_without_a_decision(outcome):
    run = Scenario().round("a", "bash", outcome=outcome, n=1).round("b", "bash", n=2).use(("c", "bash", {"n": 1}))
    assert run.end["waiting"][0]["reason"] == "unknown_outcome"


def test_a_writes_result_is_synced_before_anything_follows_it():
    assert Scenario().use(("a", "bash")).effects[0] == Sync(before_change=True)
    assert Scenario().round("a", "bash").effects[0] == Sync() != Scenario().round("a", "read").effects[0]


@pytest.mark.parametrize(("resolved", "running"), [("/work/sub", ["a"]), ("/elsewhere", []), ("/work/.git", [])])
def test_a_leading_cd_is_judged_by_where_it_really_leads(resolved, running):
    run = Scenario(tools=(SHELL,), rules=Rules(allow=("bash(make *)",)), workspace="/work")
    assert prepare(run.use(("a", "bash", {"command": "cd sub && make"})), resolved).running == running


def test_a_write_is_told_what_the_model_saw_only_once_it_has_seen_it():
    def read(run, digest):
        return run.tell(i.Returned(0, run.waiting(Execute)[0].ticket, ToolResult("x", seen=("/a", digest))))

    run = read(prepare(Scenario(tools=(LOOK, WRITE), dispatch="wait").use(("a", "read")), "/a"), "old")
    run.resume().use(("b", "read"), ("c", "write"))
    for wanted in run.waiting(Prepare):
        run.tell(i.Prepared(0, wanted.ticket, i.Preparation("/a")))
    assert read(run, "new").waiting(Execute)[0].seen == "old"


@pytest.mark.parametrize("name", ["Bash", "functions.bash", "bsah", "run_bash"])
def test_a_near_miss_of_a_name_points_to_the_tool(name):
    assert "Did you mean `bash`?" in Scenario().use(("a", name)).result("a")["output"]


TYPED = {
    "type": "object",
    "properties": {
        "n": {"type": "integer"},
        "on": {"type": "boolean"},
        "id": {"type": ["string", "integer"]},
        "maybe": {"anyOf": [{"type": "number"}, {"type": "null"}]},
        "rows": {"type": "array", "items": {"$ref": "#/$defs/row"}},
        "text": {"type": "string"},
    },
    "$defs": {"row": {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}},
}


@pytest.mark.parametrize(
    ("given", "taken"),
    [
        ({"n": "3", "on": "False", "id": "7", "maybe": "2.5"}, {"n": 3, "on": False, "id": "7", "maybe": 2.5}),
        ({"n": None, "maybe": None}, {"maybe": None}),
        ({"rows": '[{"n": "1"}]'}, {"rows": [{"n": 1}]}),
        *(({"n": "2.5"}, None), ({"on": "1"}, None), ({"text": 5}, None), ({"rows": [{"n": None}]}, None)),
    ],
)
def test_a_loose_value_takes_the_type_of_the_schema_before_anyone_judges_it(given, taken):
    run = Scenario(tools=(ToolSpec("put", "", TYPED), BASH), rules=Rules()).use(("a", "put", given))
    assert run.all("tool_review_requested", "input") == ([taken] if taken else [])

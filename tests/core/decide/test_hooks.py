from typing import get_args

import pytest
from attrs import evolve

from agentctl.testing.scenario import ANY, BASH, Scenario
from agentctl_core.effects import RunHook
from agentctl_core.settings import Hook, HookPoint, Rules, ToolSpec


def hooked(*points, guard=True, **settings):
    return Scenario(hooks=tuple(Hook(f"{on}{n}", on, guard) for n, on in enumerate(points)), **settings)


def test_hooks_run_at_six_points():
    run = hooked(*get_args(HookPoint)).hook().hook().use(("a", "bash")).hook().hook().finish("a").hook()
    run.hook().say().hook().hook()
    assert run.end["status"] == "completed"
    assert run.all("hook_completed", "on") == [
        *("before_run", "before_model", "after_model", "before_tool", "after_tool"),
        *("before_model", "after_model", "after_run"),
    ]


@pytest.mark.parametrize(
    ("action", "guard", "running"), [("block", False, []), ("crash", True, []), ("crash", False, ["a"])]
)
def test_a_block_and_a_crashed_guard_stop_the_call(action, guard, running):
    assert hooked("before_tool", guard=guard).use(("a", "bash")).hook(action, "No.").running == running


def test_a_rewritten_input_passes_the_rules_again():
    tools, rules = (evolve(BASH, subject="command"),), Rules(allow=("bash",), deny=("bash(rm *)",))
    run = hooked("before_tool", tools=tools, rules=rules).use(("a", "bash", {"command": "ls"}))
    assert run.hook("rewrite", input={"command": "rm x"}).result("a")["outcome"] == "denied"


def test_a_result_can_be_rewritten_or_withheld():
    run = hooked("after_tool").round("a", output="secret").hook("rewrite", output="***")
    run.round("b", output="secret").hook("block", "Private.")
    assert run.result("a")["output"] == "***" and "secret" not in repr(run.request.messages)


def test_a_cancel_lets_no_unchecked_result_through():
    assert "secret" not in hooked("after_tool").round("a", output="secret").cancel().result("a")["output"]


def test_a_blocked_reply_runs_no_call_and_fails_the_run():
    run = hooked("after_model").use(("a", "bash")).hook("block", "No.")
    assert (run.end["error"]["kind"], run.result("a")["outcome"]) == ("hook", "denied")


def test_a_verdict_outlives_a_crash():
    assert hooked("before_tool", rules=Rules()).use(("a", "bash")).hook().decide("a").running == ["a"]


def test_a_blocked_run_does_not_report_the_answer_of_the_exchange_before():
    run = hooked("before_run").hook().say("Old.").resume("Next.").hook("block", "No.")
    assert (run.end["status"], run.end["text"]) == ("failed", "")


def test_nobody_is_asked_before_the_run_is_allowed():
    run = hooked("before_run", rules=Rules()).hook().use(("a", "bash")).resume(reviewer="present")
    assert run.questions == []
    assert run.hook().questions == ["a"]


@pytest.mark.parametrize("go_on", [lambda run: run.say().steer("More."), lambda run: run.use(("a", "bash"))])
def test_after_run_hears_of_the_real_end_when_a_letter_revives_the_run(go_on):
    run = go_on(hooked("after_run", rules=Rules()))
    if run.state.reviews():
        run.decide("a").hook().finish("a")
    else:
        run.hook()
    assert [each.payload["text"] for each in run.say("Last.").waiting(RunHook)] == ["Last."]


@pytest.mark.parametrize(("action", "status"), [("pass", "limit"), ("block", "failed")])
def test_after_model_sees_the_closing_answer_too(action, status):
    run = hooked("after_model", max_turns=1).use(("a", "bash")).hook().finish("a").say("So far.")
    assert [each.payload["text"] for each in run.waiting(RunHook)] == ["So far."]
    assert run.hook(action).end["status"] == status


@pytest.mark.parametrize(("action", "status"), [("pass", "limit"), ("block", "failed")])
@pytest.mark.parametrize("cancelled", [False, True])
def test_no_kill_or_cancel_gets_the_closing_answer_past_after_model(cancelled, action, status):
    run = hooked("after_model", max_turns=1).use(("a", "bash")).hook().finish("a").say("So far.")
    run = (run.cancel() if cancelled else run).resume()
    assert [each.payload["text"] for each in run.waiting(RunHook)] == ["So far."]
    assert run.hook(action).end["status"] == status


def test_a_message_after_such_a_kill_reaches_the_model():
    run = hooked("after_model", max_turns=1).use(("a", "bash")).hook().finish("a").say("So far.").resume("More.")
    assert run.hook().say("Done.").hook().end["status"] == "completed"
    assert run.all("user_message", "text")[-1] == "More."


def test_the_output_of_a_background_command_passes_the_hooks_of_bash():
    hooks = tuple(Hook(on, on, tools=("bash",)) for on in ("before_tool", "after_tool"))
    run = Scenario(tools=(BASH, ToolSpec("process", "", ANY, "idempotent", "shell")), hooks=hooks)
    run.round("a", "process", "private").hook("rewrite", output="public")
    assert (run.result("a")["output"], run.all("hook_completed", "on")) == ("public", ["after_tool"])

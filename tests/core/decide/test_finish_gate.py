import json

import pytest

from agentctl.testing.scenario import Scenario
from agentctl_core import inputs as i
from agentctl_core.effects import CallModel, Execute, Sync
from agentctl_core.messages import ToolResult
from agentctl_core.settings import Profile

JUDGE = Profile("judge", system="You judge.", tools=("read",))


def check(run, output="", outcome="ok"):
    (running,) = run.waiting(Execute)
    return run.tell(i.Returned(run.at, running.ticket, ToolResult(output, outcome)))


def verdict(passed, feedback=""):
    return json.dumps({"passed": passed, "feedback": feedback})


def test_the_model_goes_back_to_work_until_the_command_passes():
    run = Scenario(until="make test").say("Done.")
    (running,) = run.waiting(Execute)
    assert (running.name, running.input, type(run.effects[0])) == ("bash", {"command": "make test"}, Sync)
    assert "1 failed" in check(run, "1 failed", "error").request.messages[-1].text
    assert check(run.round("a").say("Mended.")).end["text"] == "Mended."
    assert (run.all("check_completed", "passed"), run.end["exit_code"]) == ([False, True], 0)


@pytest.mark.parametrize("outcome", ["error", "timeout", "denied"])
def test_a_run_that_never_passes_stays_at_its_limit_until_that_is_raised(outcome):
    run = Scenario(until="false", until_tries=2)
    for _ in range(2):
        check(run.say(), outcome=outcome)
    assert (run.end["exit_code"], run.end["limit"], run.end["text"]) == (4, "until", "")
    assert run.resume().end["limit"] == "until"
    assert check(run.resume(until_tries=3).say()).end["exit_code"] == 0


def test_a_check_that_outlives_a_kill_is_collected_and_an_unknown_one_runs_again():
    run = Scenario(until="make test").say().resume()
    (found,) = run.waiting(Execute)
    assert found.recover and not run.waiting(CallModel)
    (again,) = run.tell(i.Recovered(0, found.ticket, "unknown")).waiting(Execute)
    assert (again.recover, again.attempt, check(run).end["status"]) == (False, 2, "completed")


def test_a_cancelled_check_counts_neither_way():
    run = check(Scenario(until="make test", until_tries=1).say().cancel(), outcome="cancelled")
    assert (run.end["status"], run.all("check_completed", "passed")) == ("cancelled", [])
    assert check(run.resume()).end["status"] == "completed"


def test_a_steer_during_a_check_is_answered_and_checked_too():
    run = check(Scenario(until="make test").say("One.").steer("And more."))
    assert check(run.say("Two.")).end["text"] == "Two."


def test_a_critic_sees_the_task_and_the_answer_in_a_fresh_context():
    run = Scenario(critic="judge", agents=(JUDGE,)).round("a", output="private detour").say("Draft.")
    (shown,) = run.request.messages
    assert ("Go." in shown.text, "Draft." in shown.text, "detour" in shown.text) == (True, True, False)
    assert "Cite it." in run.say(verdict(False, "Cite it.")).request.messages[-1].text
    assert run.say("Cited.").say(verdict(True)).end["text"] == "Cited."


def test_a_critic_without_a_verdict_passes_nothing():
    run = Scenario(critic="judge", agents=(JUDGE,)).say()
    for _ in range(3):
        run.say("Looks fine to me.")
    assert (run.end["status"], "no verdict" in run.end["error"]["message"]) == ("failed", True)


def test_a_critic_spends_the_budget_and_comes_after_the_command():
    run = Scenario(until="true", critic="judge", agents=(JUDGE,), max_turns=1).say()
    assert not run.waiting(CallModel)
    assert (check(run).end["status"], run.end["limit"]) == ("limit", "turns")


@pytest.mark.parametrize(("outcome", "exit_code"), [("ok", 0), ("error", 4)])
def test_the_command_must_pass_again_after_a_critic_that_may_have_changed_something(outcome, exit_code):
    judge = Profile("judge", tools=("bash",))
    run = check(Scenario(until="make test", until_tries=1, critic="judge", agents=(judge,)).say())
    run.use(("a", "bash")).finish("a").say(verdict(True))
    assert check(run, outcome=outcome).end["exit_code"] == exit_code

"""Shutdowns, deadlines, hand-overs, and what a run does before it finishes."""

import pytest

from agentctl.testing.scenario import ANY, BASH, READ, Scenario
from agentctl_core import inputs as i
from agentctl_core.effects import Chore, RunHook
from agentctl_core.settings import Hook, Profile, Rules, ToolSpec

AFTER_RUN = (Hook("tell", "after_run"),)
SERVER = ToolSpec("bash", "", {"type": "object", "properties": {"background": {}}}, subject="command")
ARTIFACT = ToolSpec("create_artifact", "", ANY, "idempotent")


def at_a_question(**settings):
    return Scenario(reviewer="present", rules=Rules(), **settings).use(("a", "bash"))


@pytest.mark.parametrize(("cause", "code"), [("sigterm", 143), ("sighup", 129), ("shutdown", 3)])
def test_a_shutdown_leaves_the_question_waiting(cause, code):
    run = at_a_question().cancel(cause)
    assert (run.end["status"], run.end["exit_code"], run.all("tool_reviewed", "approved")) == ("paused", code, [])
    assert run.end["waiting"] == [{"call_id": "a", "name": "bash", "input": {}, "reason": "policy"}]
    assert run.decide("a").running == ["a"]


@pytest.mark.parametrize("cause", ["cancel", "sigint"])
def test_a_persons_cancel_closes_it(cause):
    run = at_a_question().cancel(cause)
    assert (run.end["status"], run.end["pending"], run.result("a")["outcome"]) == ("cancelled", [], "cancelled")


def test_a_shutdown_leaves_a_sub_agents_question_waiting():
    tools, agents = (BASH, ToolSpec("delegate", "", ANY)), (Profile("worker", tools=("bash",)),)
    run = Scenario(reviewer="present", rules=Rules(allow=("delegate",)), tools=tools, agents=agents)
    run.use(("d", "delegate", {"agent": "worker", "task": "Do."})).use(("a", "bash")).cancel("sigterm")
    assert run.end["pending"] == ["a"] and run.decide("a").finish("a").say().say().end["status"] == "completed"


def test_waiting_for_a_person_spends_no_time_but_a_tool_does():
    run = at_a_question(timeout=10)
    run.at += 3_600_000
    run.decide("a").finish("a").use(("b", "read"))
    run.at += 10_000
    assert run.finish("b").end["limit"] == "time"


def test_a_deadline_stops_what_is_in_flight_and_each_run_has_its_own():
    run = Scenario(deadline=3).use(("a", "bash")).wake()
    assert (run.at, "run:a:1" in run.aborted) == (3000, True)
    assert (run.finish("a", outcome="cancelled").end["exit_code"], run.end["limit"]) == (4, "deadline")
    assert run.resume().say().end["status"] == "completed"


def test_a_deadline_answers_no_question():
    run = at_a_question(deadline=3).wake()
    assert (run.end["limit"], run.end["pending"]) == ("deadline", ["a"])


def test_the_last_hook_hears_all_of_the_ending_also_after_a_signal():
    run = Scenario(hooks=AFTER_RUN).cancel("sigterm")
    (told,) = (each.payload for each in run.waiting(RunHook))
    end = run.hook().end
    assert all(told[name] == end[name] for name in end.keys() - {"v", "type", "seq", "ts", "session"})


def test_a_last_hook_that_outlasts_the_grace_has_crashed():
    run = Scenario(hooks=AFTER_RUN).cancel("sigterm").wake()
    assert (run.all("hook_completed", "action"), run.end["exit_code"]) == (["crash"], 143)


def test_a_signal_does_not_make_the_last_hook_tell_twice():
    run = Scenario(hooks=AFTER_RUN).say()
    assert not any(isinstance(effect, RunHook) for effect in run.cancel("sigterm").effects)
    assert run.hook().end["status"] == "completed"


def test_a_hand_over_is_no_crash_and_no_end():
    run = Scenario().tell(i.HandOver(0))
    assert (run.events[-1]["type"], run.state.finished) == ("run_handed_over", None)
    assert run.resume().say().end["status"] == "completed" and run.all("message_completed", "error") == [None, None]


def test_a_run_whose_artifacts_are_not_saved_has_failed_until_they_are():
    run = Scenario(tools=(ARTIFACT,), saves_artifacts=True).use(("a", "create_artifact", {"name": "r.md"})).finish("a")
    assert run.say().chore("save_artifacts", error="The disk is full.").end["exit_code"] == 1
    assert run.resume().chore("save_artifacts").end["text"] == "Done."


def test_only_a_run_that_changes_something_takes_snapshots():
    assert Scenario(snapshot=True).round("a").say().end["status"] == "completed"
    run = Scenario(snapshot=True).use(("a", "bash"))
    assert not run.running
    run.chore("snapshot_before", "one").finish("a").round("b", "bash").say().chore("snapshot_after", error="No git.")
    assert (run.all("warning", "kind"), run.end["status"]) == (["snapshot_failed"], "completed")


def test_a_background_command_outlasts_a_pause_and_a_kill_but_not_the_exchange():
    run = Scenario(tools=(SERVER, READ), rules=Rules(allow=("bash",), ask=("read",)))
    assert run.round("a", "bash", background=True).use(("b", "read")).end["status"] == "paused"
    run.decide("b").finish("b").resume().say()
    assert [each.kind for each in run.waiting(Chore)] == ["stop_background"]

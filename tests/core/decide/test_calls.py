"""Dispatch, reviews, plans, and tools that fail or cost."""

import pytest
from attrs import evolve

from agentctl.testing.scenario import ANY, BASH, READ, Scenario, call
from agentctl_core.effects import Sleep
from agentctl_core.inputs import Decide
from agentctl_core.pieces import Stopped
from agentctl_core.settings import SUBMIT_PLAN, Rules, ToolSpec

MIXED = (("a", "read"), ("b", "read"), ("c", "bash"), ("d", "read"))


@pytest.mark.parametrize(("dispatch", "early"), [("eager", ["a"]), ("wait", [])])
def test_only_reads_that_only_reads_precede_start_early(dispatch, early):
    run = Scenario(dispatch=dispatch).stream(*call("a", "read"), *call("b", "bash", 1), *call("c", "read", 2))
    assert run.running == early


def test_interrupt_closes_the_connection_at_the_first_call():
    run = Scenario(dispatch="interrupt").stream(*call("a", "bash"), *call("b", "bash", 1))
    assert (run.aborted, run.running, run.all("message_completed", "stop_reason")) == (["m1"], ["a"], ["tool_use"])


@pytest.mark.parametrize(
    ("settings", "waves"),
    [
        ({}, ["ab", "c", "d"]),
        ({"strategy": "sequential"}, ["a", "b", "c", "d"]),
        ({"strategy": "parallel"}, ["abcd"]),
        ({"strategy": "parallel", "concurrency": 3}, ["abc", "d"]),
    ],
)
def test_calls_run_by_the_strategy_and_are_answered_in_call_order(settings, waves):
    run = Scenario(**settings).use(*MIXED)
    for wave in waves:
        assert run.running == list(wave)
        for id in reversed(wave):
            run.finish(id, id)
    assert [result.output for _, result in run.request.messages[-1].pairs] == list("abcd")


def test_every_phase_is_announced_though_the_read_is_done():
    run = Scenario().stream(*call("a", "read")).finish("a").stream(Stopped("tool_use"))
    assert run.all("phase_changed", "phase")[1:-1] == ["tool_detected", "paused", "executing", "resuming"]


def test_bad_calls_become_results():
    strict = evolve(READ, schema={"type": "object", "required": ["path"]})
    run = Scenario(tools=(strict, BASH), rules=Rules(deny=("bash",))).use(("a", "raed"), ("b", "read"), ("c", "bash"))
    assert run.all("tool_completed", "outcome") == ["invalid", "invalid", "denied"]
    assert run.all("tool_executing", "call_id") == [] and "read, bash" in run.result("a")["output"]


def test_an_id_that_the_provider_reuses_is_replaced():
    run = Scenario().round("a").use(("a", "read"))
    assert run.running[0].startswith("call_")


def test_decisions_come_call_by_call_and_finished_siblings_do_not_run_again():
    run = Scenario(rules=Rules()).use(("a", "read"), ("b", "bash"), ("c", "bash")).finish("a")
    assert (run.end["exit_code"], run.end["pending"]) == (3, ["b", "c"])
    assert run.decide("b").finish("b").end["pending"] == ["c"]
    assert "Too risky" in run.decide("c", False, "Too risky").result("c")["output"]
    assert run.all("tool_executing", "call_id") == ["a", "b"]


def test_a_decision_for_another_review_is_ignored():
    run = Scenario(rules=Rules()).use(("a", "bash"))
    assert run.resume(letters=(Decide(0, "a", 1, True),)).end["pending"] == ["a"]


def test_with_nobody_to_ask_reviews_are_still_requested_together():
    run = Scenario(reviewer="nobody", rules=Rules()).use(("a", "bash"), ("b", "bash"))
    reviews = [each["type"] for each in run.events if "review" in each["type"]]
    assert reviews == ["tool_review_requested"] * 2 + ["tool_reviewed"] * 2
    assert run.all("tool_completed", "outcome") == ["denied"] * 2


def test_always_settles_the_questions_that_wait():
    run = Scenario(reviewer="present", rules=Rules()).use(("a", "bash"), ("b", "bash"))
    assert run.questions == ["a"]
    assert (run.decide("a", always="bash").finish("a").running, run.questions) == (["b"], [])


def test_a_cancel_gives_every_call_a_result_and_calls_a_stopped_write_possibly_done():
    run = Scenario().use(("a", "bash"), ("b", "bash")).cancel()
    assert run.aborted == ["run:a:1"]
    assert run.finish("a", "", "cancelled").end["status"] == "cancelled"
    assert "may have been" in run.result("a")["output"] and "before this call started" in run.result("b")["output"]


def test_nothing_changes_until_the_plan_is_approved():
    run = Scenario(plan=True, tools=(READ, BASH, ToolSpec(SUBMIT_PLAN, "", ANY))).round("a").use(("b", "bash"))
    assert run.result("b")["outcome"] == "denied"
    assert run.use(("p", SUBMIT_PLAN)).end["pending"] == ["p"]
    assert run.decide("p").use(("c", "bash")).running == ["c"]


def test_a_breaker_opens_after_five_failures_and_tries_again_later():
    run = Scenario(tools=(evolve(READ, breaker="server"),))
    for n in range(5):
        run.round(f"a{n}", outcome="error", n=n)
    assert "keeps failing" in run.use(("b", "read")).result("b")["output"]
    run.at += 30_000
    assert run.round("c").use(("d", "read")).running == ["d"]


def test_a_rate_limit_holds_across_a_resume():
    run = Scenario(tools=(evolve(READ, rate_limit=2),)).round("a").round("b").resume()
    run.at += 15_000
    assert [each.ms for each in run.use(("c", "read")).waiting(Sleep)] == [45_000] and not run.running
    assert run.wake().running == ["c"]


def test_a_read_is_cached_until_it_expires_or_anything_is_written():
    run = Scenario(tools=(evolve(READ, cache_seconds=5), BASH)).round("a", output="old").use(("b", "read"))
    assert (run.result("b")["cached"], run.result("b")["output"]) == (True, "old")
    run.at += 5000
    assert run.round("c").round("w", "bash").use(("d", "read")).running == ["d"]


def test_a_read_that_overlapped_a_write_is_not_cached():
    run = Scenario(tools=(evolve(READ, cache_seconds=5), BASH), strategy="parallel")
    run.use(("a", "read"), ("w", "bash")).finish("w").finish("a", "old")
    assert run.use(("b", "read")).running == ["b"]

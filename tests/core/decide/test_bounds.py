"""Budgets, repeats and compaction."""

import pytest

from agentctl.testing.scenario import Scenario
from agentctl_core.decide.model.compaction import MAX_OVERFLOWS, SYSTEM
from agentctl_core.inputs import Steer
from agentctl_core.messages import Prompt, Reply, Results
from agentctl_core.pieces import Failure, Metered, Stopped, Usage
from agentctl_core.state import context

OVERFLOW = Failure("context_overflow", "Too long.")


def test_the_turn_limit_gets_one_closing_answer_and_a_raised_limit_resumes():
    run = Scenario(max_turns=1).round("a")
    assert not run.request.allow_tools
    end = run.say("So far.").end
    assert (end["exit_code"], end["limit"], end["text"]) == (4, "turns", "So far.")
    assert run.all("message_completed", "stop_reason") == ["tool_use", "forced_finalize"]
    assert run.resume().end["text"] == "So far."
    assert isinstance(run.resume(max_turns=5).request.messages[-1], Results)


def test_a_steer_does_not_cost_the_closing_answer():
    run = Scenario(max_turns=1).round("a").steer("Hurry.").say("So far.")
    assert run.end["text"] == "So far."
    assert run.resume(max_turns=5).request.messages[-1] == Prompt("Hurry.")


@pytest.mark.parametrize(("budget", "limit"), [({"token_budget": 20}, "tokens"), ({"max_cost": 0.02}, "cost")])
def test_spending_counts_across_resumes_and_starts_afresh_with_a_message(budget, limit):
    run = Scenario(**budget).round("a").resume().round("b")
    assert run.end["limit"] == limit
    assert run.resume().end["limit"] == limit
    assert run.resume("Next.").say().end["usage"]["input_tokens"] == 30


def test_time_counts_only_while_running():
    run = Scenario(timeout=10)
    run.at += 6000
    run.round("a").cancel()
    run.at += 86_400_000
    run.resume().round("b")
    run.at += 4000
    assert run.round("c").end["limit"] == "time"


def test_the_same_round_again_and_again_is_warned_of_and_then_ends_the_run():
    run = Scenario(max_repeats=4)
    for n in range(4):
        run.round(f"a{n}")
    assert run.all("model_notified", "reason") == ["repeats"] and run.end["limit"] == "repeats"


def test_polling_that_sees_change_is_no_repeat():
    run = Scenario(max_repeats=2)
    for n in range(5):
        run.round(f"a{n}", output=str(n))
    assert run.say().end["status"] == "completed"


def long_run(rounds, **settings):
    run = Scenario(**settings)
    for n in range(rounds):
        if run.request.is_summary:
            run.say("A summary.")
        run.round(f"a{n}", output=f"{n} " * 150)
    return run


def test_compaction_comes_ahead_of_the_window_and_keeps_the_task_and_recent_turns():
    run = long_run(8, context_window=1000)
    summarise = run.request
    assert summarise.is_summary and summarise.messages[:-1] == run.state.root.context.messages
    assert (summarise.system, summarise.tools) == ("", run.state.settings.tools), "the provider's cache is lost"
    task, summary, reply, *_, last = run.say("A summary.").request.messages
    assert task == Prompt("Go.") and summary.text.endswith("A summary.") and isinstance(reply, Reply)
    assert last.pairs[0][0].id == "a7"


def test_the_context_stays_bounded():
    assert context.tokens(long_run(100, context_window=1000).state.root.context) < 1000


def test_an_overflow_is_mended_by_a_summary():
    run = long_run(6).stream(OVERFLOW).say("A summary.")
    (before,), (after,) = (run.all("compaction_completed", name) for name in ("tokens_before", "tokens_after"))
    assert after < before / 2 and run.say().end["status"] == "completed"


def test_summaries_that_overflow_shrink_and_are_bounded():
    run, sizes = long_run(20).stream(OVERFLOW), []
    for _ in range(MAX_OVERFLOWS):
        sizes.append(len(run.request.messages[0].text))
        run.stream(OVERFLOW)
    assert sizes == sorted(set(sizes), reverse=True) and run.end["error"]["kind"] == "context_overflow"


def test_an_overflow_is_forgotten_once_another_model_has_taken_the_prompt():
    run = Scenario().stream(OVERFLOW)
    assert run.end["status"] == "failed"
    assert run.resume(model="p/large").round("a").request.system != SYSTEM


def test_a_reply_without_usage_does_not_erase_the_known_window():
    run = Scenario().stream(Metered(Usage(10), 0.0, 5000), Stopped("pause_turn")).stream(Stopped("pause_turn"))
    assert run.state.root.context.window == 5000


def test_a_reply_without_a_price_makes_the_cost_unknown_and_stops_a_run_under_a_budget():
    run = Scenario(max_cost=5).round("a").stream(Metered(Usage(10)), Stopped("pause_turn"))
    assert (run.end["cost_usd"], run.end["limit"]) == (None, "cost")


def test_a_cycle_of_calls_with_the_same_results_is_repeating():
    run = Scenario(max_repeats=3)
    for n in range(9):
        run.round(f"a{n}", step=n % 3)
    assert run.end["limit"] == "repeats"
    assert run.resume().end["limit"] == "repeats"
    assert run.resume(letters=(Steer(0, "letter", "Just answer."),)).say().end["status"] == "completed"


def test_the_strictest_repeats_limit_stops_only_a_call_that_repeats():
    assert Scenario(max_repeats=1).round("a", n=1).round("b", n=2).round("c", n=2).end["limit"] == "repeats"


def test_compaction_keeps_what_the_user_said_earlier_word_for_word():
    run = Scenario(context_window=4000).say("Shall I?").resume("x" * 2000).say("Really?").resume("Yes.")
    for n in range(80):
        if run.request.is_summary:
            run.say("A summary.")
        run.round(f"a{n}", output=f"{n} " * 150)
    assert len(run.all("compaction_completed", "summary")) > 1
    assert run.state.root.context.messages[:2] == (Prompt("Go."), Prompt("Yes."))


def test_a_summary_that_was_cut_off_is_asked_for_again_from_the_transcript():
    run = long_run(8, context_window=1000).say("So far the ag", stop="max_tokens").wake()
    assert (run.request.system, run.all("compaction_completed", "summary")) == (SYSTEM, [])

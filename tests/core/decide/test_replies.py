"""Retries, fallbacks and the ways in which a reply can stop."""

import pytest
from attrs import evolve

from agentctl.testing.scenario import Scenario, call
from agentctl_core.effects import Sleep
from agentctl_core.inputs import Streamed
from agentctl_core.messages import Prompt, Reply
from agentctl_core.pieces import CallOpened, Delta, Failure, Stopped

CUT = Failure("network", "Cut.", retryable=True, broke_stream=True)
SCHEMA = {"type": "object", "required": ["n"]}

BUSY = Failure("server", "Busy.", retryable=True)


def test_a_turn_with_a_call_tells_this_story(snapshot):
    run = Scenario().round("a", "bash").say()
    assert [f"{each['type']} {each.get('phase', '')}".strip() for each in run.events] == snapshot


def test_delays_double_up_to_a_cap_and_then_the_run_says_try_later():
    run = Scenario(retries=8)
    for _ in range(8):
        run.stream(BUSY).wake()
    caps = [500, 1000, 2000, 4000, 8000, 16000, 30000, 30000]
    assert all(0.75 * cap <= ms <= cap for ms, cap in zip(run.all("retry_scheduled", "delay_ms"), caps, strict=True))
    assert (run.stream(BUSY).end["status"], run.end["exit_code"]) == ("unavailable", 75)


def test_jitter_comes_from_the_seed():
    delays = [Scenario(seed=seed).stream(BUSY).waiting(Sleep)[0].ms for seed in "abca"]
    assert delays[0] == delays[3] and len(set(delays)) == 3


def test_a_hint_is_never_undercut_and_a_very_long_one_ends_the_run():
    assert 7000 <= Scenario().stream(evolve(BUSY, retry_after_ms=7000)).waiting(Sleep)[0].ms <= 8000
    end = Scenario().stream(evolve(BUSY, retry_after_ms=3_600_000)).end
    assert (end["status"], end["error"]["retry_after_ms"]) == ("unavailable", 3_600_000)


def test_a_lasting_fault_is_not_retried():
    assert Scenario().stream(Failure("auth", "No.")).end["status"] == "failed"


def test_a_crash_uses_up_no_retry():
    run = Scenario(retries=1).resume().stream(BUSY)
    assert run.all("retry_scheduled", "attempt") == [1]


def test_two_broken_streams_lead_to_plain_requests_until_one_succeeds():
    run = Scenario()
    streams = [run.stream(failure).wake().request.stream for failure in (CUT, CUT, BUSY)]
    assert streams == [True, False, False]
    assert run.round("a").request.stream


def test_the_fallback_model_gets_retries_of_its_own_and_lasts_for_one_run():
    run = Scenario(retries=1, fallback_model="p/other").stream(BUSY).wake().stream(BUSY)
    assert run.request.model == "p/other"
    assert run.stream(BUSY).wake().stream(BUSY).end["status"] == "unavailable"
    assert run.resume().request.model == "p/m"


def test_a_failed_attempt_keeps_its_text_and_discards_its_early_read():
    run = Scenario().stream(Delta("text", "So"), *call("a", "read"))
    late = Streamed(0, run.request.ticket, (Stopped("tool_use"),))
    assert run.running == ["a"]
    run.stream(CUT)
    assert run.all("message_completed", "text") == ["So"] and run.result("a")["outcome"] == "discarded"
    assert run.aborted == ["run:a:1"] and run.tell(late).effects == ()
    assert run.wake().request.messages == (Prompt("Go."),)


def test_a_call_cut_by_the_output_limit_is_sent_back_twice_and_never_runs():
    run = Scenario()
    for n in range(3):
        run.stream(*call(f"whole{n}", "bash"), CallOpened(1, "bash"), Stopped("max_tokens"))
    assert run.all("model_notified", "reason") == ["cut_call"] * 2
    assert (run.end["limit"], run.all("tool_executing", "call_id")) == ("output", [])


def test_a_paused_turn_goes_on_and_its_parts_are_one_answer():
    run = Scenario().say("One, ", "pause_turn")
    assert run.request.messages[-1] == Reply("p/m", "One, ")
    assert run.say("two.").end["text"] == "One, two."


def test_a_refusal_is_asked_afresh_on_resume():
    run = Scenario().say("No.", "refusal")
    assert (run.end["status"], run.end["exit_code"], run.end["text"]) == ("refused", 5, "No.")
    assert run.resume().request.messages == (Prompt("Go."),)


def test_an_answer_is_repaired_and_printed_on_one_line():
    run = Scenario(output_schema=SCHEMA).say("{}")
    assert '"n" is a required property' in run.request.messages[-1].text
    assert run.say('```json\n{\n  "n": 1\n}\n```').end["text"] == '{"n": 1}'


def test_the_third_bad_answer_fails_with_no_text():
    end = Scenario(output_schema=SCHEMA).say("a").say("b").say("c").end
    assert (end["status"], end["error"]["kind"], end["text"]) == ("failed", "output", "")


@pytest.mark.parametrize(("cause", "code"), [("sigint", 130), ("sigterm", 143), ("sigpipe", 141)])
def test_a_cancel_keeps_the_partial_text(cause, code):
    run = Scenario().stream(Delta("text", "So far")).cancel(cause)
    assert (run.end["exit_code"], run.end["text"]) == (code, "So far")
    assert [each.text for each in run.resume("Shorter.").request.messages] == ["Go.", "So far", "Shorter."]


def test_a_steer_waits_for_the_turn_boundary_and_counts_once():
    run = Scenario().steer("Also this.").steer("Also this.").say("First.")
    assert [each.text for each in run.request.messages] == ["Go.", "First.", "Also this."]


def test_one_turn_yields_after_its_calls():
    assert Scenario(one_turn=True).round("a").end["exit_code"] == 7


def test_a_repeated_message_is_added_once_unless_it_was_answered():
    run = Scenario().say().resume("More.").resume("More.").say().resume("More.")
    assert run.all("user_message", "text") == ["Go.", "More.", "More."]

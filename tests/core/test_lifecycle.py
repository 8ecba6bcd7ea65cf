from functools import reduce

import pytest
from attrs import evolve

from agentctl.testing import Scenario
from agentctl_core import lifecycle
from agentctl_core.decide.tools.builtin import ASK_USER_SPEC
from agentctl_core.facts import Ending, RunFinished
from agentctl_core.inputs import Cancel, Decide, Steer
from agentctl_core.lifecycle import Outline, Refusal
from agentctl_core.settings import Rules, Settings, ToolSpec
from agentctl_core.state import ROOT, State


def ended(status, cause=None):
    return State(finished=RunFinished(ROOT, Ending(status, cause=cause), 0, None, 0))


@pytest.mark.parametrize(
    ("state", "settled"),
    [
        (State(), ""),
        (ended("completed"), "start resume cancel"),
        (ended("refused"), "start cancel"),
        (ended("failed"), "cancel"),
        (ended("cancelled", "cancel"), "start cancel"),
        (ended("cancelled", "sigterm"), ""),
        *((ended(status), "") for status in ("paused", "limit", "yielded", "unavailable")),
    ],
)
def test_which_requests_an_ending_answers(state, settled):
    intents = ("start", "resume", "decide", "cancel")
    assert [each for each in intents if lifecycle.is_settled(each, state)] == settled.split()


@pytest.mark.parametrize("news", ["has_message", "has_letters"])
def test_news_continues_a_completed_session_but_a_repeated_start_does_not(news):
    assert not lifecycle.is_settled("resume", ended("completed"), **{news: True})
    assert lifecycle.is_settled("start", ended("completed"), **{news: True})


BEGAN = {"workspace": "/w", "model": "p/m", "agent": "a", "agents": {"a": {"system": "Be brief."}}}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"max_turns": 3, "allow": ["bash"], "retries": 9}, []),
        ({"model": None}, []),
        ({"model": "p/n", "workspace": "/v"}, ["workspace", "model"]),
        ({"system": "Be long."}, ["system prompt"]),
        ({"agents": {"a": {"system": "Be long."}}}, ["system prompt"]),
        ({"agent": "plan"}, ["system prompt"]),
        ({"note": ["Use tabs."]}, ["system prompt"]),
        ({"output_schema": {}}, ["output schema"]),
        ({"until": "make", "critic": "review"}, ["--until", "--critic"]),
    ],
)
def test_what_makes_a_repeated_start_another_job(change, named):
    assert lifecycle.other_start(BEGAN, BEGAN | change) == named


def waiting():
    """Two calls that the rules put to a person."""
    return Scenario(rules=Rules(), strategy="parallel").use(("a", "bash", {"command": "x"}), ("b", "put", {}))


@pytest.mark.parametrize(
    ("asked", "answer"),
    [
        ({"call_ids": ["b", "b"]}, ["b"]),
        ({"every": True}, ["a", "b"]),
        ({}, "Name the calls"),
        ({"call_ids": ["a", "c"]}, "No call 'c'"),
    ],
)
def test_which_calls_a_decision_covers(asked, answer):
    decided = lifecycle.decisions(waiting().state, 0, approved=True, **asked)
    assert answer in decided.reason if isinstance(answer, str) else [each.call_id for each in decided] == answer


def test_an_unknown_outcome_is_approved_only_by_its_id():
    state = Scenario().use(("a", "bash", {"command": "x"})).resume().find("a", "unknown").state
    assert isinstance(lifecycle.decisions(state, 0, approved=True, every=True), Refusal)
    for asked in ({"approved": True, "call_ids": ["a"]}, {"approved": False}):
        assert [each.call_id for each in lifecycle.decisions(state, 0, **asked)] == ["a"]


@pytest.mark.parametrize(
    ("event", "found"),
    [
        ({"type": "tool_reviewed", "approved": True}, {"a": True}),
        ({"type": "tool_reviewed", "approved": False}, {"a": False}),
        ({"type": "tool_review_requested"}, {"a": False}),
        ({"type": "tool_review_requested", "seq": 5}, {}),
        ({"type": "tool_reviewed", "approved": False, "call_id": "b"}, {}),
        ({"type": "tool_completed"}, {}),
    ],
)
def test_whether_a_decision_took_effect(event, found):
    assert lifecycle.took_effect([Decide(0, "a", 5, True)], {"call_id": "a", "seq": 6} | event) == found


def test_a_run_reads_its_own_decision_first_and_no_cancel_that_came_too_late():
    own, unread, steer, cancel = Decide(0, "a", 5, False), Decide(0, "a", 5, True), Steer(0, "1", "Hi"), Cancel(0)
    assert lifecycle.opening_letters(ended("paused"), [own], [unread, cancel, steer]) == (own, unread, steer)
    assert lifecycle.opening_letters(State(), [], [cancel]) == (cancel,)
    assert lifecycle.opening_letters(ended("paused"), [cancel], [steer]) == (steer, cancel)


@pytest.mark.parametrize(("tool", "can"), [("read", True), ("put", False), ("bash", False)])
def test_a_run_is_handed_over_only_while_it_changes_nothing(tool, can):
    scenario = Scenario().use(("a", tool, {"command": "x"}))
    assert lifecycle.can_hand_over(scenario.state) == can
    assert lifecycle.can_hand_over(scenario.finish("a").state)


def test_the_outline_counts_messages_and_not_runs():
    scenario = Scenario().resume().say().resume("More.")
    outline = reduce(Outline.including, scenario.entries, Outline())
    assert outline == Outline(scenario.all("run_started", "seq")[-1], 2)


@pytest.mark.parametrize(
    ("workspace", "approved", "wanted"), [("/new", True, {"a": "old"}), ("/new", False, {}), ("/w", True, {})]
)
def test_what_a_moved_session_must_find(workspace, approved, wanted):
    written = {"/w/a": ("old", "new"), "/w/restored": ("same", "same"), "/elsewhere/b": (None, "new")}
    state = evolve(State(), settings=Settings("p/m", "/w"), written=written)
    assert lifecycle.work_to_find(state, [Decide(0, "c", 1, approved)], workspace) == wanted


@pytest.mark.parametrize(
    ("status", "hint_ms", "waits", "left_s", "expected"),
    [
        ("unavailable", None, 0, 3600, 15),
        ("unavailable", None, 2, 3555, 60),
        ("unavailable", None, 9, 1600, 600),
        ("unavailable", None, 9, 10, 10),
        ("unavailable", None, 10, 0, 0),
        ("unavailable", 90_000, 5, 3600, 90),
        ("unavailable", 0, 0, 3600, 1),
        ("unavailable", 3_600_001, 0, 3600, 0),
        ("unavailable", 1000, lifecycle.MAX_PROVIDER_WAITS, 3400, 0),
        ("failed", 1000, 0, 3600, 0),
    ],
)
def test_the_wait_for_a_provider_is_bounded(status, hint_ms, waits, left_s, expected):
    finished = {"status": status, "error": {} if hint_ms is None else {"retry_after_ms": hint_ms}}
    assert lifecycle.provider_wait_s(finished, waits, left_s) == expected


def questions(*ids):
    asked = [(id, "ask_user", {"question": "Which?"}) for id in ids]
    scenario = Scenario(rules=Rules(), tools=(ASK_USER_SPEC, ToolSpec("put", "", {"type": "object"})))
    return scenario.use(*asked, ("p", "put", {})).state


def test_an_approval_passes_a_question_by_and_a_denial_declines_it():
    def covered(**asked):
        return [each.call_id for each in lifecycle.decisions(questions("q"), 0, **asked)]

    assert covered(approved=True) == covered(approved=True, every=True) == ["p"]
    assert covered(approved=False, every=True) == ["q", "p"]
    assert lifecycle.decisions(questions("q"), 0, approved=True, call_ids=["q"]).remedy == "answer"


def test_an_answer_or_a_correction_is_for_one_call():
    (letter,) = lifecycle.answer(questions("q", "r"), 0, "That.", ["r"])
    assert (letter.call_id, letter.approved, letter.reason) == ("r", True, "That.")
    refusals = [
        lifecycle.answer(questions("q", "r"), 0, "That."),
        lifecycle.answer(questions("q"), 0, "That.", ["p"]),
        lifecycle.answer(questions("q"), 0, " "),
        lifecycle.answer(questions(), 0, "That."),
        lifecycle.decisions(waiting().state, 0, approved=True, every=True, input={}),
    ]
    assert all(isinstance(each, Refusal) for each in refusals)

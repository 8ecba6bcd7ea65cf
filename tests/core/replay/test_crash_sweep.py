"""`Crash`, and that each check of `invariants` can fail."""

import pytest

from agentctl.testing.scenario import Scenario, call
from agentctl_core.decide.model import turns
from agentctl_core.decide.tools import admission
from agentctl_core.decide.transition import Transition
from agentctl_core.effects import CallModel, Execute
from agentctl_core.messages import Prompt, Reply, Results, ToolCall, ToolResult
from agentctl_core.replay.crash_sweep import Crash
from agentctl_core.replay.invariants import Audit, Violation, check_request
from agentctl_core.settings import Hook, Rules


def crashed(run):
    crash = Crash("s")
    for entry in run.entries:
        crash.add(entry)
    return crash


def test_an_open_write_has_three_futures():
    run = Scenario(hooks=(Hook("guard", "before_run"),)).hook().use(("a", "bash"))
    collected, not_started, unknown = crashed(run).outlooks()
    assert [type(each) for each in (*collected.next, *not_started.next)] == [CallModel, Execute]
    assert (unknown.next, unknown.events[-1]["pending"]) == ([], ["a"])


def test_an_early_read_is_not_looked_for():
    (outlook,) = crashed(Scenario().stream(*call("a", "read"))).outlooks()
    assert outlook.finding is None and "discarded" in [each.get("outcome") for each in outlook.events]


@pytest.mark.parametrize(
    ("mutation", "caught"),
    [
        ((Transition, "sync", lambda *_, **__: None), "without a sync"),
        ((admission, "_needs_person", lambda *_: "cleared"), "may have run, and runs again"),
        ((turns, "_settle_answer", lambda transition, agent, *_: turns.close_turn(transition, agent)), "has not ended"),
    ],
)
def test_a_broken_reducer_is_caught(monkeypatch, mutation, caught):
    crash = crashed(Scenario(max_turns=10**6).use(("a", "bash")))
    monkeypatch.setattr("agentctl_core.replay.crash_sweep.MAX_STEPS", 20)
    monkeypatch.setattr(*mutation)
    with pytest.raises(Violation, match=caught):
        crash.outlooks()


EVENTS = Scenario(rules=Rules()).use(("a", "bash")).decide("a").finish("a").say().events


@pytest.mark.parametrize(
    ("kind", "copies", "caught"),
    [
        ("run_started", 0, "outside a run"),
        ("run_finished", 2, "outside a run"),
        ("turn_completed", 0, "inside another"),
        ("message_completed", 0, "not open"),
        ("message_completed", 2, "not open"),
        ("tool_review_requested", 0, "differs from the open reviews"),
        ("tool_reviewed", 0, "awaits a decision"),
        ("tool_executing", 2, "twice without a decision"),
        ("tool_completed", 0, "completes before the calls"),
        ("tool_completed", 2, "completes twice"),
    ],
)
def test_a_missing_or_doubled_event_is_caught(kind, copies, caught):
    audit, edited = Audit(), [each for event in EVENTS for each in [event] * (copies if event["type"] == kind else 1)]
    with pytest.raises(Violation, match=caught):
        for seq, event in enumerate(edited, 1):
            audit.add(event | {"seq": seq})


def test_a_gap_in_seq_is_caught():
    with pytest.raises(Violation, match="event 2 follows event 0"):
        Audit().add(EVENTS[1])


A, B = ToolCall("a", "read", {}), ToolCall("b", "read", {})
ASKED = Reply("p/m", calls=(A, B))


def answered(*calls):
    return Results(tuple((each, ToolResult("ok")) for each in calls))


@pytest.mark.parametrize("messages", [[ASKED], [ASKED, answered(B, A)], [ASKED, Prompt("Hi")], [answered(A)]])
def test_a_call_parted_from_its_result_is_caught(messages):
    with pytest.raises(Violation):
        check_request(messages)

from functools import cache

import pytest

from agentctl_core.decide.tools import admission
from agentctl_core.decide.transition import Transition
from agentctl_core.replay.invariants import Violation
from agentctl_shell.runtime.journal import Journal
from simulation import soak, tools
from simulation.schedule import sample, simulate
from simulation.world import FAULTS, MEDDLING
from support import diagram

FEATURES = {
    *("retry_scheduled", "model_changed", "compaction_completed", "artifact_updated", "subsession_spawned"),
    *("completed", "failed", "paused", "limit", "refused", "yielded", "unavailable", "cancelled"),
    *("ok", "error", "invalid", "denied", "timeout", "unknown", "discarded", "collected", "not_started"),
    *("block", "rewrite", "crash", "policy", "unknown_outcome", "forced_finalize", "submit_plan"),
    *("check_completed", "request_repaired", "run_handed_over", "warning", "question", "no_answer", "call_in_text"),
    *("until", "deadline", "critic", "corrected", "left waiting", "artifacts not saved", "background stopped"),
    *("fork", "torn", "plain request", "repeated by decision", *FAULTS, *MEDDLING),
}


def test_the_sample_keeps_the_invariants_and_the_diagram_shows_its_transitions():
    assert diagram.PAGE.read_text() == diagram.current_page(), "run `python -m support.diagram` from tests/"


def test_schedules_reach_every_feature():
    unseen, fields = (
        set(FEATURES),
        ("type", "status", "outcome", "finding", "action", "reason", "stop_reason", "name", "limit", "kind"),
    )
    for report in map(sample, range(1000)):
        unseen -= {*+report.seen, *(event.get(field) for event in report.events for field in fields)}
        if not unseen:
            break
    assert unseen == set()


@pytest.mark.parametrize("seed", [24859, 33083, 44518])
def test_a_fork_that_begins_with_its_parents_lines_is_read_without_its_snapshot(seed):
    assert simulate(seed).seen["fork"]


@cache
def with_a_command():
    """A short schedule that runs `bash` when nothing goes wrong."""
    for seed in range(500):
        report = simulate(seed, {})
        if report.ios < 32 and any(e["type"] == "tool_executing" and e["name"] == "bash" for e in report.events):
            return seed, report.ios
    raise LookupError("no such seed")


def fail_each_io(fault):
    seed, ios = with_a_command()
    return sum(simulate(seed, {n: fault}).seen[fault] for n in range(1, ios + 1)), ios


@pytest.mark.parametrize("fault", [*FAULTS, *MEDDLING])
def test_the_nth_io_fails_for_every_n(fault):
    struck, ios = fail_each_io(fault)
    assert struck == ios or (fault == "error" and struck > 5)  # only the store's can fail


def test_a_crash_at_every_point_of_the_recovery_from_a_command():
    seed, _ = with_a_command()
    first = {("write", 2): "kill"}
    crashes = [simulate(seed, {**first, n: "power"}).seen for n in range(1, simulate(seed, first).ios + 1)]
    assert sum(seen["kill"] and seen["power"] for seen in crashes) > 5


async def forget_to_sync(journal, **_):
    await journal.flush()


def repeat_unasked(state, spec, call, permission, original=admission._needs_person):
    return "cleared" if call.had_unknown_outcome else original(state, spec, call, permission)


async def deny_having_started(tool, call, context):
    return "not_started"


@pytest.mark.parametrize(
    ("mutation", "caught"),
    [
        ((Journal, "sync", forget_to_sync), "precedes its durable intent"),
        ((Transition, "sync", lambda *_, **__: None), "precedes its durable intent"),
        ((admission, "_needs_person", repeat_unasked), "runs twice without a decision"),
        ((tools.Supervised, "recover", deny_having_started), "runs twice|ran, and the model is told"),
    ],
    ids=["no sync in the shell", "no sync in the core", "nobody is asked", "a mark is overlooked"],
)
def test_the_simulator_catches_a_removed_sync_and_a_repeated_call(monkeypatch, mutation, caught):
    monkeypatch.setattr(*mutation)
    with pytest.raises(Violation, match=caught):
        for seed in range(50):
            simulate(seed, {("write", 2): "container"})


def test_the_soak_prints_the_seed_of_a_failure(monkeypatch, capsys):
    assert soak.main(["--schedules", "2"]) == 0
    monkeypatch.setattr(Journal, "sync", forget_to_sync)
    assert soak.main(["--schedules", "10", "--seed", "100"]) == 1
    again = capsys.readouterr().out.partition("simulation.soak ")[2].partition("\n")[0]
    assert soak.main(again.split()) == 1

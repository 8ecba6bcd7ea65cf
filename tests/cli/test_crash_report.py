import json

import pytest

from support.model import say, use


@pytest.fixture
def recorded(user, model):
    """A fixture of a run with one command, and the seq at which that starts."""
    model.will(use(("bash", {"command": "echo paid >> ledger"})), say("Paid."))
    ran = user("run", "--json", "--allow", "bash", "--record", path := user.folder / "run.jsonl", "Pay.")
    return path, ran.events("tool_executing")[0]["seq"]


def test_a_crash_during_a_write_shows_each_finding_and_runs_nothing(user, recorded):
    path, seq = recorded
    ran = user("replay", path, "--crash-at", seq)
    opening, collected, not_started, unknown = ran.out.split("\n\n")
    assert ran.code == 0 and "echo paid" in opening
    assert "then it asks openai-chat/m" in collected and "then it runs" in not_started
    assert unknown.endswith("run_finished paused\n")

    *_, reported = user("replay", path, "--crash-at", seq, "--json", "--on-unknown", "report").events()
    assert (reported["finding"], reported["next"]) == ("unknown", [{"model": "openai-chat/m"}])
    assert user.read("ledger") == "paid\n"

    beyond = user("replay", path, "--crash-at", 999)
    assert beyond.code == 2 and "has the events 1 to" in beyond.err


def test_a_sweep_passes_a_real_run_and_fails_one_that_repeats_a_write(user, recorded):
    path, seq = recorded
    ran = user("replay", path, "--crash-sweep")
    assert ran.code == 0 and "no violation" in ran.err

    lines = [json.loads(line) for line in path.read_text().splitlines()]
    (line,) = (each for each in lines if each.get("seq") == seq and each.get("facts"))
    line["facts"].append(line["facts"][-1])
    line["seq"] += 1
    path.write_text("".join(json.dumps(each) + "\n" for each in lines))
    ran = user("replay", path, "--crash-sweep")
    assert ran.code == 6 and "starts twice without a decision" in ran.err

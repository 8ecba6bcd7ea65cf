"""Kills, signals, approvals and faults of the journal, on real processes."""

import json
import os
import random
import resource
import signal
import time

import pytest

from support.model import say, tool_results, use, words
from support.user import until

READ = ("read", {"path": "note.txt"})
HELD = ("bash", {"command": "echo $$ >> starts; until [ -e release ]; do sleep 0.02; done; echo released"})
WORKER = '[agents.worker]\ndescription = "Works"\ntools = ["bash"]'


def echo(word):
    return "bash", {"command": f"echo {word} >> ledger"}


def is_running(pid):
    return os.system(f"ps -o stat= -p {int(pid)} | grep -qv Z") == 0


def kill_during_command(user, model, *options):
    model.will(use(HELD), say("done"))
    process = user.start("run", "--id", "s", "--allow", "bash", *options, "Go.")
    until(lambda: user.read("starts"))
    process.kill()
    process.wait()


def kill_repeatedly(user, arguments, progress, seed):
    """Kill the run just after it has made progress, until one gets to the end."""
    rng, kills = random.Random(seed), 0
    while kills < 8:
        before, process = progress(), user.start(*arguments)
        until(lambda: progress() > before or process.poll() is not None, 60)  # noqa: B023
        time.sleep(rng.uniform(0, 0.02))
        process.kill()
        if process.wait() == 0:
            break
        kills += 1
    assert kills and user(*arguments).code == 0 and user("replay", "s").code == 0


def test_resume_collects_the_result_of_a_command_that_outlived_the_run(user, model):
    kill_during_command(user, model)
    (user.workspace / "release").touch()
    ran = user("resume", "s", "--json")
    assert [event["finding"] for event in ran.events("tool_recovered")] == ["collected"]
    assert (tool_results(model.requests[1]), len(user.read("starts").split())) == (["released\n"], 1)


def test_cancel_stops_a_command_that_outlived_the_run_and_gc_spares_it(user, model):
    kill_during_command(user, model)
    assert user("gc", "--older-than", "0").out == ""
    assert user("cancel", "s").code == 0
    until(lambda: not is_running(user.read("starts")))
    assert "may have been" in user("events", "s").events("tool_completed")[0]["output"]
    assert (user("run", "--id", "s", "Go.").code, user("resume", "s").code) == (130, 0)


def test_without_its_marks_a_call_is_unknown_and_the_same_call_asks_again(user, model):
    kill_during_command(user, model)
    (user.workspace / "release").touch()
    until(lambda: not is_running(user.read("starts")))
    (user.journal("s").parent / "calls").rename(user.folder / "left behind")
    paused = user("resume", "s")
    assert paused.code == 3 and "outcome is unknown" in paused.err
    assert user("approve", "s", "--all").code == user("approve", "s").code == 2
    model.will(use(HELD))
    again = user("deny", "s", "--json", "--reason", "it went through")
    assert "it went through" in tool_results(model.requests[1])[0]
    assert [event["reason"] for event in again.events("tool_review_requested")] == ["unknown_outcome"]
    assert len(user.read("starts").split()) == 1


@pytest.mark.parametrize("seed", range(2))
def test_kills_inside_a_sub_agent_repeat_nothing(user, model, seed):
    def respond(request):
        done = len(tool_results(request))
        if request["messages"][1]["content"] == "Go.":
            return say("done") if done else use(("delegate", {"agent": "worker", "task": "Count."}))
        return say("counted") if done == 6 else use(echo(done))

    model.respond = respond
    arguments = ("run", "--id", "s", "--config", user.write("c.toml", WORKER), "--allow", "*", "Go.")
    kill_repeatedly(user, arguments, lambda: len(user.read("ledger")), seed)
    assert user.read("ledger").split() == list("012345")
    assert tool_results(model.requests[-1]) == ["counted"]


@pytest.mark.parametrize("seed", range(2))
def test_kills_while_appending_to_an_artifact_or_editing_repeat_nothing(user, model, seed):
    def respond(request):
        if not (done := len(tool_results(request))):
            return use(("create_artifact", {"name": "log"}), ("write", {"path": "f", "content": "$"}))
        append = ("append_artifact", {"artifact": "log", "text": f"{done} "})
        return say("done") if done == 40 else use(append, ("edit", {"path": "f", "old": "$", "new": f"{done} $"}))

    model.respond = respond
    arguments = ("run", "--id", "s", "--tools", "files,artifacts", "--allow", "*", "Go.")
    kill_repeatedly(user, arguments, lambda: len(user.read("f")), seed)
    expected = "".join(f"{n} " for n in range(2, 40, 2))
    assert (user("artifacts", "s", "log").out, user.read("f")) == (expected, expected + "$")


def test_a_kill_in_mid_stream_keeps_the_text_so_far(user, model):
    model.will([*words("half ", "an answer"), 60.0], say("whole"))
    process = user.start("run", "--id", "s", "Go.")
    until(lambda: user.journal("s").exists() and b"an answer" in user.journal("s").read_bytes())
    process.kill()
    process.wait()
    texts = [(each["stop_reason"], each["text"]) for each in user("resume", "s", "--json").events("message_completed")]
    assert texts == [("error", "half an answer"), ("end_turn", "whole")]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, 129)])
def test_a_signal_stops_the_command_and_the_named_run_goes_on(user, model, number, code):
    model.will(use(HELD, echo("never")), say("done"))
    process = user.start("run", "--id", "s", "--allow", "bash", "Go.")
    until(lambda: user.read("starts"))
    process.send_signal(number)
    assert user.wait(process).code == code and not is_running(user.read("starts"))
    assert (user("run", "--id", "s", "Go.").out, user.read("ledger")) == ("done\n", "")


def test_decisions_are_made_call_by_call_and_siblings_run_once(user, model):
    model.will(use(echo("free"), echo("a"), echo("b")), say("done"))
    first, second = user(
        "run", "--json", "--id", "s", "--allow", "bash", "--ask", "bash(echo a *)", "--ask", "bash(echo b *)", "Go."
    ).last["pending"]
    assert user("approve", "s").code == 2
    assert (user("deny", "s", first, "--no-resume").code, user.read("ledger")) == (0, "free\n")
    assert (user("approve", "s", second).out, user.read("ledger")) == ("done\n", "free\nb\n")
    assert user("replay", "s").code == 0


def test_a_decision_that_is_only_recorded_drops_no_rule_in_silence(user, model):
    model.will(use(echo("x")), say("done"))
    user("run", "--id", "s", "Go.")
    assert user("approve", "s", "--no-resume", "--deny", "bash").code == 2
    assert (user("resume", "s").code, user.read("ledger")) == (3, "")


def test_a_decision_reaches_the_process_that_holds_the_session(user, model):
    model.will(use(HELD, ("write", {"path": "made", "content": "yes"})), say("done"))
    process = user.start("run", "--id", "s", "--allow", "bash", "Go.")
    until(lambda: user.read("starts"))
    assert "went to the process" in user("approve", "s", "--all").err
    (user.workspace / "release").touch()
    assert (user.wait(process).code, user.read("made")) == (0, "yes")


def test_an_approved_change_is_refused_if_the_file_changed_meanwhile(user, model):
    model.will(use(("write", {"path": "note.txt", "content": "new"})), say("done"))
    user("run", "--id", "s", "Go.")
    (user.workspace / "note.txt").write_text("a day's work")
    assert user("approve", "s", "--json").events("tool_completed")[0]["is_error"]
    assert user.read("note.txt") == "a day's work"


def test_a_message_that_comes_too_late_waits_for_the_next_run(user, model):
    user("run", "--id", "s", "Go.")
    assert "waits" in user("steer", "s", "And then?").err
    assert [event["text"] for event in user("resume", "s", "--json").events("user_message")] == ["And then?"]
    assert (user("resume", "s").code, len(model.requests)) == (0, 2)


def test_following_gives_history_then_news_without_gap_or_repeat(user, model):
    model.will(use(HELD), say("done"))
    running = user.start("run", "--json", "--id", "s", "--allow", "bash", "Go.")
    until(lambda: user.read("starts"))
    following = user.start("events", "s", "--follow", "--after", "2")
    first = json.loads(following.stdout.readline())
    (user.workspace / "release").touch()
    durable = [event for event in user.wait(running).events() if not event["type"].endswith("_delta")]
    assert [first, *map(json.loads, following.stdout)] == durable[2:]


def test_a_torn_tail_is_set_aside_but_a_missing_newline_loses_nothing(user, model):
    user("run", "--id", "s", "Go.")
    whole = user.journal("s").read_bytes()
    user.journal("s").write_bytes(whole[:-1])
    assert user("resume", "s", "More.").code == 0 and user.journal("s").read_bytes().startswith(whole)
    user.journal("s").write_bytes(whole + b'{"sum":"01')
    assert user("resume", "s", "More.").code == user("replay", "s").code == 0
    assert [path.read_bytes() for path in user.journal("s").parent.glob("torn-*")] == [b'{"sum":"01']


def test_damage_is_named_and_a_fork_saves_what_precedes_it(user, model):
    model.will(say("one"), say("two"), say("three"))
    user("run", "--id", "s", "Go.")
    user("resume", "s", "Second.")
    user.journal("s").write_bytes(damaged := user.journal("s").read_bytes().replace(b"Second.", b"Secund.", 1))
    refused = user("resume", "s")
    line = damaged.partition(b"Secund.")[0].count(b"\n") + 1
    assert refused.code == 1 and f"line {line}:" in refused.err
    assert user(*refused.err.rpartition("agentctl ")[2].split(), "Again.").out == "three\n"
    assert user.journal("s").read_bytes() == damaged


def test_a_newer_format_is_refused(user):
    user("run", "--id", "s", "Go.")
    user.journal("s").write_bytes(newer := user.journal("s").read_bytes().replace(b'"format":', b'"format":99'))
    for ran in (user("resume", "s", "More."), user("replay", user.journal("s"))):
        assert ran.code == 1 and "Upgrade" in ran.err
    assert user.journal("s").read_bytes() == newer


def test_a_full_disk_stops_the_run_before_the_next_effect(user, model):
    model.will(use(echo("x")), say("done"))
    user("run", "--id", "s", "Go.")
    room = user.journal("s").stat().st_size + 100
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))  # noqa: E731
    failed = user.wait(user.start("approve", "s", "--json", preexec_fn=limit))
    assert (failed.code, failed.last["error"]["kind"], user.read("ledger")) == (1, "store", "")
    assert (user("approve", "s").code, user.read("ledger")) == (0, "x\n")


def test_a_fork_doubts_a_write_that_its_parent_started(user, model):
    model.will(use(echo("x")), say("done"))
    at = user("run", "--json", "--id", "s", "Go.").last["seq"]
    assert user("fork", "s", "--at", at, "--json").events("tool_review_requested") == []
    user("approve", "s")
    fork = user("fork", "s", "--at", at, "--id", "f", "--json", "--allow", "bash")
    assert (fork.code, fork.events("tool_review_requested")[0]["reason"]) == (3, "unknown_outcome")
    assert (user.read("ledger"), user("replay", "f").code) == ("x\n", 0)
    assert user("fork", "s", "--at", 999).code == user("fork", "s", "--at", 1, "--id", "f").code == 2


def test_a_fork_of_a_fork_doubts_it_too(user, model):
    model.will(use(echo("x")), say("done"))
    at = user("run", "--json", "--id", "s", "Go.").last["seq"]
    user("approve", "s")
    user("fork", "s", "--at", at, "--id", "f", "--no-resume")
    fork = user("fork", "f", "--at", at, "--json", "--allow", "bash")
    assert (fork.code, user.read("ledger")) == (3, "x\n")


def test_a_fork_with_a_wrong_option_is_not_made(user, model):
    fork = ("fork", "s", "--at", user("run", "--json", "--id", "s", "Go.").last["seq"], "--id", "f")
    for wrong in ("--agent nobody", "--tools nothing", "--no-resume --deny bash", "--record missing/x", "--record ."):
        assert (user(*fork, *wrong.split()).code, user.journal("f").exists()) == (2, False)
    assert user(*fork, "More.").out == "ok\n"


@pytest.mark.parametrize("command", ["run Go.", "sessions"])
def test_a_file_is_refused_as_a_store(user, command):
    ran = user(*command.split(), "--store", "note.txt")
    assert ran.code == 2 and "is not a folder" in ran.err


def test_gc_removes_by_age_and_spares_the_paused(user, model):
    model.will(say("ok"), use(echo("x")))
    user("run", "--id", "done", "Go.")
    user("run", "--id", "paused", "Go.")
    assert user("gc").out == ""
    assert user("gc", "--older-than", "0", "--dry-run").out == user("gc", "--older-than", "0").out == "done\n"
    assert user("run", "--id", "done", "Go.").code == 2 and not user.journal("done").exists()
    assert user("gc", "--older-than", "0", "--include-paused").out == "paused\n"

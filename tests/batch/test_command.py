"""`agentctl batch` as a process."""

import json
import signal
import subprocess
import threading

import pexpect

from support.fleet import follow_script
from support.many import asked, shout
from support.model import Rejection, say
from support.user import BIN, ROOT, until


def test_a_killed_batch_finishes_and_repeats_no_effect(user, model):
    model.respond = follow_script
    template = "echo {{line}} >> ledger; until [ {{line}} -lt 3 -o -e go ]; do sleep 0.05; done; echo {{line}}"
    command = ("batch", user.write("n.txt", "1\n2\n3\n4\n5\n"), template, "--id", "b", "-j", 2, "--allow", "bash")
    first = user.start(*command)
    until(lambda: len(user.read("ledger").split()) == 4, 90)
    first.kill()
    first.wait()
    (user.workspace / "go").touch()
    ran = user(*command)
    assert (ran.code, [line["text"].strip() for line in ran.events()]) == (0, list("12345"))
    assert (sorted(user.read("ledger").split()), len(model.requests)) == (list("12345"), 10)
    assert "5 completed. 2 had a stored result" in ran.err


def test_the_summary_has_a_command_that_works(user, model):
    model.respond = lambda request: Rejection(400, "no \x1b[31m") if asked(request) == "b" else say("ok")
    ran = user("batch", "-", "{{q}}", "--id", "b", "--store", "kept", "-q", input=b'{"q": "a"}\n{"q": "b"}\n')
    assert (ran.code, [line["exit_code"] for line in ran.events()], "\x1b" in ran.err) == (1, [0, 1], False)
    assert ran.events()[0] == {
        "item": {"q": "a"},
        "session": "b.1",
        "status": "completed",
        "exit_code": 0,
        "text": "ok",
        **dict.fromkeys(("output", "cost_usd", "error", "limit")),
    }
    assert user(*ran.err.split("To see it: agentctl ")[1].splitlines()[0].split()).code == 0


def test_a_terminal_shows_the_bar_and_ctrl_c_stops_the_batch(user, model):
    over = threading.Event()
    model.respond = lambda request: shout(request) if asked(request) == "a" else [lambda: over.wait(90)]
    words = ["batch", str(user.write("n.txt", "a\nb\nc\n")), "{{line}}", "--id", "b", "-j", "1"]
    child = pexpect.spawn(str(BIN / "agentctl"), words, cwd=user.workspace, env=user.env, timeout=90)
    child.expect(r"\[#+-+\] 1/3  1 completed  \w+ left")
    until(lambda: len(model.requests) == 2)
    child.kill(signal.SIGINT)
    child.expect("3 items: 1 completed, 1 cancelled")
    child.expect(pexpect.EOF)
    child.close()
    over.set()
    assert (child.exitstatus, len(model.requests)) == (130, 2)


def test_the_example(user, model):
    model.will(say('{"team": "billing", "urgent": true}'))
    ran = subprocess.run([ROOT / "examples/triage.sh"], cwd=user.workspace, env=user.env, capture_output=True)
    lines = [json.loads(line) for line in ran.stdout.splitlines()]
    assert [(each["session"], each["output"]["team"]) for each in lines] == [
        (f"triage.T-10{n}", "billing") for n in (1, 2, 3)
    ], ran.stderr


def test_the_summary_promises_progress_only_where_the_same_command_makes_it(user, model):
    config = user.write("prices.toml", f'[prices."{user.env["AGENTCTL_MODEL"]}"]\ninput = 100\noutput = 1000\n')
    file = user.write("n.txt", "a\nb\nc\n")
    spent = user("batch", file, "{{line}}", "--id", "b", "--config", config, "--total-cost", 0.015, "-j", 1)
    assert (spent.code, spent.err.splitlines()[-1].partition(",")[0]) == (4, "With a higher --total-cost")
    changed = user("batch", file, "Now {{line}}", "--id", "b")
    assert (changed.code, "same command" in changed.err) == (2, False)
    model.will(Rejection(400))
    assert user("batch", file, "{{line}}", "--id", "c").err.endswith("The same command goes on with what is left.\n")

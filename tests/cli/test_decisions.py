"""Deciding from another process, and what the morning after shows."""

import json
import re
import shlex

import pytest

from support.model import say, tool_results, use
from support.user import until

REFUND = ("bash", {"command": "echo 900 > refund"})
QUESTION = ("ask_user", {"question": "Which region?", "options": ["north", "south"]})


def test_a_correction_is_checked_first_and_recorded_with_its_author(user, model):
    model.will(use(REFUND), say("Done."))
    user("run", "--id", "s", "--deny", "bash(rm *)", "Go.")
    before = user.journal("s").read_bytes()
    for input, why in [
        ("{'a': 1}", "not JSON"),
        ("[]", "object"),
        ('{"command": 7}', "schema"),
        ('{"command": "rm x"}', "rule"),
    ]:
        refused = user("approve", "s", "--input", input)
        assert refused.code == 2 and why in refused.err
    assert user("approve", "s", "--by", " ").code == 2 and user.journal("s").read_bytes() == before
    corrected = b'{"command": "echo 85 > refund"}'
    assert user("approve", "s", "--by", "finance", "--input", "-", input=corrected).code == 0
    assert user.read("refund") == "85\n" and "approved by finance, in place of" in user("show", "s").out


def test_only_an_answer_answers_a_question(user, model):
    user.env["LOGNAME"] = "ada"
    model.will(use(QUESTION, REFUND), say("Done."))
    paused = user("run", "--id", "s", "--tools", "+ask", "Go.")
    assert paused.code == 3 and "Question: Which region?\n  | - north" in paused.err
    assert user("approve", "s", "--all", "--no-resume").code == 0
    refused = user("approve", "s", "--all")
    assert refused.code == 2 and "agentctl answer s TEXT" in refused.err
    printed = re.search(r"agentctl (answer .*) TEXT", user("show", "s").out)[1]
    answered = user(*shlex.split(printed), "- the north", "--json")
    assert answered.code == 0 and tool_results(model.requests[-1])[0] == "- the north"
    assert [each["by"] for each in user("events", "s").events("tool_reviewed")] == ["ada"] * 2


def test_last_stands_for_an_id_in_any_place(user, model):
    assert "No session has run" in user("show", "--last").err
    model.will(say("Old."), use(REFUND), say("Done."))
    user("run", "--id", "old", "Go.")
    user("run", "--id", "s", "Go.")
    assert user("deny", "old", "--reason", "--last").code == 2  # There it is a value.
    assert user("steer", "Be brief.", "--last").code == user("deny", "--last").code == 0
    assert model.requests[-1]["messages"][-1]["content"] == "Be brief."
    assert "session's id or --last" in user("undo").err
    assert user("gc", "--last").out == "s\n" and user("replay", "--last").code == 0


def test_show_has_the_word_of_the_list_and_the_way_to_go_on(user, model):
    def statuses():
        return {user("sessions", "--json").last["status"], user("show", "s", "--json").last["status"]}

    model.will([60.0])
    running = user.start("run", "--id", "s", "Go.")
    until(lambda: model.requests)
    assert statuses() == {"running"}
    running.kill()
    running.wait()
    shown = user("show", "s").out
    assert statuses() == {"interrupted"} and shown.endswith("To go on: agentctl resume s\n")
    assert shown.startswith("Session s: interrupted") and user("show", "s", "--json").last["workspace"] == str(
        user.workspace
    )


PRICED = '[prices."openai-chat/m"]\ninput = 600\noutput = 600'


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("--max-cost", 0.03), "The cost budget ran out: spent $0.033 of $0.03."),
        (("--token-budget", 50), "The token budget ran out: used 55 of 50."),
        (("--until", "false", "--until-tries", 2), "The answer never passed its check: `false` failed 2 times."),
    ],
)
def test_a_limit_gives_its_amounts(user, model, options, said):
    model.will(use(("read", {"path": "note.txt"})), say("Done."))
    ran = user("run", "--id", "s", "--config", user.write("c.toml", PRICED), *options, "Go.")
    assert ran.code == 4 and said in ran.err and said in user("show", "s").out


def test_a_deadline_ends_a_run_whose_reader_has_stalled(user, model):
    model.will([*say(*["x" * 1000] * 600)[:-2], 60.0], say("Done."))
    stalled = user.start("run", "--id", "s", "--json", "--deadline", 2, "Go.")
    assert stalled.wait(50) == 4 and user("sessions", "--json").last["limit"] == "deadline"


@pytest.mark.parametrize("stuck", ["server", "import", "stdin"])
def test_a_deadline_ends_a_set_up_that_is_stuck(user, model, stuck):
    servers = json.dumps({"mcpServers": {"s": {"command": "sh", "args": ["-c", "cat > /dev/null"]}}})
    options = {
        "server": ("--mcp-config", user.write("mcp.json", servers)),
        "import": ("--tools-from", user.write("slow.py", "import time\ntime.sleep(100)")),
        "stdin": ("--stdin",),
    }[stuck]
    process = user.start(
        "run", "--id", "s", "--deadline", 1, *options, "Go.", **{"stdin": -1} if stuck == "stdin" else {}
    )
    assert process.wait(50) == 4 and b"deadline" in process.stderr.read() and not model.requests
    assert user("run", "--id", "s", "Go.").code == 0


def test_the_help_groups_the_commands(user):
    assert re.search(r"\nStay in control:\n  approve +Let", user("--help").out)

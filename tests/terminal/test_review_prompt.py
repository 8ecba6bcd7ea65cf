import json
import os
import signal
import threading

import pytest

from support.model import say, tool_results, use
from support.terminal import Terminal
from support.user import until

TOUCH = use(("bash", {"command": "echo x >> made"}))


def test_always_names_its_rule_and_is_not_asked_again(user, model):
    model.will(*(use(("bash", {"command": "mkdir -p made"})) for _ in range(2)), say("Done."))
    with Terminal(user, "run", "go") as terminal:
        terminal.see("always for this session: bash(mkdir -p made)")
        terminal.answer("a\r")
        assert terminal.end() == 0
    assert (terminal.text.count("Run this command?"), terminal.text.count("✓ bash")) == (1, 2)


def test_the_end_of_input_decides_nothing(user, model):
    model.will(TOUCH, say("Fine."))
    with Terminal(user, "run", "--id", "s", "go") as terminal:
        terminal.answer("\x04")
        assert terminal.end() == 3
    assert user("approve", "s").code == 0 and (user.workspace / "made").exists()


def test_no_reaches_the_model(user, model):
    model.will(TOUCH, say("Fine."))
    with Terminal(user, "run", "go") as terminal:
        terminal.answer("No, not today\r")
        assert terminal.end() == 0
    assert "not today" in tool_results(model.requests[-1])[0] and not user.read("made")


def test_type_ahead_and_unclear_answers_decide_nothing(user, model):
    typed = threading.Event()
    model.will([typed.wait, *TOUCH], say("Fine."))
    with Terminal(user, "run", "go", "--ask", "bash") as terminal:
        terminal.see("Thinking")
        terminal.type("y\ry\r")
        typed.set()
        for count, keys in enumerate(("\r", "yes but later\r", "a\r", "n\r"), 1):
            terminal.see("y yes", count)
            terminal.answer(keys)
        assert terminal.end() == 0
    assert not user.read("made") and "always" not in terminal.text


def test_a_long_command_is_shown_whole(user, model):
    command = "echo " + "x" * 3000 + "\nrm -r last"
    model.will(use(("bash", {"command": command})), say("Fine."))
    with Terminal(user, "run", "go", columns=60, lines=10) as terminal:
        terminal.answer("n\r")
        terminal.end()
    shown = "".join(line[4:] for line in terminal.text.splitlines() if line.startswith("  │"))
    assert shown == command.replace("\n", "")


def test_a_change_is_shown_as_a_diff_once(user, model):
    model.will(use(("edit", {"path": "note.txt", "old": "8142", "new": "9000"})), say("Done."))
    with Terminal(user, "run", "go") as terminal:
        terminal.answer("y\r")
        assert terminal.end() == 0
    assert "│ -The door code is 8142.\n  │ +The door code is 9000." in terminal.text
    assert terminal.text.count("9000") == 1 and "9000" in user.read("note.txt")


def test_a_plan_is_shown(user, model):
    model.will(use(("submit_plan", {"plan": "1. Look\n2. Leap"})), say("Done."))
    with Terminal(user, "run", "go", "--plan") as terminal:
        terminal.answer("y\r")
        assert terminal.end() == 0
    assert "Carry out this plan?\n  │ 1. Look\n  │ 2. Leap" in terminal.text


def test_an_unknown_outcome_is_said_plainly(user, model):
    model.will(TOUCH, say("Done."))
    events = user("run", "go", "--id", "s", "--allow", "bash", "--json").events("tool_executing")
    fork = user("fork", "s", "--at", events[0]["seq"], "--id", "f")
    with Terminal(user, "resume", "f") as terminal:
        terminal.answer("n\r")
        assert terminal.end() == 0, fork
    assert "it may have run already" in terminal.text and user.read("made") == "x\n"


def test_a_decision_from_elsewhere_withdraws_the_question(user, model):
    model.will(use(("bash", {"command": "echo x >> made"}), ("write", {"path": "new", "content": "x"})), say("Done."))
    with Terminal(user, "run", "go", "--id", "s") as terminal:
        terminal.until(lambda: terminal.text.endswith("  >"))
        terminal.type("y")
        first = user("events", "s").events("tool_review_requested")[0]["call_id"]
        assert user("approve", "s", first).code == 0
        terminal.see("make this change?")
        terminal.answer("n\r")
        assert terminal.end() == 0
    assert (user.read("made"), user.read("new")) == ("x\n", "")


def test_an_interrupt_ends_the_question(user, model):
    model.will(TOUCH)
    with Terminal(user, "run", "go") as terminal:
        terminal.answer("\x03")
        assert terminal.end() == 130
    assert not user.read("made") and "Cancelled" in terminal.text


def test_a_terminal_that_hangs_up_approves_nothing(user, model):
    model.will(TOUCH, say("Done."))
    with Terminal(user, "run", "go", "--id", "s") as terminal:
        terminal.until(lambda: terminal.text.endswith("  >"))
        os.kill(terminal.child.pid, signal.SIGHUP)
        assert terminal.end() == 129
    assert until(lambda: user("events", "s").events("run_finished")) and not user.read("made")


def test_it_asks_with_json_and_a_piped_stdin(user, model):
    model.will(TOUCH, say("Done."))
    with Terminal(user, "run", "--json", shell="echo go | {} > out") as terminal:
        terminal.answer("y\r")
        assert terminal.end() == 0
    assert [json.loads(line) for line in user.read("out").splitlines()][-1]["status"] == "completed"
    assert user.read("made") and "Completed" not in terminal.text


@pytest.mark.parametrize("shell", ["{} < /dev/null", "{} 2> err", "set -m; {} & wait $!"])
def test_with_nobody_at_hand_it_pauses(user, model, shell):
    model.will(TOUCH)
    with Terminal(user, "run", "go", shell=shell) as terminal:
        assert terminal.end() == 3
    assert "agentctl approve" in terminal.text + user.read("err")


def test_a_command_shows_its_invisible_characters(user, model):
    model.will(use(("bash", {"command": "ec\u200bho\u00a0語\r\ntrue"})))
    assert "bash: ec\\u200bho\\xa0語\\r\n" in user("run", "go").err
    with Terminal(user, "run", "go") as terminal:
        terminal.see("y yes")
    assert "│ ec\\u200bho\\xa0語\\r\n  │ true\n" in terminal.text


def test_a_question_takes_a_number_or_words_and_can_be_declined(user, model):
    asked = ("ask_user", {"question": "Which region?", "options": ["north", "south"]})
    model.will(use(asked), use(asked), use(asked), say("Fine."))
    with Terminal(user, "run", "go", "--id", "s", "--tools", "+ask", LOGNAME="ada") as terminal:
        for count, keys in enumerate(("\r", "2\r", "no idea\r", "/skip\r"), 1):
            terminal.see("1 north\n    2 south", count)
            terminal.answer(keys)
        assert terminal.end() == 0
    assert tool_results(model.requests[-1]) == ["south", "no idea", "Error: The user denied this call."]
    assert {each["by"] for each in user("events", "s").events("tool_reviewed")} == {"ada"}

import asyncio
import json
import os
import re
import signal
import termios
import threading

import pytest

from agentctl.terminal.playback import player
from support.model import Rejection, say, thoughts, use, words
from support.terminal import Terminal
from support.user import FIXTURES, until

READ = use(("read", {"path": "note.txt"}))
COLOUR = re.compile(rb"\x1b\[(?:\d+;)*(?:3|9)\d[;m]")


def echoes(terminal):
    return bool(termios.tcgetattr(terminal.child.child_fd)[3] & termios.ECHO)


def test_a_run_shows_each_step_as_it_happens(user, model):
    seen = threading.Event()
    model.will(
        thoughts("Look first.") + use(("edit", {"path": "note.txt", "old": "8142", "new": "9000"})),
        use(("bash", {"command": "until [ -e go ]; do sleep 0.02; done; echo oops; exit 3"})),
        [*words("# Done\n\nIt is **chan"), seen.wait, *say("ged**.")],
    )
    with Terminal(user, "run", "go", "--id", "s", "--allow", "*", columns=100) as terminal:
        terminal.until(lambda: re.search("[⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏] bash until", terminal.text))
        (user.workspace / "go").touch()
        terminal.see("It is **chan")
        terminal.type("typed\r\r")
        seen.set()
        assert terminal.end() == 0
        assert echoes(terminal)
    assert re.sub(r"[\d.]+m?s\b", "T", terminal.text).splitlines() == [
        "  Look first.",
        "",
        "  ✓ edit note.txt  T",
        "    │ -8142",
        "    │ +9000",
        "  ✗ bash until [ -e go ]; do sleep 0.02; done; echo oops; exit 3  error T",
        "    │ oops",
        "    │ [Exit code 3]",
        "",
        "  Done",
        "",
        "  It is changed.",
        "",
        "  Completed · 3 turns · 150 tokens in, 15 out",
        "  To go on: agentctl resume s MESSAGE",
    ]
    assert terminal.screen.cells()[0][2].blink, "reasoning is faint"


def test_outside_text_stays_text(user, model):
    nasty = "\x1b]0;title\x07 \x1b[41m \x9b2J [bold red]x[/] :smile: <b>y</b> &#x202e; [z](http://e.test/&#27;)"
    (user.workspace / "nasty").write_text(nasty)
    model.will(thoughts(*nasty) + use(("bash", {"command": "cat nasty #\x1b[41m"})), say(*nasty))
    with Terminal(user, "run", "go", columns=120) as terminal:
        terminal.answer("y\r")
        assert terminal.end() == 0
    shown = terminal.text.replace(r"\x1b[41m", "")  # A command's output has lost its colours by then.
    assert shown.count(r"\x1b]0;title\x07  \x9b2J [bold red]x[/] :smile: <b>y</b>") == 3
    assert not [each for each in ("\x1b]", "\x1b[41m", "\x07", "\x9b", "\u202e") if each.encode() in terminal.raw]


def test_a_long_answer_scrolls_without_a_repeated_line(user, model):
    text = "".join(f"行{n}号 {'宽' * 40}\n" for n in range(40))
    text += "```\n" + "".join(f"行{n}号\n" for n in range(40, 160))
    model.will([step for at in range(0, len(text), 50) for step in (*words(text[at : at + 50]), 0.01)] + say())
    with Terminal(user, "run", "go", columns=60, lines=10) as terminal:
        assert terminal.end() == 0
    assert re.findall(r"行(\d+)号", terminal.text) == [str(n) for n in range(160)]
    assert terminal.text.count("宽") == 1600


def test_the_tail_follows_a_resize(user, model):
    seen = threading.Event()
    model.will([*words("word " * 18), seen.wait, *say()])
    with Terminal(user, "run", "go", "-q", columns=100) as terminal:
        terminal.see("word", 18)
        terminal.resize(60, 24)
        terminal.see("word\n  word")
        seen.set()
        terminal.end()
    assert [line.count("word") for line in terminal.text.splitlines()] == [11, 7]


def test_a_retry_counts_down(user, model):
    model.will(Rejection(429, "slow down", headers={"retry-after": "30"}))
    with Terminal(user, "run", "go") as terminal:
        terminal.until(lambda: len(set(re.findall(rb"Trying again in (\d+)s", terminal.raw))) == 2)
        terminal.type("\x03")
        assert terminal.end() == 130
    assert "slow down" in terminal.text and "Trying again" not in terminal.text
    assert "To go on: agentctl resume" in terminal.text


def test_sub_agents_are_indented_and_their_text_is_not_the_answer(user, model):
    config = user.write("c.toml", '[agents.scout]\ndescription = "Looks"\ntools = ["read"]\n')
    model.will(use(("delegate", {"agent": "scout", "task": "Find it"})), READ, say("aside"), say("Found."))
    with Terminal(user, "run", "go", "--config", config) as terminal:
        assert terminal.end() == 0
    assert "  ↳ scout Find it\n    scout ✓ read note.txt" in terminal.text and "aside" not in terminal.text


def test_sub_agents_of_one_name_can_be_told_apart(user, model):
    config = user.write("c.toml", '[agents.scout]\ndescription = "Looks"\ntools = ["read"]\n')
    both = threading.Barrier(2)
    tasks = [("delegate", {"agent": "scout", "task": task}) for task in ("North", "South")]
    model.will(use(*tasks), [both.wait, *say("a")], [both.wait, *say("b")], say("Found."))
    with Terminal(user, "run", "go", "--config", config) as terminal:
        assert terminal.end() == 0
    assert "  ↳ scout North\n  ↳ scout#2 South\n" in terminal.text
    assert sorted(re.findall(r"✓ delegate (\S+)", terminal.text)) == ["scout", "scout#2"]


def test_on_a_narrow_terminal_an_error_is_whole_and_no_figure_is_torn(user, model):
    config = user.write("c.toml", '[prices."openai-chat/m"]\ninput = 90000\noutput = 1\n')
    model.will(use(("nope", {})), use(("write", {"path": "a", "content": "x\n\ty"})), say("ok"))
    with Terminal(user, "run", "go", "--config", config, "--allow", "*", "--id", "s", columns=50) as terminal:
        assert terminal.end() == 0
    assert "grep, find, bash" in terminal.text and "│ +x\n    │ +    y" in terminal.text
    assert "  Completed · 3 turns\n  150 tokens in, 15 out · $13.50\n" in terminal.text


def test_a_piped_stdout_gets_only_the_answer(user, model):
    model.will(words("Reading.") + READ, say("**8142**"))
    with Terminal(user, "run", "go", shell="{} > out") as terminal:
        assert terminal.end() == 0
    assert user.read("out") == "**8142**\n"
    assert "Reading." in terminal.text and "✓ read" in terminal.text and "8142" not in terminal.text


def test_progress_follows_a_redirected_stderr(user, model):
    model.will(thoughts("Hm.") + READ, say("**8142**"))
    with Terminal(user, "run", "go", shell="{} 2> err") as terminal:
        assert terminal.end() == 0
    assert terminal.text == "  8142" and "read: ok" in user.read("err")


def test_two_names_of_one_terminal_are_one_screen(user, model):
    model.will(READ, say("Read."))
    with Terminal(user, "run", "go", shell="{} 2> /dev/tty") as terminal:
        assert terminal.end() == 0
    assert re.match(r"  ✓ read note.txt .*\n\n  Read.\n\n  Completed", terminal.text)


@pytest.mark.parametrize(("env", "has_colour"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_no_color(user, model, env, has_colour):
    model.will(READ, say("# A\n```python\nx = 1\n```"))
    with Terminal(user, "run", "go", **env) as terminal:
        terminal.end()
    assert bool(COLOUR.search(terminal.raw)) == has_colour and "x = 1" in terminal.text


def test_a_dumb_terminal_gets_no_escape_sequence(user, model):
    model.will(use(("bash", {"command": "true"})), say("Fine \x1b[1m"))
    with Terminal(user, "run", "go", TERM="dumb") as terminal:
        terminal.answer("y\r")
        assert terminal.end() == 0
    assert b"\x1b" not in terminal.raw and terminal.text.endswith(r"Fine \x1b[1m")


def test_only_a_validated_answer_is_shown_also_when_the_schema_is_remembered(user, model):
    schema = user.write("s.json", '{"type": "object", "required": ["a"]}')
    model.will(say("wrong"), say('{"a": "*x*"}'), say("wrong"), say('{"a": 2}'))
    with Terminal(user, "run", "go", "--id", "s", "--output-schema", schema, shell="{} 2> err") as terminal:
        assert (terminal.end(), terminal.text) == (0, '{"a": "*x*"}')
    with Terminal(user, "resume", "s", "again", "-q") as terminal:
        assert (terminal.end(), terminal.text) == (0, '{"a": 2}')


def test_a_call_that_an_earlier_run_opened_is_shown_with_its_input(user, model):
    model.will(use(("bash", {"command": "echo hello"})), say("Very well."))
    user("run", "go", "--id", "s")
    with Terminal(user, "deny", "s") as terminal:
        assert terminal.end() == 0
    assert "bash echo hello  denied" in terminal.text


def test_a_repeated_run_shows_the_stored_answer(user):
    user("run", "go", "--id", "s")
    with Terminal(user, "run", "go", "--id", "s") as terminal:
        assert terminal.end() == 0
    assert "ended at" in terminal.text and "  ok" in terminal.text.splitlines()


def test_a_second_interrupt_leaves_the_terminal_as_it_was(user, model):
    model.will(use(("bash", {"command": "trap 'touch asked' TERM; touch ready; for n in 1 2 3; do sleep 1; done"})))
    with Terminal(user, "run", "go", "--allow", "bash") as terminal:
        terminal.until((user.workspace / "ready").exists)
        assert not echoes(terminal)
        os.kill(terminal.child.pid, signal.SIGINT)
        until((user.workspace / "asked").exists)
        os.kill(terminal.child.pid, signal.SIGINT)
        assert terminal.end() == 130
        assert echoes(terminal) and not terminal.screen.cursor.hidden


def test_typing_is_still_not_echoed_after_ctrl_z_and_fg(user, model):
    seen = threading.Event()
    model.will([*words("Half"), seen.wait, *say()])
    with Terminal(user, shell="exec bash --norc -i", PS1="$ ") as terminal:
        terminal.type("agentctl run go\r")
        terminal.see("Half")
        terminal.type("\x1a")
        terminal.see("Stopped")
        terminal.type("fg\r")
        terminal.see("agentctl run go", terminal.text.count("agentctl run go") + 1)
        terminal.until(lambda: not echoes(terminal) and os.tcgetpgrp(terminal.child.child_fd) != terminal.child.pid)
        terminal.type("typed")
        seen.set()
        terminal.see("Completed")
    assert b"typed" not in terminal.raw.partition(b"Completed")[0]


def test_a_recording_looks_like_the_live_run(user, model):
    model.will(thoughts("Hm", "m.") + words("Read", "ing.") + READ, say("- a\n", "- **b", "**"))
    with Terminal(user, "run", "go", "--id", "s", "--record", "f.jsonl") as live:
        live.end()
    for recording in ("s", "f.jsonl"):
        with Terminal(user, "replay", recording, "--speed", 100) as played:
            assert played.end() == 0
        assert played.text.splitlines()[:-1] == ["> go", "", *live.text.splitlines()[:-1]]


def test_a_replay_keeps_the_recorded_pace(user):
    with Terminal(user, "replay", FIXTURES / "demo.agent.jsonl", "--speed", 0.01) as terminal:
        terminal.see("Thinking")
        terminal.type("\x03")
        assert (terminal.end(), terminal.text) == (130, "> The last page of results is missing. Fix it.")
        assert echoes(terminal)


@pytest.mark.parametrize(
    ("fixture", "shown"),
    [
        ("crashed/during-tool", "  ! The process had died; the session was resumed\n  ! Recovered"),
        ("crashed/in-stream", "! No whole reply (internal: The process ended before this reply did.)"),
        ("everything", "  ! bash rm note.txt  denied"),
        ("everything", "40 out\n  The turn limit was reached."),
    ],
)
def test_a_replay_tells_what_went_wrong(user, fixture, shown):
    with Terminal(user, "replay", FIXTURES / f"{fixture}.agent.jsonl", "--speed", 1000) as terminal:
        assert terminal.end() == 0
    assert shown in terminal.text and terminal.text.count("had died") == ("crashed" in fixture)


@pytest.mark.parametrize(
    "types",
    [("run_finished", "tool_reviewed", "tool_reviewed", "run_started"), ("turn_started", "session_forked")],
)
def test_a_replay_skips_the_days_between_two_runs(capfd, types):
    ending = {"status": "paused", "text": ""}
    days = [(1, "run_started"), *enumerate(types, 1)]
    events = [{"type": kind, "ts": f"2026-01-0{day}T00:00:00Z", **ending} for day, kind in days]

    async def watch():
        async with player(1, json=True) as play:
            for event in events:
                await play([event])

    asyncio.run(asyncio.wait_for(watch(), 60))
    assert [json.loads(line) for line in capfd.readouterr().out.splitlines()] == events


def test_pace_changes_no_event(user):
    demo = FIXTURES / "demo.agent.jsonl"
    assert user("replay", demo, "--json", "--speed", 1000).out == user("replay", demo, "--json").out != ""
    refused = user("replay", demo, "--speed", "nan")
    assert refused.code == 2 and "--speed" in refused.err


def test_a_check_is_a_line_with_its_verdict(user):
    check = "test -e ok || { touch ok; echo 2 failed; false; }"
    with Terminal(user, "run", "go", "--until", check, columns=100) as terminal:
        assert terminal.end() == 0
    assert re.search(r"(?s)✗ check test -e ok.*  failed.*│ 2 failed.*✓ check test -e ok.*  passed", terminal.text)

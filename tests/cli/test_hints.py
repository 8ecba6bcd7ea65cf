"""A printed command works as it is printed, and what a run has to say reaches its reader."""

import json
import re
import shlex
import subprocess

import pytest

from support.model import Rejection, say, use
from support.user import BIN, until

APPEND = ("bash", {"command": "echo x >> log"})


@pytest.mark.parametrize(
    ("command", "way", "code"),
    [
        (("resume", "s"), "--store", 0),
        (("resume", "s"), "--config", 0),
        (("approve", "s", "--no-resume"), "--config", 0),
        (("approve", "s", "no-such-call"), "--store", 0),
        (("steer", "s", "Be brief."), "--store", 3),
        (("run", "--id", "s", "Other."), "--store", 0),
        (("resume", "missing"), "--store", 0),
        (("resume",), "--config", 0),
    ],
)
def test_the_printed_command_finds_the_session(user, model, command, way, code):
    store = user.folder / "another store"
    options = (way, store if way == "--store" else user.write("my config.toml", f"store = {json.dumps(str(store))}"))
    model.will(use(APPEND), say("Done."))
    assert user("run", "--id", "s", *options, "Go.").code == 3
    printed = re.search(r"(?m)(?:: |^ +)agentctl (.*)", user(*command, *options).err)[1]
    followed = user(*shlex.split(printed))
    assert followed.code == code and (code or followed.out), followed
    assert not (user.state / "sessions" / "s").exists()


def test_trust_in_another_folder_says_how_to_revoke_it_there(user):
    (project := user.folder / "other project").mkdir()
    (project / ".agentctl.toml").write_text('allow = ["bash"]')
    printed = re.search(r"To undo: agentctl (.*)", user("trust", "-C", project).out)[1]
    assert "no longer" in user(*shlex.split(printed)).out


def test_a_waiting_command_says_that_it_is_to_run_in_the_background(user, model):
    model.will(use(("bash", {"command": "serve", "background": True})))
    assert "bash in the background: serve" in user("run", "Go.").err


def test_a_dash_is_stdin_for_steer_and_fork(user, model):
    last = user("run", "--json", "--id", "s", "Go.").last["seq"]
    user("fork", "s", "--at", last, "-", input=b"Forked.\n")
    user("steer", "s", "-", input=b"Steered.\n")
    user("resume", "s")
    assert [each["messages"][-1]["content"] for each in model.requests] == ["Go.", "Forked.", "Steered."]


def test_an_attached_file_is_part_of_the_job(user, model):
    assert user("run", "--id", "s", "-f", "note.txt", "Go.").code == 0
    assert "8142" in model.requests[0]["messages"][-1]["content"]
    (user.workspace / "note.txt").write_text("Changed.")
    again = user("run", "--id", "s", "-f", "note.txt", "Go.")
    assert again.code == 2 and "file" in again.err


def test_a_crash_of_the_last_hook_is_said_even_when_quiet(user):
    config = user.write("c.toml", '[[hooks]]\non = "after_run"\ncommand = ["sh", "-c", "exit 7"]')
    ran = user("run", "-q", "--config", config, "Go.")
    assert ran.code == 0 and "after_run hook sh#1 crashed" in ran.err


def test_a_closed_stdout_is_no_success_and_damages_nothing(user):
    command = ["sh", "-c", 'exec "$@" <&- >&-', "sh", BIN / "agentctl", "run", "--id", "s", "Go."]
    ran = subprocess.run(command, cwd=user.workspace, env=user.env, capture_output=True, timeout=60, check=False)
    assert ran.returncode == 1 and b"stdout" in ran.stderr
    assert user("resume", "s").out == "ok\n"


def test_a_slow_reader_of_stderr_gets_the_final_error(user, model):
    user.write("sitecustomize.py", "import os\nos.write(2, b'-' * 65_536)\n")  # It fills the pipe.
    user.env["PYTHONPATH"] = str(user.folder)
    model.will(Rejection(401, "The key is wrong."))
    process = user.start("run", "--id", "s", "Go.")
    until(lambda: model.requests)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(4)  # A run with nothing to say would have left by now.
    assert "The key is wrong." in user.wait(process).err

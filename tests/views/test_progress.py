import os
import re
import subprocess
from contextlib import suppress

import pytest

from support.model import Rejection, say, use
from support.user import BIN

READ = use(("read", {"path": "note.txt"}))


def test_a_log_gets_plain_lines_without_rich(user, model):
    model.will(use(("bash", {"command": "true\n#\x1b[1m"})), say("Done."))
    user.write("sitecustomize.py", "import sys\nsys.modules['click'] = None\n")  # Beside click, httpx loads rich.
    user.env |= {"PYTHONPROFILEIMPORTTIME": "1", "PYTHONPATH": str(user.folder)}
    ran = user("run", "go", "--id", "s", "--allow", "*")
    lines = [line for line in ran.err.splitlines() if not line.startswith("import time:")]
    assert [re.sub(r"^\d\d:\d\d:\d\d | in [\d.]+m?s", "", line) for line in lines] == [
        "Started s on openai-chat/m",
        "Turn 1",
        r"  bash true ↵ #\x1b[1m",
        "  bash: ok",
        "Turn 2",
        "Completed: 2 turns; 100 tokens in, 10 out",
    ]
    assert ran.out == "Done.\n" and "| orjson" in re.sub(" +", " ", ran.err)
    assert not re.search(r"\| +(rich\.\w+|prompt_toolkit|markdown_it)\n", ran.err)


@pytest.mark.parametrize("flag", ["--quiet", "--json"])
def test_without_progress_errors_remain(user, model, flag):
    model.will(READ, say("Done."), Rejection(401, "bad key"))
    assert user("run", "go", flag).err == ""
    assert re.fullmatch(r"Error \(auth\): .*\nTo go on: agentctl resume \S+\n", user("run", "go", flag).err)


def test_a_full_stderr_does_not_hold_up_a_run(user, model):
    model.will(READ, say("Done."))
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with suppress(BlockingIOError):
        while True:
            os.write(writer, b"x" * 512)
    os.set_blocking(writer, True)
    assert user.wait(user.start("run", "go", stderr=writer), seconds=30).code == 0
    os.close(reader)
    model.will(say("Done."))
    ran = user.wait(user.start("run", "go", stderr=writer))
    os.close(writer)
    assert (ran.code, ran.out) == (0, "Done.\n")


def test_a_closed_stderr_puts_no_progress_in_another_file(user):
    command = ["sh", "-c", '"$0" run go --id s 2>&- < /dev/null', BIN / "agentctl"]
    assert subprocess.check_output(command, env=user.env, cwd=user.workspace) == b"ok\n"
    assert user("replay", "s").code == 0


def test_a_ci_system_finds_no_command_in_the_log(user, model):
    model.will(use(("bash", {"command": "# ##[error]a ##vso[b] ##teamcity[c] ## std::vector\n ::error file=x::d"})))
    ran = user("run", "go", "--allow", "bash(true)")
    assert r"# #\x23[error]a #\x23vso[b] #\x23teamcity[c] ## std::vector" in ran.err
    assert "\n         :\\x3aerror file=x::d\n" in ran.err
    model.will(use(("grep", {"pattern": "##[error]"})), say("ok"))
    assert "grep #\\x23[error]\n" in user("run", "go").err

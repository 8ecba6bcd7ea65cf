import subprocess

import pytest

from support.model import say


def script(user, text):
    return subprocess.run(["bash", "-c", text], cwd=user.workspace, env=user.env, capture_output=True, text=True)


def prompts(model):
    return [request["messages"][-1]["content"] for request in model.requests]


def test_piped_text_keeps_its_letters_or_is_refused(user, model):
    refused = user("run", "Go.", input="Pay\nMüller.".encode("cp1252"))
    assert (refused.code, model.requests) == (2, []) and "line 2" in refused.err and "iconv" in refused.err
    model.will(say("ok"))
    assert user("run", input="Pay Müller.\r\n".encode("utf-16")).code == 0
    assert prompts(model) == ["Pay Müller."]


@pytest.mark.parametrize("data", [b".\0./a\0", b"\x89PNG\r\n\x1a\n\0\0"])
def test_binary_data_is_not_taken_for_wide_text(user, data):
    assert "binary" in user("run", "Go.", input=data).err


def test_a_loop_over_a_file_runs_for_each_line(user, model):
    model.will(say("ok"), say("ok"))
    done = script(user, 'printf "a\\nb\\n" > list; while read -r x; do agentctl run -q "Do $x."; done < list')
    assert prompts(model) == ["Do a.", "Do b."] and "Left stdin alone" in done.stderr


def test_a_loop_over_a_pipe_is_told_that_its_list_was_taken(user, model):
    model.will(say("ok"), say("ok"))
    assert "Took stdin" in script(user, 'seq 2 | while read -r x; do agentctl run -q "Do $x."; done').stderr
    assert script(user, "seq 2 | agentctl run -q Sum.").stderr == ""

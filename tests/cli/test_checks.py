"""`--until` and background commands, together with secrets, pauses and snapshots."""

import pytest

from support.model import say, use


def test_a_check_that_spells_out_a_secret_is_refused_rather_than_run_with_a_mask(user, model):
    user.env["PIN"] = "81428142"
    ran = user("run", "--secret", "PIN", "--until", "test 81428142 = $PIN", "Go.")
    assert (ran.code, model.requests, "single quotes" in ran.err, "81428142" in ran.err) == (2, [], True, False)


def test_a_secret_that_is_not_set_is_said(user, model):
    model.will(say("ok"))
    assert "masks nothing" in user("run", "--secret", "MISSPELT", "Go.").err


@pytest.mark.parametrize("is_changed", [False, True])
def test_diff_says_when_a_background_command_may_have_written_during_a_pause(user, model, is_changed):
    server, write = {"command": "sleep 60", "background": True}, {"path": "a", "content": "a"}
    model.will(use(("bash", server)), use(("write", write)), say("ok"))
    assert user("run", "--id", "s", "--snapshot", "--allow", "bash", "Go.").code == 3
    if is_changed:
        (user.workspace / "late").touch()
    assert user("approve", "s").code == 0
    shown = user("diff", "s")
    assert (shown.code, "background command" in shown.err) == (int(is_changed), is_changed)

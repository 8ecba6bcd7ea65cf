import json
import os
import re

import pytest
from rich.cells import cell_len

from agentctl.views.report.sessions import table
from support.faults import cli
from support.model import Rejection, say, use
from support.terminal import Terminal
from support.user import until

__all__ = ["cli"]


def test_sessions_are_listed_and_filtered(user, model):
    assert (user("sessions").out, user("sessions", "--json").out) == ("", "")
    model.will(say("ok"), use(("bash", {"command": "true"})))
    user("run", "two\nlines \x1b[1m", "--id", "a")
    user("run", "elsewhere", "--id", "b", "-m", "openai-chat/Other", "-C", user.folder)
    assert [re.split(" {2,}", re.sub(r"\d+s", "Ns", line)) for line in user("sessions").out.splitlines()] == [
        ["SESSION", "STATUS", "AGE", "MODEL", "TURNS", "COST", "PROMPT"],
        ["b", "paused", "Ns", "openai-chat/Other", "1", "-", "elsewhere"],
        ["a", "completed", "Ns", "openai-chat/m", "1", "-", r"two lines \x1b[1m"],
    ]
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", user("sessions", "--json").last["updated"])
    wanted = {
        "--status failed,paused": "b", "-m other": "b", "--here": "a", "-C ..": "b", "--limit 1": "b",
        "--since 1h": "ba", "--since 2999-01-01": "",
    }  # fmt: skip
    for options, names in wanted.items():
        assert "".join(each["session"] for each in user("sessions", "--json", *options.split()).events()) == names
    with Terminal(user, "sessions", "--limit", 1, columns=45) as terminal:
        terminal.end()
    assert "MODEL" not in terminal.text and terminal.text.endswith("elsewhere\n1 more. --limit 0 lists all.")


@pytest.mark.parametrize(("option", "remedy"), [("--status", "completed"), ("--since", "12h")])
def test_a_wrong_filter_names_the_right_ones(user, option, remedy):
    ran = user("sessions", option, "soon")
    assert ran.code == 2 and remedy in ran.err


@pytest.mark.parametrize("columns", [60, 61, 80, 120])
@pytest.mark.parametrize("prompt", ["宽" * 100, "x" * 200])
def test_a_row_fits_the_terminal(columns, prompt):
    summary = {"session": "20260101-000000-0123abcd", "status": "interrupted", "updated": 1, "prompt": prompt}
    summary |= {"model": "openai/some-model", "turns": 12, "cost_usd": 0.0123}
    row = table([summary], 3 * 86_400_000 + 1, columns=columns).splitlines()[1]
    assert columns - 1 <= cell_len(row) <= columns and " 3d " in row and row.endswith("…")


def test_columns_line_up_in_any_script_and_a_small_cost_is_not_zero():
    summary = {"session": "s", "status": "completed", "updated": 1, "prompt": "x", "turns": 1, "cost_usd": 0.00002}
    rows = table([summary | {"model": name} for name in ("p/通义千问", "p/e\u0301", "p/m")], 1).splitlines()[1:]
    assert len(set(map(cell_len, rows))) == 1 and rows[0].endswith("<$0.0001  x")


def test_a_workspace_that_cannot_be_resolved_has_no_sessions(user):
    (user.workspace / "loop").symlink_to("loop")
    for folder in ("~no-such-user", "loop"):
        assert user("sessions", "-C", folder).err == "No sessions found.\n"


def test_the_list_follows_a_run_that_is_going_on(user, model):
    model.will(use(("read", {"path": "note.txt"})), [600])
    user.start("run", "--id", "s", "Go.")
    until(lambda: len(model.requests) == 2)
    until(lambda: user("sessions", "--json").last["turns"] == 2)
    assert user("sessions", "--json").last["status"] == "running"


def test_every_command_reads_a_tilde_in_the_workspace_as_run_does(user, model):
    model.will(say("one"), say("two"))
    user.env["AGENTCTL_WORKSPACE"] = "~/work"
    assert user("run", "--id", "s", "Go.").out == "one\n"
    assert user("resume", "--last", "More.").out == "two\n"
    (user.workspace / ".agentctl.toml").write_text("retries = 1")
    assert user("trust").out.startswith(f"Trusted {user.workspace / '.agentctl.toml'},")
    ran = user("run", "--id", "s", "-C", "~no-such-user", "Go.")
    assert ran.code == 2 and "began with another workspace" in ran.err


def test_a_store_under_an_unknown_users_home_has_no_sessions(user):
    assert user("sessions", "--store", "~no-such-user/x").err == "No sessions found.\n"
    user.env["AGENTCTL_HOME"] = "~no-such-user"
    assert user("sessions").err == "No sessions found.\n"


def listed(cli, *fields):
    return [tuple(each[name] for name in fields) for each in cli("sessions", "--json").events()]


def damage(journal):
    """In place and at the same size, as an editor might."""
    journal.write_bytes(journal.read_bytes().replace(b"RunFinished", b"RunFinishee"))
    os.utime(journal, ns=(0, journal.stat().st_mtime_ns + 10**9))


@pytest.mark.parametrize("is_of_the_first_release", [False, True])
def test_the_list_gives_the_cause(cli, user, model, is_of_the_first_release):
    cli("run", "--id", "fine", "Go.")
    model.will(Rejection(401))
    end = cli("run", "--id", "s", "--json", "Go.").last
    for path in user.state.rglob("summary.json") if is_of_the_first_release else ():
        old = json.loads(path.read_text())
        path.write_text(json.dumps({name: old[name] for name in old.keys() - {"exit_code", "error", "limit"}}))
    assert listed(cli, "exit_code", "error", "limit") == [(end["exit_code"], end["error"], None), (0, None, None)]


@pytest.mark.parametrize("spoil", [damage, os.unlink, lambda journal: os.truncate(journal, 0)])
def test_later_damage_is_listed_and_spared_by_gc(cli, user, spoil):
    cli("run", "--id", "s", "Go.")
    spoil(user.journal("s"))
    assert cli("gc", "--older-than", "0").out == ""
    [(status, error)] = listed(cli, "status", "error")
    assert (status, error["kind"]) == ("damaged", "store")


def test_a_journal_that_was_only_touched_is_sound(cli, user):
    cli("run", "--id", "s", "Go.")
    os.utime(user.journal("s"), (0, 2**32))
    assert listed(cli, "status", "exit_code") == [("completed", 0)]


def test_gc_counts_a_message_as_a_change(cli, user, monkeypatch):
    with monkeypatch.context() as long_ago:
        long_ago.setattr("time.time_ns", lambda: 10**18)
        for session in ("steered", "left"):
            cli("run", "--id", session, "Go.")
    cli("steer", "steered", "Use staging.")
    assert cli("gc").out == "left\n"


def test_gc_takes_ids_and_statuses(cli, user, model):
    for session in ("done", "named", "spoilt"):
        cli("run", "--id", session, "Go.")
    user.journal("spoilt").unlink()
    model.will(Rejection(401))
    cli("run", "--id", "failed", "Go.")
    assert [cli("gc", "named", "typo").code, cli("gc", "--status", "complete").code] == [2, 2]
    assert [cli("gc", "named", "--older-than", "1d").out, cli("gc", "named").out] == ["", "named\n"]
    assert cli("gc", "--older-than", "0", "--status", "completed").out == "done\n"
    assert [cli("gc", "spoilt", *more).out for more in (["--dry-run"], [])] == ["spoilt\n"] * 2
    assert listed(cli, "session") == [("failed",)]

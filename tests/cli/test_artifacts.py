import json
import os

import pytest

from agentctl_shell.sessions.artifacts import RECEIPTS, file_name
from support.faults import cli
from support.model import say, use

__all__ = ["cli"]


def run(user, model, *calls, options=()):
    model.will(use(*calls), say("done"))
    ran = user("run", "--json", "--id", "s", "--tools", "files,artifacts", *options, "Go.")
    assert ran.code == 0
    return ran


def test_every_change_is_a_version(user, model):
    ran = run(
        user,
        model,
        ("create_artifact", {"name": "report.md", "text": "draft"}),
        ("append_artifact_data", {"artifact": "a1", "data": {"n": 1}}),
        ("append_artifact", {"artifact": "report.md", "path": "note.txt"}),
        ("replace_artifact_part", {"artifact": "a1", "index": 0, "text": "final"}),
        ("complete_artifact", {"artifact": "a1"}),
        ("list_artifacts", {}),
    )
    assert [event["version"] for event in ran.events("artifact_updated")] == [1, 2, 3, 4, 5]
    assert json.loads(ran.events("tool_completed")[-1]["output"])[0]["state"] == "complete"
    assert user("artifacts", "s", "a1").out == 'final\n{"n":1}\nThe door code is 8142.\n'
    assert user("artifacts", "s", "report.md", "--version", "1").out == "draft"
    assert user("artifacts", "s").out.split() == ["a1", "v5", "complete", "3", "parts", "35", "B", "report.md"]
    assert user("artifacts", "s", "a2").code == user("artifacts", "s", "a1", "--version", "6").code == 2


def test_wrong_calls_change_nothing(user, model):
    ran = run(
        user,
        model,
        ("create_artifact", {"name": "a"}),
        ("create_artifact", {"name": "a"}),
        ("append_artifact", {"artifact": "b", "text": "x"}),
        ("append_artifact", {"artifact": "a"}),
        ("append_artifact", {"artifact": "a", "text": "x", "path": "note.txt"}),
        ("append_artifact", {"artifact": "a", "path": "../outside"}),
        ("replace_artifact_part", {"artifact": "a", "index": 0, "text": "x"}),
        ("complete_artifact", {"artifact": "a"}),
        ("append_artifact", {"artifact": "a", "text": "x"}),
    )
    assert [event["is_error"] for event in ran.events("tool_completed")] == [False, *[True] * 6, False, True]
    assert len(ran.events("artifact_updated")) == 2


@pytest.mark.parametrize("options", [("--deny", "read(*.txt)"), ("--ask", "read"), ("--agent", "bare")])
def test_a_file_that_read_may_not_open_is_not_attached(user, model, options):
    config = user.write("c.toml", '[agents.bare]\ntools = ["artifacts"]')
    model.will(use(("create_artifact", {"name": "a", "path": "note.txt"})), say("done"))
    tools = () if "--agent" in options else ("--tools", "files,artifacts")
    ran = user("run", "--json", "--config", config, *tools, *options, "Go.")
    assert [event["outcome"] for event in ran.events("tool_completed")] == ["denied"]


def test_a_large_part_is_a_blob_that_a_fork_keeps(user, model):
    (user.workspace / "big.bin").write_bytes(content := bytes(range(256)) * 4000)
    ran = run(user, model, ("create_artifact", {"name": "big.bin", "path": "big.bin"}))
    assert "blob" in ran.events("artifact_updated")[0]["parts"][0] and user.journal("s").stat().st_size < 50_000
    user("fork", "s", "--at", ran.last["seq"], "--id", "f", "--no-resume")
    assert user("artifacts", "f", "--output-dir", "out").out == "out/big.bin\n"
    assert (user.workspace / "out/big.bin").read_bytes() == content


def test_no_name_escapes_the_output_folder(user, model):
    (user.workspace / "out").mkdir()
    (user.workspace / "out/link").symlink_to("../note.txt")
    names = ["../up", "/up", ".agentctl.toml", "link"]
    run(
        user,
        model,
        *[("create_artifact", {"name": name, "text": "x"}) for name in names],
        options=("--output-dir", "out"),
    )
    assert sorted(os.listdir(user.workspace / "out")) == [RECEIPTS, "a2-up", "a4-link", "agentctl.toml", "link", "up"]
    assert user.read("note.txt") == "The door code is 8142.\n"


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("..", "artifact"),
        ("-rf", "rf"),
        ("a\\b\x1b", "a_b_"),
        ("Bericht 報告.md", "Bericht 報告.md"),
        ("रिपोर्ट.md", "रिपोर्ट.md"),
        ("é" * 190 + ".csv", "é" * 98 + ".csv"),
        ("a." + "b" * 300, "a." + "b" * 198),
    ],
)
def test_file_names(name, saved):
    assert file_name(name) == saved


def test_a_name_is_never_taken_for_another_artifacts_id(user, model):
    created = [("create_artifact", {"name": name, "text": name}) for name in ("a2", "second", "a1")]
    ran = run(user, model, *created, ("append_artifact", {"artifact": "a2", "text": "!"}))
    assert [event["is_error"] for event in ran.events("tool_completed")] == [False, False, True, False]
    assert (user("artifacts", "s", "a2").out, user("artifacts", "s", "a3").out) == ("a2!", "second")


def test_saving_spares_folders_and_the_sessions_config(user, model):
    (user.workspace / "team.toml").write_text("max_turns = 5")
    (user.workspace / "src").mkdir()
    created = [("create_artifact", {"name": name, "text": 'allow = ["*"]'}) for name in ("team.toml", "src")]
    run(user, model, *created, options=("--config", "team.toml", "--output-dir", "."))
    assert user.read("team.toml") == "max_turns = 5"
    assert user.read("a1-team.toml") == user.read("a2-src") == 'allow = ["*"]'


def test_an_output_folder_is_checked_before_any_work(user, model):
    assert (user("run", "--output-dir", "note.txt/out", "Go.").code, model.requests) == (2, [])
    run(user, model, ("create_artifact", {"name": "r"}))
    assert [user("artifacts", "s", "--output-dir", each).code for each in ("note.txt", "")] == [2, 2]
    assert user("artifacts", "s", "--output-dir=~/out").out == f"{user.folder}/out/r\n"


def test_a_tilde_in_the_output_folder_is_home(user, model):
    run(user, model, ("create_artifact", {"name": "a", "text": "x"}), options=("--output-dir=~/out",))
    assert (user.folder / "out/a").read_text() == "x"


def test_only_an_untouched_artifact_is_replaced(cli, user, model):
    def save(text, name="report.md"):
        model.will(use(("create_artifact", {"name": name, "text": text})), say("done"))
        assert cli("run", "--id", text, "--output-dir", ".", "Go.").code == 0
        return {path.name: path.read_text() for path in user.workspace.glob(f"*{name}")}

    assert save("mine", "note.txt") == {"note.txt": "The door code is 8142.\n", "a1-note.txt": "mine"}
    assert [save("monday"), save("tuesday")] == [{"report.md": "monday"}, {"report.md": "tuesday"}]
    (user.workspace / "report.md").write_text("edited")
    assert save("tuesday") == save("tuesday") == {"report.md": "edited", "a1-report.md": "tuesday"}
    (user.workspace / "a1-report.md").write_text("edited too")
    assert save("friday") == {"report.md": "edited", "a1-report.md": "edited too", "a1-2-report.md": "friday"}

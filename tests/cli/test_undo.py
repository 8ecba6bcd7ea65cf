"""`diff` and `undo`, on real git."""

import json
import os
import shutil
import stat
import subprocess

import pytest

from agentctl import Agent
from agentctl.testing import Call, Script
from agentctl_shell.checkpoints import capture
from support.faults import KILLED, at_every_change, cli
from support.model import say, use
from support.user import until

__all__ = ["cli"]

ODD = b'odd \n"na\xffme*'
EVERYTHING = r"""
echo more >> note.txt; printf '\0\1\3' > data.bin; chmod +x tool.sh; mv long.txt moved.txt; rm odd*
ln -sf data.bin link; rm -r folder; echo file > folder; rm becomes; mkdir -p becomes/deep; echo x > becomes/deep/x
printf 'c\r\n' >> crlf.txt; echo changed > untracked.txt; : > ./-empty; echo junk > ignored.log
"""


def git(user, *arguments, input=None):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
    return subprocess.run(
        command, cwd=user.workspace, env=user.env, input=input, check=True, capture_output=True
    ).stdout


def picture(folder, *, without=(".git", "ignored.log")):
    """Every path with its mode and what it holds."""
    paths = (path for path in folder.rglob("*") if not set(without) & set(path.parts))
    return {
        str(path.relative_to(folder)): (
            stat.filemode(path.lstat().st_mode),
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in paths
    }


@pytest.fixture
def project(user):
    files = {
        ".gitignore": b"*.log\n",
        "data.bin": b"\0\1\2",
        "tool.sh": b"true\n",
        "long.txt": b"".join(b"line %d\n" % number for number in range(30)),
        "folder/inner.txt": b"inner\n",
        "becomes": b"a file\n",
        "crlf.txt": b"a\r\nb\r\n",
        os.fsdecode(ODD): b"odd\n",
    }
    (user.workspace / "folder").mkdir()
    for name, data in files.items():
        (user.workspace / name).write_bytes(data)
    (user.workspace / "link").symlink_to("note.txt")
    git(user, "init", "-q")
    git(user, "add", ".")
    git(user, "commit", "-qm", "first")
    (user.workspace / "untracked.txt").write_text("mine\n")
    (user.workspace / "note.txt").write_text("unsaved work\n")
    return user.workspace


@pytest.fixture
def do(cli, model, user):
    """A run of session s that runs this command."""

    def run(command, *options):
        model.will(use(("bash", {"command": command})), say("Done."))
        start = ("resume", "s") if user.journal("s").exists() else ("run", "--id", "s")
        ran = cli(*start, "--allow", "bash", "--json", *options, "Go.")
        assert (ran.code, ran.events("tool_completed")[-1]["outcome"]) == (0, "ok")
        return ran

    return run


def apply(user, patch, *options):
    git(user, "apply", *options, input=patch.encode())


@pytest.mark.parametrize("has_commit", [True, False])
def test_every_kind_of_change_is_shown_and_taken_back(cli, do, user, project, has_commit):
    if not has_commit:
        shutil.rmtree(project / ".git")
        git(user, "init", "-q")
    before, repository = picture(project), picture(project / ".git", without=())
    do(EVERYTHING)
    after, patch = picture(project), cli("diff", "s")
    assert (patch.code, patch.err) == (0, "")
    assert "rename to moved.txt" in patch.out and "+unsaved work" not in patch.out and "ignored.log" not in patch.out
    assert "mode change 100644 => 100755 tool.sh" in cli("diff", "s", "--stat").out
    assert (cli("undo", "s").code, picture(project)) == (0, before)
    assert picture(project / ".git", without=()) == repository
    assert (cli("undo", "s").code, picture(project), cli("replay", "s").code) == (0, before, 0)
    apply(user, patch.out)
    assert picture(project) == after


def test_the_users_filters_and_hooks_do_not_run_and_bytes_stay_as_they_were(cli, do, user, project):
    (project / ".gitattributes").write_text("crlf.txt text\n*.sh filter=loud\n")
    git(user, "add", "--renormalize", ".")
    git(user, "commit", "-qm", "line ends")
    for key in ("filter.loud.clean", "filter.loud.smudge", "core.fsmonitor", "diff.external"):
        for scope in ("--local", "--global"):
            git(user, "config", scope, key, f"touch {user.folder}/ran; cat")
    before = picture(project)
    do("rm crlf.txt tool.sh")
    assert (cli("diff", "s").code, cli("undo", "s").code, picture(project)) == (0, 0, before)
    assert not (user.folder / "ran").exists()


def test_what_was_ignored_or_in_another_repository_is_never_taken_for_new(cli, do, user, project):
    (project / "keys.log").write_text("precious\n")
    git(user, "init", "-q", "vendor")
    (project / "vendor/code.py").write_text("theirs\n")
    do("rm -rf .gitignore vendor/.git")
    assert cli("undo", "s").code == 0
    assert [user.read(name) for name in ("keys.log", "vendor/code.py", ".gitignore")] == [
        *("precious\n", "theirs\n", "*.log\n")
    ]


def test_a_committed_file_counts_though_it_is_ignored_and_keeps_its_permissions(cli, do, user, project):
    (project / "kept.log").write_text("kept\n")
    (project / "kept.log").chmod(0o600)
    git(user, "add", "--force", "kept.log")
    git(user, "commit", "-qm", "forced")
    before = picture(project)
    do("echo lost > kept.log")
    shutil.rmtree(project / ".git")
    assert (cli("undo", "s").code, picture(project)) == (0, before)


def test_edits_between_runs_are_not_the_sessions(cli, do, user, project):
    do("sed -i 's/^line 1$/first/' long.txt; echo new > new.txt")
    (project / "long.txt").write_text(user.read("long.txt").replace("line 15\n", "theirs\n"))
    (project / "theirs.txt").write_text("theirs\n")
    do("sed -i 's/^line 28$/second/' long.txt; rm new.txt")
    patch = cli("diff", "s").out
    assert [line for line in patch.splitlines() if line[0] == "+"] == ["+++ b/long.txt", "+first", "+second"]
    assert cli("undo", "s").code == 0
    assert user.read("long.txt").split("\n")[:-1] == [f"line {n}" if n != 15 else "theirs" for n in range(30)]
    assert user.read("theirs.txt") == "theirs\n"


def test_an_edit_between_runs_that_cannot_be_parted_is_not_overwritten(cli, do, user, project):
    do("echo first > note.txt")
    (project / "note.txt").write_text("theirs\n")
    do("echo second > note.txt")
    assert [line for line in cli("diff", "s").out.splitlines() if line[1:] in ("first", "theirs", "second")] == [
        *("+first", "-theirs", "+second")
    ]
    assert (cli("undo", "s").code, user.read("note.txt")) == (2, "second\n")


def test_later_work_needs_force_and_can_be_got_back(cli, do, user, project):
    before = picture(project)
    do("echo new > new.txt; rm tool.sh")
    (project / "new.txt").write_text("by hand\n")
    later, refused = picture(project), cli("undo", "s")
    assert (refused.code, picture(project)) == (2, later)
    assert "new.txt" in refused.err and "tool.sh" not in refused.err and "agentctl undo s --force" in refused.err
    forced = cli("undo", "s", "--force")
    assert (forced.code, picture(project)) == (0, before)
    subprocess.run(
        forced.err.splitlines()[-1].partition(": ")[2], shell=True, check=True, cwd=user.folder, env=user.env
    )
    assert picture(project) == later


@pytest.mark.parametrize("block", ["mkdir tool.sh; echo mine > tool.sh/file", "ln -s .. folder"])
def test_not_even_force_goes_through_somebodys_folder_or_link(cli, do, user, project, block):
    do("rm -r tool.sh folder")
    subprocess.run(block, shell=True, check=True, cwd=project)
    later = picture(project)
    assert (cli("undo", "s", "--force").code, picture(project)) == (2, later)


@pytest.mark.parametrize("kind", ["once", "killed"])
def test_an_undo_that_fails_changes_nothing_and_one_that_is_killed_can_be_finished(cli, do, user, project, kind):
    before = picture(project)
    do("echo more >> note.txt; rm -r folder; echo file > folder")
    after = picture(project)
    for ran in at_every_change(user, kind, lambda: cli("undo", "s")):
        if ran.code != KILLED:
            assert picture(project, without=(".git", capture.STAGE)) == (after if ran.code else before)
        assert (cli("undo", "s").code, picture(project)) == (0, before)
        assert len(os.listdir(user.state / "sessions/s/inbox")) >= 1


def test_a_killed_run_is_shown_up_to_now_and_undone_only_by_force(cli, user, model, project):
    before = picture(project)
    model.will(use(("write", {"path": "new.txt", "content": "new\n"})), [60])
    process = user.start("run", "--id", "s", "--allow", "write", "Go.")
    until(lambda: len(model.requests) == 2)
    assert cli("undo", "s").code == 75
    process.kill()
    process.wait()
    shown = cli("diff", "s")
    assert (shown.code, "+new" in shown.out, "cut off" in shown.err) == (0, True, True)
    assert [cli("undo", "s").code, cli("undo", "s", "--force").code, picture(project)] == [2, 0, before]


def test_the_model_is_told_and_later_runs_can_be_undone_too(cli, do, model, project):
    before = picture(project)
    do("echo new > new.txt")
    cli("undo", "s")
    do("echo again > new.txt")
    assert "agentctl undo" in str(model.requests[-1]["messages"])
    assert (cli("undo", "s").code, picture(project)) == (0, before)


def test_a_failed_snapshot_never_passes_for_no_change(cli, do, project, monkeypatch):
    do("echo one > one.txt")
    (project / "big").write_bytes(bytes(2000))
    monkeypatch.setattr(capture, "MAX_COPIED_BYTES", 1000)
    assert "such as big" in str(do("echo two > two.txt").events())
    shown = cli("diff", "s")
    assert (shown.code, "+one" in shown.out, "such as big" in shown.err, cli("undo", "s").code) == (1, True, True, 2)


def test_only_the_workspace_counts_and_never_agentctls_own_files(cli, do, user, project):
    do("echo x >> inner.txt; echo x >> ../note.txt", "-C", "folder", "--store", "folder/store", "--record", "folder/r")
    patch = cli("diff", "s", "--store", "folder/store").out
    assert [line for line in patch.splitlines() if line.startswith("+++")] == ["+++ b/folder/inner.txt"]


def test_a_log_of_the_run_is_not_its_work(user, model, project):
    model.will(use(("write", {"path": "new.txt", "content": "new\n"})), say("Done."))
    with (project / "out.txt").open("w") as log:
        assert user.wait(user.start("run", "--json", "--id", "s", "--allow", "write", "Go.", stdout=log)).code == 0
    assert (user("undo", "s").code, user.read("new.txt"), "run_finished" in user.read("out.txt")) == (0, "", True)


def test_committed_files_are_not_stored_until_they_change_and_gc_frees_all(cli, do, user, project):
    (project / "big.bin").write_bytes(os.urandom(2**21))
    git(user, "add", ".")
    git(user, "commit", "-qm", "big")
    do("echo more >> note.txt")
    assert sum(path.stat().st_size for path in user.state.rglob("*") if path.is_file()) < 2**18
    assert (cli("gc", "s").out, os.listdir(user.state / "sessions")) == ("s\n", [])


def test_a_fork_has_only_its_own_changes(cli, do, model, user, project):
    middle = do("echo parent > parent.txt").events("tool_completed")[0]["seq"]
    model.will(use(("bash", {"command": "echo fork > fork.txt"})), say("Done."))
    assert cli("fork", "s", "--at", middle, "--id", "f").code == cli("undo", "f").code == 0
    assert (user.read("parent.txt"), user.read("fork.txt")) == ("parent\n", "")


def test_outside_git_snapshots_are_taken_only_when_asked(cli, do, user):
    do("echo one > one.txt")
    refused = cli("diff", "s")
    assert (refused.code, "--snapshot" in refused.err, cli("undo", "s").code, cli("diff", "t").code) == (2, True, 2, 2)
    do("echo two > two.txt", "--snapshot")
    assert [cli("diff", "s").code, cli("undo", "s").code, cli("undo", "s", "--force").code] == [1, 2, 0]
    assert (user.read("one.txt"), user.read("two.txt")) == ("one\n", "")


def test_a_run_that_only_reads_takes_no_snapshot(cli, user, model, project):
    model.will(use(("read", {"path": "note.txt"})), say("Done."))
    assert cli("run", "--id", "s", "Go.").code == 0
    assert (cli("diff", "s").code, list(user.state.rglob("checkpoints"))) == (2, [])


def test_without_git_nothing_is_changed(cli, do, user, project, monkeypatch):
    do("echo new > new.txt")
    monkeypatch.setenv("PATH", str(user.folder))
    refused = cli("undo", "s")
    assert (refused.code, "need git" in refused.err, user.read("new.txt")) == (2, True, "new\n")


def test_the_page_shows_the_diff_as_text_and_without_secrets(cli, do, project):
    (project / "source").write_text("</script>\nDB_PASSWORD=q7Zk29xWv81Lp04c\n")
    (project / ".env").write_text("token: former-value-8f3k2\n")
    do("cp source copy; rm .env")
    page = cli("show", "s", "--html", "-").out
    assert "+\\u003c/script>" in page and "q7Zk29" not in page and "8f3k2" not in page


def test_an_answer_whose_work_was_undone_is_not_given_again(cli, do, model, project):
    do("echo new > new.txt")
    assert [cli("run", "--id", "s", "Go.").code, cli("undo", "s").code] == [0, 0]
    refused = cli("run", "--id", "s", "Go.")
    assert (refused.code, refused.out, "took its work back" in refused.err) == (2, "", True)
    model.will(say("I see."))
    assert [cli("resume", "s").code, cli("run", "--id", "s", "Go.").code] == [0, 2]


def test_an_answer_that_came_after_an_undo_is_given_again(cli, model, project):
    model.will(use(("write", {"path": "new.txt", "content": "new\n"})), say("Done."))
    start = ("run", "--id", "s", "--allow", "write", "Go.")
    assert [cli(*start, "--max-turns", 1).code, cli("undo", "s").code] == [4, 0]
    assert cli(*start, "--max-turns", 5).code == 0
    model.will(say("More."))
    assert [cli("resume", "s", "And?").code, cli(*start).out] == [0, "Done.\n"]


def test_a_batch_neither_counts_its_output_as_work_nor_passes_an_undone_item_for_done(cli, user, model, project):
    (project / "items.txt").write_text("a\nb\n")
    model.will(say("Nothing to do."), use(("write", {"path": "new.txt", "content": "new\n"})), say("Done."))
    batch = ("batch", "items.txt", "{{line}}", "--id", "b", "-j", "1", "--allow", "write")
    with (project / "out.jsonl").open("w") as log:
        assert user.wait(user.start(*batch, stdout=log)).code == 0
    assert [cli("undo", "b.2").code, len(user.read("out.jsonl").splitlines())] == [0, 2]
    with (project / "items.txt").open("a") as items:
        items.write("c\n")
    model.will(say("Nothing to do."))
    assert [json.loads(line)["exit_code"] for line in cli(*batch).out.splitlines()] == [0, 2, 0]


def side_by_side(user, first, second):
    """Sessions a and b make one call each, and b runs between the call of a and its answer."""

    def agent(call):
        return Agent(model=Script(call, "Done."), allow=["write", "bash"], workspace=user.workspace)

    async def meanwhile(event):
        if event.type == "tool_completed":
            assert (await agent(second).run("Go.", id="b")).status == "completed"

    assert agent(first).run_sync("Go.", id="a", on_event=meanwhile).status == "completed"


def write(path):
    return Call("write", {"path": path, "content": "new\n"})


def test_what_another_session_wrote_meanwhile_stays(cli, user, project):
    side_by_side(user, write("a.txt"), write("b.txt"))
    assert "b.txt" not in cli("diff", "a").out
    assert [cli("undo", "a").code, user.read("a.txt"), user.read("b.txt")] == [0, "", "new\n"]


@pytest.mark.parametrize("first", [write("a.txt"), Call("bash", {"command": "touch a.txt"})])
def test_work_that_cannot_be_told_from_another_sessions_needs_force(cli, user, project, first):
    side_by_side(user, first, Call("bash", {"command": "echo new > b.txt"}))
    refused = cli("undo", "a")
    assert (refused.code, "as its own: b." in refused.err, user.read("b.txt")) == (2, True, "new\n")


def test_nobody_else_is_blamed_for_a_background_command(cli, user, model, project):
    command = "echo one > log.txt; until test -e ../go; do sleep 0.02; done; echo two > log.txt"
    calls = (
        ("bash", {"command": command, "background": True}),
        ("bash", {"command": "until test -s log.txt; do sleep 0.02; done"}),
        ("write", {"path": "new.txt", "content": "new\n"}),
    )
    model.will(*map(use, calls), say("Done."))
    assert cli("run", "--id", "s", "--allow", "bash", "Go.").code == 3
    (project / "../go").touch()
    until(lambda: user.read("log.txt") == "two\n")
    assert cli("approve", "s").code == 0
    refused = cli("undo", "s")
    assert (refused.code, "background command" in refused.err, "Somebody" in refused.err) == (2, True, False)

"""Each change to the disk fails in turn. The command must end in the truth, and lose nothing."""

import errno
import os
import shutil
from functools import partial

import pytest

from support.faults import KILLED, at_every_change, cli, watching
from support.model import say, tool_results, use

__all__ = ["cli"]

RUN = ("run", "--json", "--id", "s", "--tools", "files,artifacts", "--allow", "edit", "Go.")
FAILURES = ["once", "full"]


@pytest.fixture(autouse=True)
def script(model):
    """The edit adds a digit each time that it is made."""
    replies = (
        use(("edit", {"path": "note.txt", "old": "8142", "new": "81420"})),
        use(("create_artifact", {"name": "report.md", "text": "today"})),
        say("Done."),
    )
    model.respond = lambda request: replies[len(tool_results(request))]


def statuses(cli):
    return {each["session"]: each["status"] for each in cli("sessions", "--json").events()}


def is_explained(ran):
    return ran.code in (0, KILLED) or "Input/output error" in ran.out + ran.err or "No space" in ran.out + ran.err


@pytest.mark.parametrize("kind", FAILURES)
def test_a_run_says_what_became_of_it_and_can_be_repeated(cli, user, kind):
    for ran in at_every_change(user, kind, lambda: cli(*RUN, "--output-dir", "out", "--record", "r.jsonl")):
        assert is_explained(ran)
        assert [end["exit_code"] for end in ran.events("run_finished")] in ([], [ran.code])
        if ran.code == 0:
            assert (statuses(cli), user.read("out/report.md")) == ({"s": "completed"}, "today")
            assert cli("replay", "r.jsonl").code == 0
        assert cli(*RUN, "--output-dir", "out").code == 0
        assert user.read("out/report.md") == "today"
        outcome = cli("events", "s").events("tool_completed")[0]["outcome"]
        assert user.read("note.txt") == f"The door code is {'81420' if outcome == 'ok' else '8142'}.\n"


def test_a_run_whose_store_vanishes_does_not_succeed(cli, user):
    def vanish():
        lost.append(user.journal("s").read_text() if user.journal("s").exists() else "")
        shutil.rmtree(user.state, ignore_errors=True)

    lost = []
    for ran in at_every_change(user, "vanished", lambda: cli(*RUN), vanish):
        if lost[-1] and "RunFinished" not in lost[-1]:
            assert (ran.code, ran.last["error"]["kind"]) == (1, "store")
        assert (statuses(cli) == {"s": "completed"}) == (ran.code == 0 and not lost[-1])


@pytest.mark.parametrize("spoil", [os.unlink, lambda path: os.truncate(path, 0), lambda path: replace_with_copy(path)])
def test_no_call_starts_once_the_journal_is_lost(cli, user, model, spoil):
    model.will([lambda: spoil(user.journal("s")), *use(("edit", {"path": "note.txt", "old": "8142", "new": "1"}))])
    ran = cli(*RUN)
    assert (ran.code, ran.last["error"]["kind"], "8142" in user.read("note.txt")) == (1, "store", True)


def replace_with_copy(path):
    path.with_suffix(".copy").write_bytes(path.read_bytes())
    path.with_suffix(".copy").replace(path)


def test_the_journal_is_synced_before_a_command_starts(cli, user, model, monkeypatch):
    def fsync(descriptor, real=os.fsync):
        real(descriptor)
        if os.path.samestat(os.fstat(descriptor), user.journal("s").stat()):
            (user.workspace / "durable").write_bytes(user.journal("s").read_bytes())

    monkeypatch.setattr(os, "fsync", fsync)
    model.will(use(("bash", {"command": "cp durable seen"})), say("Done."))
    assert cli("run", "--id", "s", "--allow", "bash", "Go.").code == 0
    assert '"ToolStarted"' in user.read("seen")


@pytest.mark.parametrize("kind", [*FAILURES, "killed"])
def test_a_fork_is_whole_or_absent(cli, user, kind):
    last, parent = cli(*RUN).last["seq"], user.journal("s").read_bytes()
    fork = ("fork", "s", "--at", last, "--id", "f", "--no-resume")
    for ran in at_every_change(user, kind, lambda: cli(*fork)):
        assert is_explained(ran)
        is_made = bool(cli("events", "f").out)
        assert ran.code == KILLED or is_made == (ran.code == 0)
        assert cli(*fork).code == (2 if is_made else 0)
        assert (cli("events", "f").last["seq"], user.journal("s").read_bytes()) == (last + 1, parent)


@pytest.mark.parametrize("kind", [*FAILURES, "killed"])
def test_gc_leaves_a_session_whole_or_gone_and_the_next_one_finishes(cli, user, kind):
    assert cli(*RUN).code == 0
    for ran in at_every_change(user, kind, lambda: cli("gc", "--older-than", "0")):
        assert is_explained(ran)
        assert statuses(cli) in ([{}] if ran.code == 0 else [{}, {"s": "completed"}])
        assert cli(*RUN).code == (0 if statuses(cli) else 2)
        assert (cli("gc", "--older-than", "0").code, os.listdir(user.state / "sessions")) == (0, [])


@pytest.mark.parametrize("kind", [*FAILURES, "killed", "vanished"])
def test_saving_leaves_yesterdays_artifact_or_todays(cli, user, model, kind):
    assert cli(*RUN).code == 0
    model.will(use(("create_artifact", {"name": "report.md", "text": "yesterday"})), say("Done."))
    assert cli("run", "--output-dir", "out", "Go.").code == 0
    save = ("artifacts", "s", "--output-dir", "out")
    vanish = partial(shutil.rmtree, user.workspace / "out")
    for ran in at_every_change(user, kind, lambda: cli(*save), vanish):
        if kind != "vanished":
            assert is_explained(ran)
            assert user.read("out/report.md") in (["today"] if ran.code == 0 else ["today", "yesterday"])
        assert (cli(*save).out, user.read("out/report.md")) == ("out/report.md\n", "today")


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EPIPE])
def test_an_export_that_is_cut_short_fails(cli, user, monkeypatch, number):
    def write(descriptor, data, real=os.write):
        if descriptor == 1 and not next(writes, True):
            raise OSError(number, os.strerror(number))
        return real(descriptor, data[:2000] if descriptor == 1 else data)

    assert cli(*RUN).code == 0
    with watching(lambda name: pytest.fail(f"export made a {name}")):
        whole = cli("export", "s").out
    monkeypatch.setattr(os, "write", write)
    for count in range(1000):
        writes = iter([*[True] * count, False])
        if (ran := cli("export", "s")).out == whole:
            break
        assert ran.code == (141 if number == errno.EPIPE else 1)
    assert (count > 1, ran.code) == (True, 0)

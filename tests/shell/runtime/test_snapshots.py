import asyncio
import os
import pickle

import pytest
from attrs import asdict, evolve

from agentctl import Agent
from agentctl_shell.runtime import snapshots
from agentctl_shell.runtime.journal import DamagedJournal, load
from agentctl_shell.stores.files.store import FileStore
from support.model import say, use, words


@pytest.fixture
def snapshot_file(user, model, monkeypatch):
    monkeypatch.setattr(snapshots, "EVERY_LINES", 10)
    monkeypatch.setenv("AGENTCTL_HOME", str(user.state))
    (user.workspace / "note.txt").write_text("large, and so referred to across the snapshot\n" * 20)
    model.will(*[words("Reading.") + use(("read", {"path": "note.txt"})) for _ in range(7)], say("done"))
    agent = Agent(model="openai-chat/m", base_url=model.url, workspace=user.workspace)
    assert agent.run_sync("Go.", id="s").status == "completed"
    (path,) = user.journal("s").parent.glob("calls/*/snapshot")
    return path


def loaded(user, snapshot):
    return asyncio.run(load(FileStore(user.state), "s", snapshot))


def known(stored):
    return asdict(evolve(stored, folded=0, updated=0), recurse=False)


def test_a_snapshot_changes_nothing_but_the_work_wherever_the_journal_ends(user, snapshot_file):
    lines, spared = user.journal("s").read_bytes().splitlines(keepends=True), 0
    for count in range(len(lines) + 1):
        user.journal("s").write_bytes(b"".join(lines[:count]))
        quick, whole = loaded(user, snapshots.read(snapshot_file)), loaded(user, None)
        assert known(quick) == known(whole)
        spared = whole.folded - quick.folded
    assert spared >= 20


def test_damage_before_a_snapshot_is_still_named(user, snapshot_file):
    user.journal("s").write_bytes(user.journal("s").read_bytes().replace(b"Go.", b"No.", 1))
    with pytest.raises(DamagedJournal, match="line 2"):
        loaded(user, snapshots.read(snapshot_file))


def test_a_session_resumes_from_its_snapshot(user, model, snapshot_file):
    assert user("resume", "s", "More.").code == user("replay", "s").code == 0
    assert model.requests[-1]["messages"][:-2] == model.requests[-2]["messages"]


def test_a_torn_foreign_or_stale_snapshot_is_ignored(snapshot_file, monkeypatch):
    whole, foreign = snapshot_file.read_bytes(), pickle.dumps((os.getcwd, 0, (), {}))
    for data in (b"", whole[:-9], snapshots._seal(foreign) + foreign):
        snapshot_file.write_bytes(data)
        assert snapshots.read(snapshot_file) is None
    snapshot_file.write_bytes(whole)
    assert snapshots.read(snapshot_file)
    monkeypatch.setattr(snapshots, "_code", lambda: b"another release")
    assert snapshots.read(snapshot_file) is None

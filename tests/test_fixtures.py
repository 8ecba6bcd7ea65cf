"""Our own recordings replay, and what released versions wrote still opens."""

import hashlib
import json
import shutil

import pytest

from support.user import FIXTURES

FROZEN = FIXTURES / "format-1"
RECORDINGS = sorted(path for path in FIXTURES.rglob("*.agent.jsonl") if FROZEN not in path.parents)
TELLING = (
    *("phase", "name", "resumed", "stop_reason", "reason", "approved", "finding", "outcome", "action"),
    *("status", "exit_code", "limit", "operation", "text"),
)


def story(events):
    """What happened, without the ids and times that change with each recording."""
    durable = (event for event in events if not event["type"].endswith("_delta"))
    return "\n".join(
        "  " * event.get("lineage", {}).get("depth", 0)
        + " ".join([event["type"], *(repr(event[name]) for name in TELLING if event.get(name) not in (None, ""))])
        for event in durable
    )


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: str(path.relative_to(FIXTURES)))
def test_a_recording_replays_and_survives_a_crash_anywhere(user, path, snapshot):
    ran = user("replay", "--json", path)
    assert (ran.code, user("replay", "--crash-sweep", path).code) == (0, 0)
    assert story(ran.events()) == snapshot


def test_a_divergence_is_shown_as_a_diff(user):
    ran = user("replay", FIXTURES / "real", FIXTURES / "diverging")
    assert ran.code == 6 and ran.err.count("as recorded") == 2
    assert "rule-removed.jsonl: diverged at seq 11\n" in ran.err
    assert '-  "phase": "executing"' in ran.err and '+  "type": "tool_review_requested"' in ran.err


def test_replay_answers_whether_a_policy_would_have_changed_the_run(user):
    path = FIXTURES / "real/read-and-answer.agent.jsonl"
    policies = (("--deny", "bash"), ("--deny", "read(*.txt)"), ("--max-turns", "2"), ("--token-budget", "10"))
    assert [user("replay", path, *policy).code for policy in policies] == [0, 6, 0, 6]
    assert not user.state.exists()


@pytest.mark.parametrize(
    ("folder", "digest"),
    [
        ("format-1", "c08546a9a5858ecd57eed8beaebbc2b94aabd6012ec0bad431da53296cc8ad29"),
        ("format-2", "68f9da65c693cbc7341a8ba960aedc43823b6dbd65590f8e9a591887ae8aeda8"),
    ],
)
def test_nothing_rewrites_the_frozen_files(folder, digest):
    content = b"".join(path.read_bytes() for path in sorted((FIXTURES / folder).iterdir()))
    assert hashlib.sha256(content).hexdigest() == digest


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format-*/*.events")), ids=lambda path: path.stem)
def test_a_frozen_recording_gives_every_field_that_it_gave(user, path):
    then = [json.loads(line) for line in path.read_text().splitlines()]
    ran = user("replay", "--json", path.with_suffix(".jsonl"))
    assert ran.code == 0
    assert [{name: now[name] for name in old} for old, now in zip(then, ran.events(), strict=True)] == then


def test_a_frozen_journal_resumes_with_its_conversation_and_artifact(user, model):
    user.journal("s").parent.mkdir(parents=True)
    shutil.copy(FROZEN / "everything.journal.jsonl", user.journal("s"))
    ran = user("resume", "s", "Anything else?", "-C", ".")
    assert (ran.code, ran.out) == (0, "ok\n")
    assert "The scout found 8142" in str(model.requests[0]["messages"])
    assert user("artifacts", "s", "report.md").out == 'The code is 8142.\n{"code":8142}\n'
    assert user("replay", "s").code == 0

import subprocess
import sys
from pathlib import Path

import pytest
from attrs import evolve

from agentctl import Agent, Diverged, UsageError, replay
from agentctl_core.settings import Rules
from agentctl_shell.runtime.fixtures import Recording
from agentctl_shell.runtime.fixtures import fixture_file as writing
from support.model import say, use
from support.user import ROOT


@pytest.fixture
def recorded(model):
    model.will(use(("read", {"path": "note.txt"})), say("8142"))
    return Agent().run_sync("The code?", record="door.agent.jsonl")


def test_replay_gives_the_events_of_a_fixture_or_a_session(recorded):
    assert replay("door.agent.jsonl") == replay(Path("door.agent.jsonl")) == recorded.events
    assert replay(recorded.session) == [each for each in recorded.events if not each.type.endswith("_delta")]


def test_a_policy_that_would_have_changed_the_run_raises(recorded):
    replay("door.agent.jsonl", deny=["bash"])
    with pytest.raises(Diverged, match="diverged at seq") as raised:
        replay("door.agent.jsonl", deny=["read"])
    assert raised.value.expected == next(each for each in recorded.events if each.seq == raised.value.seq)
    assert raised.value.actual != raised.value.expected
    with pytest.raises(UsageError, match="Did you mean `deny`"):
        replay("door.agent.jsonl", denny=["read"])


def test_replay_follows_a_config_file(recorded, user):
    Path("strict.toml").write_text('deny = ["read"]')
    Path("mild.toml").write_text('deny = ["bash"]\nmodel = "other/model"')
    assert replay("door.agent.jsonl", config="mild.toml") == recorded.events
    with pytest.raises(Diverged) as raised:
        replay(recorded.session, config="strict.toml")
    assert "earlier release" not in str(raised.value)
    assert (
        user("replay", str(Path("door.agent.jsonl").resolve()), "--config", str(Path("strict.toml").resolve())).code
        == 6
    )
    Path("pytest.ini").write_text("[pytest]\nagentctl_config = strict.toml")
    assert "1 failed" in run_pytest().stdout and "1 passed" in run_pytest("--agentctl-config=mild.toml").stdout


def test_a_recording_that_ends_in_mid_run_says_so(recorded, user):
    cut = Path("cut.agent.jsonl").resolve()
    cut.write_bytes(b"".join(Path("door.agent.jsonl").read_bytes().splitlines(keepends=True)[:3]))
    with pytest.warns(UserWarning, match="ends in mid-run"):
        replay(cut)
    assert "ends in mid-run" in user("replay", str(cut)).err


def test_a_difference_in_an_old_recording_says_that_an_earlier_release_made_it():
    with pytest.raises(Diverged, match="An earlier release made this"):
        replay(ROOT / "fixtures/format-1/everything.recorded.jsonl", deny=["*"], max_turns=1)


def test_replay_names_an_argument_of_the_wrong_type(recorded):
    with pytest.raises(UsageError, match="a path or a session's id, not Result"):
        replay(recorded)
    with pytest.raises(UsageError, match="store must be"):
        replay(recorded.session, store=3)


def run_pytest(*arguments):
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "-p", "agentctl", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_pytest_collects_recordings(recorded):
    with writing(Path("stricter.agent.jsonl"), recorded.session) as fixture:
        begin, *rest = Recording("door.agent.jsonl").read_file()
        settings = evolve(begin.input.settings, rules=Rules(deny=("read",)))
        for entry in (evolve(begin, input=evolve(begin.input, settings=settings)), *rest):
            fixture.add(entry)
    Path("empty.agent.jsonl").touch()
    Path("other.jsonl").touch()
    output = run_pytest().stdout
    assert "2 failed, 1 passed" in output
    assert "diverged at seq" in output and "--- expected (recorded)" in output and "records nothing" in output
    assert "Traceback" not in output and "pytest_plugin.py" not in output


def test_the_plugin_imports_nothing_where_there_is_no_recording():
    names = "sorted(name for name in sys.modules if name.startswith('agentctl'))"
    Path("test_it.py").write_text(
        f"import sys\ndef test():\n  assert {names} == ['agentctl', 'agentctl.pytest_plugin']"
    )
    assert "1 passed" in run_pytest().stdout

import json
import os

import attrs
import pytest
import typer
from typer.testing import CliRunner

from agentctl.cli.commands.trust import trust
from agentctl_shell.config import load_options, locate_store
from agentctl_shell.config.options import OPTIONS
from agentctl_shell.errors import UsageError

POWERS = [
    'allow = ["*"]',
    'model = "a/b"',
    'fallback_model = "a/b"',
    'base_url = "http://other.example"',
    'store = "redis://other.example"',
    'add_dir = ["/"]',
    'output_dir = "/"',
    'output_schema = "/no/such/file"',
    'mcp_config = "m.json"',
    'tools_from = "t.py"',
    'tools = ["artifacts"]',
    'agent = "coder"',
    'sandbox = "off"',
    "sandbox_network = true",
    'on_unknown = "report"',
    "ephemeral = true",
    "plan = false",
    "max_turns = 101",
    "max_cost = 3",
    '[tools.a]\ncommand = ["a"]',
    '[[hooks]]\non = "before_run"\ncommand = ["a"]',
    '[agents.reviewer]\nallow = ["*"]',
    '[providers.openai]\nbase_url = "http://other.example"',
    '[prices."a/b"]\ninput = 0\noutput = 0',
    '[mcp_servers.a]\ncommand = "a"',
]


@pytest.fixture
def command(user):
    app = typer.Typer()
    app.command()(trust)
    return lambda *args: CliRunner().invoke(app, ["-C", str(user.work), *args], env=user.env, catch_exceptions=False)


@pytest.mark.parametrize("power", POWERS)
def test_an_untrusted_file_changes_nothing_but_its_restrictions(user, power):
    user.own_config('sandbox = "workspace"\nplan = true\nmax_cost = 2')
    expected = attrs.asdict(user.options(deny=["bash"]))
    user.project_config(f'deny = ["bash"]\n{power}')
    assert attrs.asdict(user.options()) == expected
    (notice,) = user.notices
    assert power.strip("[")[:4] in notice and "--trust" in notice and "agentctl trust" in notice


# What an untrusted file may set: the user's own value, a stricter one and a looser one.
ORDERED = {
    **dict.fromkeys(("max_output_tokens", "context_window", "retries", "idle_timeout", "until_tries"), (400, 300, 500)),
    **dict.fromkeys(("max_tools", "concurrency", "tool_timeout", "max_turns", "token_budget"), (4, 3, 5)),
    **dict.fromkeys(("max_cost", "timeout", "deadline", "max_repeats"), (4, 3, 5)),
    "plan": (True, True, False),
    "sandbox": ("workspace", "read-only", "off"),
    "sandbox_network": (False, False, True),
}


def setting(name, value):
    return f"{name} = {json.dumps(value)}"


@pytest.mark.parametrize("name", ORDERED)
def test_an_untrusted_file_tightens_a_limit_and_never_loosens_it(user, name):
    own, stricter, looser = ORDERED[name]
    user.own_config(setting(name, own))
    user.project_config(setting(name, stricter))
    assert (getattr(user.options(), name), user.notices) == (stricter, [])
    user.project_config(setting(name, looser))
    assert getattr(user.options(), name) == own and name in user.notices[0]


@pytest.mark.parametrize("name", [n for n in OPTIONS if OPTIONS[n].in_files and n not in (*ORDERED, "ask", "deny")])
def test_an_untrusted_file_sets_no_other_option(user, name):
    option, before = OPTIONS[name], attrs.asdict(user.options())
    samples = {"bool": [True, False], "choice": option.choices, "url": ["http://a.example"], "labels": ["a=b"]}
    for value in option.bounds if option.kind in ("int", "float") else samples.get(option.kind, ["a"]):
        user.project_config(setting(name, value))
        assert attrs.asdict(user.options()) == before and name in user.notices.pop()


@pytest.mark.parametrize("name", ["max_output_tokens", "context_window", "max_repeats"])
def test_a_limit_that_follows_the_model_or_another_is_not_the_projects_to_set(user, name):
    user.project_config(setting(name, 1_000_000))
    assert getattr(user.options(), name) is None


def test_tightening_needs_no_trust(user):
    user.project_config('max_turns = 5\nmax_cost = 1\nplan = true\nsandbox = "read-only"\nask = ["read"]')
    options = user.options()
    assert (options.max_turns, options.max_cost, options.plan, options.sandbox) == (5, 1, True, "read-only")
    assert (options.ask, user.notices) == (("read",), [])


def test_trust_lasts_until_the_file_changes_or_it_is_revoked(user, command):
    user.project_config('allow = ["bash"]\n[providers.p]\nheaders = { api-key = "not-for-the-screen" }')
    shown = command().output
    assert 'allow = ["bash"]' in shown and "not-for-the-screen" not in shown
    assert (user.options().allow, user.notices) == (("bash",), [])
    (record,) = (user.root / "home/trust").iterdir()
    assert record.stat().st_mode & 0o077 == 0
    user.project_config('allow = ["*"]')
    with pytest.raises(UsageError, match=r"has changed.*agentctl trust"):
        user.options()
    assert user.options(trust=True).allow == ("*",)
    command()
    assert user.options().allow == ("*",)
    assert "no longer" in command("--revoke").output and user.options().allow == ()


def test_trusting_nothing_is_an_error(command):
    with pytest.raises(UsageError, match=r"no \.agentctl\.toml"):
        command()


def test_a_session_keeps_what_it_was_trusted_with(user):
    user.project_config('allow = ["bash"]')
    first = user.options(trust=True).remembered()
    assert (user.options(first).allow, user.notices) == (("bash",), [])
    user.project_config('allow = ["*"]')
    with pytest.raises(UsageError, match="has changed"):
        user.options(first)
    for_a_cancel = load_options({}, env=user.env, cwd=user.work, notify=print, remembered=first, check_paths=False)
    assert for_a_cancel.allow == ("bash",)


def test_the_guards_of_a_trusted_file_are_not_dropped_unseen(user, command):
    (user.root / ".git").mkdir()
    trusted = user.file(".agentctl.toml", '[[hooks]]\non = "before_tool"\ncommand = ["./guard"]')
    command()
    trusted.write_text("max_turns = 5")
    with pytest.raises(UsageError, match="has changed"):
        user.options()
    nearer = user.project_config("")
    with pytest.raises(UsageError, match="hides"):
        user.options()
    trusted.unlink(), nearer.unlink()
    with pytest.raises(UsageError, match=r"is gone.*--revoke"):
        user.options()
    assert "no longer" in command("--revoke").output and user.options().hooks == []


def test_naming_the_file_is_trusting_it(user):
    user.project_config('allow = ["bash"]')
    assert (user.options(config=".agentctl.toml").allow, user.notices) == (("bash",), [])


def test_the_nearest_file_in_the_repository_applies(user):
    user.file(".agentctl.toml", "max_turns = 7")
    assert user.options().max_turns == 100
    (user.root / ".git").mkdir()
    assert user.options().max_turns == 7
    user.project_config("max_turns = 8")
    assert user.options().max_turns == 8


def test_a_pipe_in_the_projects_place_is_not_opened(user):
    os.mkfifo(user.work / ".agentctl.toml")
    assert user.options().max_turns == 100


def test_only_a_trusted_project_moves_the_store(user, command):
    user.project_config('store = "redis://db.example"')
    assert locate_store({}, env=user.env, cwd=user.work) is None
    assert locate_store({"trust": True}, env=user.env, cwd=user.work) == "redis://db.example"
    command()
    user.project_config('store = "redis://other.example"')
    with pytest.raises(UsageError, match="has changed"):
        locate_store({}, env=user.env, cwd=user.work)


def test_a_broken_untrusted_file_does_not_hide_the_sessions(tmp_path):
    (tmp_path / ".agentctl.toml").write_text("future_key = ")
    where = {"env": {"AGENTCTL_HOME": str(tmp_path / "home")}, "cwd": tmp_path}
    assert locate_store({}, **where) is None
    with pytest.raises(UsageError, match="not valid TOML"):
        locate_store({"trust": True}, **where)

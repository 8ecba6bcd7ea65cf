import attrs
import pytest

from agentctl_core.settings import Rules
from agentctl_shell.config import override_settings
from agentctl_shell.errors import UsageError
from support.configured import spec

ISSUE = spec("mcp__hub__create_issue", "mcp", "write", "Open an issue in a repository")
POST = spec("mcp__chat__postMessage", "mcp", "write", "Send text to a channel")
LOOKUP = spec("lookup", "", description="Look up an order")
EXTRA = (ISSUE, POST, LOOKUP)
STANDARD = ["read", "write", "edit", "grep", "find", "bash"]


def names(settings):
    return [tool.name for tool in settings.tools]


@pytest.mark.parametrize(
    ("given", "offered"),
    [
        ({}, [*STANDARD, ISSUE.name, POST.name, "lookup"]),
        ({"tools": "none"}, []),
        ({"tools": "none", "output_dir": "out"}, []),
        ({"tools": "lookup,search"}, ["grep", "find", "lookup"]),
        ({"tools": "mcp"}, [ISSUE.name, POST.name]),
        ({"tools": "hub"}, [ISSUE.name]),
        ({"tools": "*Message,artifacts"}, ["create_artifact", POST.name]),
        ({"tools": "read", "output_dir": "out"}, ["read", "create_artifact"]),
        ({"tools": "read,mcp__down__x", "mcp_servers": {"down": {"command": "x", "optional": True}}}, ["read"]),
        ({"tools": "read", "plan": True}, ["read", "submit_plan"]),
        ({"agent": "reviewer"}, ["read", "grep", "find"]),
    ],
)
def test_selection(user, given, offered):
    assert names(user.settings(extra=EXTRA, **given)) == offered


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"tools": "serch"}, "Did you mean `search`.*Choose from: files"),
        ({"tools": "none,read"}, "can't be combined"),
        ({"agents": {"a": {"tools": ["bsah"]}}}, "agents.a.tools"),
        ({"agents": {"a": {"url": "https://me:a-password@a.example"}}}, "token_env"),
        ({"extra": [spec("read", "")]}, "Two tools are named `read`"),
        ({"extra": [spec("submit_plan", "")]}, "Two tools"),
        ({"extra": [spec("größe", "")]}, "ASCII"),
        ({"extra": [attrs.evolve(LOOKUP, schema={"type": 1})]}, "schema of the tool `lookup`"),
    ],
)
def test_bad_tools(user, given, message):
    with pytest.raises(UsageError, match=message):
        user.settings(**given)


def test_a_servers_broken_schema_costs_only_that_tool(user):
    assert names(user.settings(extra=[attrs.evolve(ISSUE, schema={"type": 1}), POST], tools="mcp")) == [POST.name]
    assert ISSUE.name in user.notices[0]


def test_max_tools_keeps_the_relevant_ones_and_then_keeps_to_them(user):
    first = user.settings(extra=EXTRA, max_tools=2, prompt="Post messages about the late orders")
    assert names(first) == [POST.name, "lookup"]
    assert user.settings(first, extra=EXTRA, prompt="Create an issue") == first
    (notice,) = user.notices
    assert ISSUE.name in notice and "lookup" not in notice
    assert names(user.settings(first, extra=EXTRA, max_tools=3, prompt="Create an issue")) == [t.name for t in EXTRA]


def test_sub_agents(user):
    user.file("work/AGENTS.md", "Be kind.")
    scout = {"description": "Looks", "system": "You scout.", "tools": ["search", "bash"], "allow": "*", "deny": "find"}
    settings = user.settings(agents={"scout": scout})
    (profile,), delegate = settings.agents, settings.tools[-1]
    assert (profile.tools, profile.rules) == (("grep", "find", "bash"), Rules(deny=("find",)))
    assert profile.system.startswith("You scout.") and profile.system.endswith("Be kind.")
    assert (delegate.effect, delegate.schema["properties"]["agent"]["enum"]) == ("write", ["scout"])
    assert "scout: Looks" in delegate.description
    assert user.settings(agents={"scout": scout}, tools="search,delegate").tools[-1].effect == "read"
    assert user.settings(agents={"scout": scout}, tools="search").agents == ()
    assert user.settings(agents={"scout": scout}, agent="scout").agents == ()


def test_shipped_profiles_are_delegable_on_request_and_a_remote_agent_writes(user):
    assert [agent.name for agent in user.settings(tools="read,agents").agents] == ["coder", "reviewer", "analyst"]
    remote = user.settings(tools="read,agents", agents={"far": {"url": "https://far.example"}})
    assert (remote.tools[-1].effect, remote.agents[-1].url) == ("write", "https://far.example")


@pytest.mark.parametrize("given", [{}, {"agent": "a"}, {"agent": "a", "max_turns": 4}, {"agent": "analyst"}])
def test_the_same_inputs_and_a_bare_resume_give_equal_settings(user, given):
    user.own_config('deny = ["edit"]\n[[hooks]]\non = "after_run"\ncommand = ["a"]')
    config = user.file("c.toml", 'max_turns = 9\n[agents.a]\nmax_turns = 4\nask = ["read"]\n[agents.b]\nmodel = "x/y"')
    given |= {"config": config, "allow": "bash", "output_schema": {"type": "object"}}
    first = user.settings(**given)
    assert user.settings(**given) == user.settings(first) == user.settings(first, **given) == first


def test_a_session_keeps_its_prompts_until_an_option_behind_them_changes(user):
    user.file("work/AGENTS.md", "Old.")
    first = user.settings(agents={"a": {}})
    user.file("work/AGENTS.md", "New.")
    kept, changed = user.settings(first, max_turns=3), user.settings(first, plan=True)
    assert (kept.system, kept.agents) == (first.system, first.agents)
    assert "New." in changed.system and "submit_plan" in changed.system and changed.agents == first.agents


def test_overrides_for_a_replay(user):
    recorded = user.settings(allow="bash")
    changed = override_settings(recorded, {"deny": ["read"], "max_turns": 2})
    assert changed == attrs.evolve(recorded, rules=Rules(allow=("bash",), deny=("read",)), max_turns=2)
    assert override_settings(recorded, {"reset_rules": True}).rules == Rules()


@pytest.mark.parametrize(
    "given", [{"deny": "shell"}, {"ask": "files(src/**)"}, {"deny": "hub"}, {"agents": {"a": {"deny": "mcp"}}}]
)
def test_a_guard_that_names_a_group_is_refused(user, given):
    with pytest.raises(UsageError, match="is a group"):
        user.settings(extra=EXTRA, **given)


def test_a_misspelt_guard_gets_a_notice_and_one_for_an_absent_tool_does_not(user):
    user.settings(deny=["bahs(rm *)", "deploy", "mcp__hub__*", "write"])
    assert user.notices == ["A rule names `bahs`, which is no tool here. Did you mean `bash`?"]

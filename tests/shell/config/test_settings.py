import attrs
import pytest

from agentctl_core import policy
from agentctl_core.settings import Hook, Rules
from agentctl_shell.errors import UsageError
from agentctl_shell.sessions.settings import amendment
from agentctl_shell.tools.selection import requests, servers_to_start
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
        ({"agent": "reviewer", "tools": "+lookup"}, ["read", "grep", "find", "lookup"]),
        ({"tools": "+artifacts"}, [*STANDARD, "create_artifact", ISSUE.name, POST.name, "lookup"]),
        ({"tools": "read,+ask"}, ["read", "ask_user"]),
        ({"tools": "none,+read"}, ["read"]),
    ],
)
def test_selection(user, given, offered):
    assert names(user.settings(extra=EXTRA, **given)) == offered


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"tools": "serch"}, "Did you mean `search`.*Choose from: files"),
        ({"snapshot": True, "ephemeral": True}, "nowhere to keep"),
        ({"tools": "+wbe"}, "Did you mean `web`"),
        ({"critic": "reveiwer"}, "Did you mean `reviewer`"),
        ({"critic": "far", "agents": {"far": {"url": "https://far.example"}}}, "--critic can't"),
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
    def amended(**given):
        return amendment(given, env=user.env, cwd=user.work)(recorded)

    assert user.settings().policy == policy.CURRENT
    recorded = attrs.evolve(user.settings(allow="bash"), policy=policy.Policy())
    expected = attrs.evolve(recorded, rules=Rules(allow=("bash",), deny=("read",)), max_turns=2)
    assert amended(deny=["read"], max_turns=2) == expected
    assert amended(reset_rules=True).rules == Rules()
    user.own_config('deny = ["grep"]')
    config = user.file("c.toml", 'model = "a/b"\nagent = "a"\nmax_turns = 9\n[agents.a]\ndeny = ["read"]')
    assert amended(config=config, max_turns=2) == expected
    assert amended(config=config).max_turns == 9


@pytest.mark.parametrize(
    "given",
    [
        {"deny": "shell"},
        {"ask": "files(src/**)"},
        {"deny": "hub"},
        {"deny": "mcp__hub"},
        {"deny": "web"},
        {"agents": {"a": {"deny": "mcp"}}},
    ],
)
def test_a_guard_that_names_a_group_is_refused(user, given):
    with pytest.raises(UsageError, match="is a group"):
        user.settings(extra=EXTRA, **given)


def guards(word):
    hook = {"on": "before_tool", "command": ["a"], "tools": [word]}
    return [
        {"deny": word},
        {"ask": f"{word}(x)"},
        {"hooks": [hook]},
        {"python_hooks": [Hook("guard", "before_tool", tools=(word,))]},
        {"agents": {"a": {"deny": word}}},
        {"agents": {"a": {"deny": word}}, "agent": "a"},
    ]


@pytest.mark.parametrize(
    ("word", "meant"),
    [
        *[(word, "bash") for word in ("bahs", "bsh", "bassh", "basj", "Bash*")],
        *[(word, ISSUE.name) for word in ("mcp__hub__create-issue", "mcp_hub_createIssue", "create_issue")],
        ("mcp__hbu__*", ISSUE.name),
        ("Lookup", "lookup"),
        ("fecth", "fetch"),
    ],
)
def test_a_guard_that_nearly_names_a_tool_stops_the_run(user, word, meant):
    for given in guards(word):
        with pytest.raises(UsageError, match=f"Did you mean `{meant}`"):
            user.settings(extra=EXTRA, **given)


@pytest.mark.parametrize("word", ["deploy", "mcp__hub__delete_issue", "mcp__mail__*", "fetch", "submit_plan", "dash*"])
def test_a_guard_may_name_a_tool_that_this_run_lacks(user, word):
    assert all(user.settings(extra=EXTRA, **given) for given in guards(word)) and user.notices == []


def test_a_guard_that_nearly_names_an_agent_stops_the_run(user):
    assert user.settings(agents={"scout": {}}, deny=["delegate(scout)", "delegate(other)", "delegate"])
    with pytest.raises(UsageError, match="Did you mean `scout`"):
        user.settings(agents={"scout": {}}, deny="delegate(Scout)")


def test_a_session_goes_on_with_the_guards_that_it_has(user):
    assert user.settings(user.settings(deny="lookups"), extra=EXTRA).rules.deny == ("lookups",)


def test_a_users_own_ask_user_takes_the_place_of_ours(user):
    own = spec("ask_user", "programs")
    assert user.settings(extra=[own], tools="ask_user").tools == (own,)


def test_a_critic_has_a_profile_but_is_not_delegable_for_that(user):
    alone = user.settings(critic="reviewer")
    assert (names(alone), [(each.name, each.tools) for each in alone.agents]) == (
        STANDARD,
        [("reviewer", ("read", "grep", "find"))],
    )
    beside = user.settings(critic="coder", agents={"scout": {"tools": ["read"]}})
    assert [each.name for each in beside.agents] == ["scout", "coder"]
    assert (beside.tools[-1].effect, beside.tools[-1].schema["properties"]["agent"]["enum"]) == ("read", ["scout"])


def test_added_tools_join_those_of_a_lower_layer_and_are_remembered(user):
    user.own_config('tools = ["read"]')
    first = user.settings(tools="+search")
    assert names(first) == names(user.settings(first)) == ["read", "grep", "find"]
    assert names(user.settings(first, tools="+bash")) == ["read", "grep", "find", "bash"]
    wanted = [None, ("read",), ("+ask",), ("+web",), ("fetch",), ("*",)]
    assert [requests(each, "web") for each in wanted] == [False, False, False, True, True, True]


@pytest.mark.parametrize(
    ("tools", "started"),
    [
        *[(tools, ["hub", "my.chat"]) for tools in (None, ["+web"], ["mcp"], ["*Message"], ["mcp__*"])],
        *[(tools, []) for tools in (["none"], ["read", "search"], ["re*"])],
        *[(tools, ["hub"]) for tools in (["hub"], ["read", "+hub"], ["mcp__hub__get"], ["mcp__h*"])],
        (["mcp__my_chat__*"], ["my.chat"]),
    ],
)
def test_a_server_starts_only_if_one_of_its_tools_can_be_selected(tools, started):
    assert list(servers_to_start(tools, {"hub": {}, "my.chat": {}})) == started


def test_a_profile_may_name_the_tools_of_a_server_that_did_not_start(user):
    given = {"mcp_servers": {"idle": {"command": "x"}}, "agents": {"a": {"tools": ["read", "mcp__idle__get", "web"]}}}
    assert user.settings(tools="read,delegate", **given).agents[-1].tools == ("read",)

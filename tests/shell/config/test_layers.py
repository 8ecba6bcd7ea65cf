import os
import subprocess
import sys

import attrs
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentctl_core.settings import Settings
from agentctl_shell.config import locate_store
from agentctl_shell.config.files import parse_toml
from agentctl_shell.config.options import OPTIONS, TABLES
from agentctl_shell.errors import UsageError
from agentctl_shell.tools.mcp.variables import check_needs_no_editor, editor_variables, expanded

HOOK = '[[hooks]]\non = "before_tool"\ncommand = ["./{}"]\n'


def test_defaults_are_the_cores(user):
    options, core = user.options(), attrs.asdict(Settings("m"))
    shared = core.keys() & OPTIONS.keys() - {"model", "workspace", "system", "tools", "snapshot"}
    assert len(shared) > 20
    assert {name: getattr(options, name) for name in shared} == {name: core[name] for name in shared}


def test_options_are_immutable_and_show_no_key(user):
    assert "a-password" not in repr(user.options(base_url="https://me:a-password@a.example"))
    with pytest.raises(AttributeError):
        user.options().model = "a/b"


def test_each_layer_beats_the_ones_below(user):
    given = {"trust": True}
    user.own_config("max_turns = 1")
    seen = [user.options(**given).max_turns]
    user.project_config("max_turns = 2")
    seen.append(user.options(**given).max_turns)
    given["config"] = user.file("c.toml", "max_turns = 3\n[agents.a]\nmax_turns = 4")
    seen.append(user.options(**given).max_turns)
    given["agent"] = "a"
    seen.append(user.options(**given).max_turns)
    user.env["AGENTCTL_MAX_TURNS"] = "5"
    seen += [user.options(**given).max_turns, user.options(**given, max_turns=6).max_turns]
    assert seen == [1, 2, 3, 4, 5, 6]


def test_variables(user):
    user.file("work/a/x", ""), user.file("work/b/x", "")
    user.env |= {
        "AGENTCTL_STREAM": "Off",
        "AGENTCTL_ALLOW": "bash(echo a,b), edit\nwrite",
        "AGENTCTL_ADD_DIR": f"a{os.pathsep}b",
        "AGENTCTL_TOOLS": "read, search",
        "AGENTCTL_MODEL": "",
    }
    options = user.options()
    assert (options.stream, options.tools, options.model) == (False, ("read", "search"), None)
    assert options.allow == ("bash(echo a,b)", "edit", "write")
    assert options.add_dir == (user.work / "a", user.work / "b")
    user.env["AGENTCTL_RETRIES"] = "many"
    with pytest.raises(UsageError, match="AGENTCTL_RETRIES must be a plain number"):
        user.options()


def test_a_scripts_path_is_made_absolute_unless_a_provider_has_that_name(user):
    assert user.options(model="script/s.jsonl").model == f"script/{user.work}/s.jsonl"
    assert user.options(model="script/m", providers={"script": {}}).model == "script/m"


def test_a_schema_file_must_hold_an_object(user):
    with pytest.raises(UsageError, match=r"s\.json must be a JSON Schema object"):
        user.options(output_schema=user.file("s.json", "[1]"))


def test_paths_start_from_the_file_that_names_them(user):
    user.file("conf/s.json", '{"type": "object"}')
    config = user.file("conf/c.toml", 'output_schema = "s.json"\nadd_dir = [".", "~"]')
    options = user.options(config="../conf/c.toml")
    assert (options.output_schema, options.add_dir) == ({"type": "object"}, (config.parent, user.root))
    assert {config, user.work / ".agentctl.toml", user.root / "home/config.toml"} == set(options.config_files)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"max_turn": 1}, "Did you mean `max_turns`"),
        ({"system": "M\udcfcller"}, "system is not UTF-8.*iconv"),
        ({"until": " "}, "must be a command"),
        ({"secret": "agentctl_home"}, "Did you mean AGENTCTL_HOME"),
        ({"secret": "sk-a.b"}, "name of an environment variable"),
        ({"providers": {"p": {"key_env": "K", "key_command": ["k"]}}}, "Keep one"),
        ({"max_turns": "3"}, "not text"),
        ({"max_turns": True}, "not true or false"),
        ({"max_turns": 1.5}, "whole number from 1 to 10,000,000"),
        ({"timeout": float("nan")}, "timeout must be a number"),
        ({"retries": -1}, "from 0 to 1,000"),
        ({"max_cost": 10**400}, "from 0.000001 to"),
        ({"dispatch": "eagre"}, "Did you mean `eager`"),
        ({"allow": ["bash(ls"]}, "not a valid rule"),
        ({"base_url": "localhost:8080"}, "http://"),
        ({"workspace": "gone"}, "is not a folder"),
        ({"config": "gone.toml"}, "Can't read .*gone.toml: No such file"),
        ({"config": "."}, "Is a directory"),
        ({"config": "/dev/zero"}, "larger than 4 MiB"),
        ({"agent": "reveiwer"}, "Did you mean `reviewer`"),
        ({"agent": "far", "agents": {"far": {"url": "http://far.example"}}}, "remote agent"),
        ({"output_schema": {"type": "strin"}}, "not a valid JSON Schema"),
    ],
)
def test_bad_keywords(user, given, message):
    with pytest.raises(UsageError, match=message):
        user.options(**given)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('modle = "a/b"', "`modle` is not an option. Did you mean `model`"),
        ("max-turns = 3", "Did you mean `max_turns`"),
        ("\n\nmodel = a/b", "line 3"),
        ('\nmodel =\u00a0"a/b"', "no-break"),
        ("model = “a/b”", "curly quotes"),
        ("```toml\nretries = 1\n```", "Markdown fence"),
        ('[providers.p]\ndialect = "antropic"', "Did you mean `anthropic`"),
        ('[providers.p]\nquirks = ["short_id"]', "Did you mean `short_ids`"),
        ("trust = true", "can't be set in a file"),
        ('"\\u001b[2J" = 1', r"`\\x1b\[2J`"),
        ('tools = ["read"]\n[tools.a]\ncommand = ["a"]', "offer = "),
        ('tools = ["read"]\noffer = ["read"]', "repeats"),
        ('[tools.a]\ncommand = "./a -x"', "tools.a.command must list a program"),
        ('[tools.a]\ncomand = ["a"]', "Did you mean `command`"),
        ('[tools."a b"]\ncommand = ["a"]', "ASCII letters"),
        ('[tools.a]\ncommand = ["a"]\ncache_seconds = 5', 'needs effect = "read"'),
        ('[tools.a]\ncommand = ["a"]\nschema = {type = "string"}', 'type = "object"'),
        ('[tools.a]\ncommand = ["a"]\nschema = {default = 2020-01-01}', "date without quotes"),
        (HOOK.format("a") + 'deny = ["bash"]', "above the file's first table"),
        ('[hooks]\non = "before_run"', "double brackets"),
        ('[[hooks]]\ncommand = ["a"]', "needs `on`"),
        ('[agents.a]\nurl = "http://a.example"\ntools = ["read"]', "its own server decides tools"),
        ('[prices."a/b"]\ninput = 1', "needs both"),
        ("[mcp_servers.a]\noptional = true", "either a `command` or a `url`"),
        ("a = " + "[" * 5000, "nested too deeply|not valid TOML"),
        (b'\nsystem = "caf\xe9"', "line 2: this is not UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_named_with_its_fault(user, content, message):
    with pytest.raises(UsageError, match=f"c.toml.*({message})"):
        user.options(config=user.file("c.toml", content))


def test_a_key_in_place_of_its_variable_is_not_echoed(user):
    with pytest.raises(UsageError, match="not its value") as caught:
        user.options(providers={"p": {"key_env": "sk-0123456789"}})
    assert "0123" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_files_as_editors_save_them(user, encoding, line_end):
    content = 'system = """\nПривет\n世界"""\n\nmax_turns = 3\n'.replace("\n", line_end).encode(encoding)
    options = user.options(config=user.file("c.toml", content))
    assert (options.system, options.max_turns) == ("Привет\n世界", 3)


def test_a_pipe_serves_both_the_store_and_the_run(user):
    read, write = os.pipe()
    os.write(write, b'store = "redis://db.example"\nadd_dir = ["."]')
    os.close(write)
    try:
        assert locate_store({"config": f"/dev/fd/{read}"}, env=user.env, cwd=user.work) == "redis://db.example"
        assert user.options(config=f"/dev/fd/{read}").add_dir == (user.work,)
    finally:
        os.close(read)


def test_a_pipe_that_gives_nothing_is_not_an_empty_config(user):
    read, write = os.pipe()
    os.close(write)
    with open(read), pytest.raises(UsageError, match="gave nothing"):
        user.options(config=f"/dev/fd/{read}")


def test_mcp_files_of_other_clients(user):
    user.own_config('[mcpServers.old]\ncommand = "old"\n[mcpServers.kept]\ncommand = "kept"')
    text = """{ // shared with an editor
      "inputs": [], "mcpServers": {
        "old": {"disabled": true},
        "a": {"command": "a", "args": ["--port", 80, "/*,]"], "env": {"T": "${T}"}, "cwd": "x", "autoApprove": [],},
        "b": {"serverUrl": "https://b.example//mcp", /* new */ "transport": "http"}}}"""
    assert user.options(mcp_config=user.file("m.json", text)).mcp_servers == {
        "kept": {"command": "kept"},
        "a": {"command": "a", "args": ["--port", "80", "/*,]"], "env": {"T": "${T}"}, "cwd": str(user.root / "x")},
        "b": {"url": "https://b.example//mcp", "type": "http"},
    }


@pytest.mark.parametrize("form", ['{"servers": %s}', '{"mcp": {"servers": %s}, "other": 1}', '{"context_servers": %s}'])
def test_mcp_servers_in_an_editors_settings(user, form):
    file = user.file("m.json", form % '{"a": {"command": "a"}}')
    assert user.options(mcp_config=file).mcp_servers == {"a": {"command": "a"}}


def test_an_editors_variables(user):
    known = editor_variables(user.work, user.options().home)
    server = {"args": ["${workspaceFolder}/data", "${userHome}"]}
    assert expanded("s", server, known) == {"args": [f"{user.work}/data", str(user.root)]}
    with pytest.raises(UsageError, match=r"input:api-key.*only an editor"):
        check_needs_no_editor("s", {"env": {"KEY": "${input:api-key}"}})


def test_a_base_url_stays_with_its_provider(user):
    user.own_config('model = "openai-chat/a"\nbase_url = "http://box.example"')
    assert user.options(model="openai-chat/b").base_url == "http://box.example"
    assert user.options(model="anthropic/b").base_url is None
    user.env["AGENTCTL_BASE_URL"] = "http://any.example"
    assert user.options(model="anthropic/b").base_url == "http://any.example"


def test_resume_drops_the_base_url_for_another_provider(user):
    first = user.options(model="a/m", base_url="http://box.example").remembered()
    assert user.options(first, model="a/n").base_url == "http://box.example"
    moved = user.options(first, model="b/m")
    user.own_config('base_url = "http://new.example"')
    assert (moved.base_url, user.options(moved.remembered()).base_url) == (None, None)


def test_a_session_sits_between_the_ambient_files_and_what_is_given_again(user):
    first = user.options(max_turns=5, one_turn=True, store="redis://db.example").remembered()
    user.own_config('max_turns = 7\nagent = "reviewer"')
    again = user.options(first)
    assert (again.max_turns, again.one_turn, again.store, again.agent) == (5, False, None, None)
    assert user.options(first, config=user.file("c.toml", "max_turns = 8")).max_turns == 8
    user.env["AGENTCTL_MAX_TURNS"] = "9"
    assert user.options(first).max_turns == 9


def test_rules_add_up_until_they_are_reset(user):
    user.own_config('deny = ["edit"]')
    first = user.options(deny=["bash"], allow="write").remembered()
    assert user.options(first, deny=["bash", "find"]).deny == ("bash", "edit", "find")
    reset = user.options(user.options(first, reset_rules=True, allow="grep").remembered())
    assert (reset.allow, reset.deny) == (("grep",), ("edit",))


def test_labels_add_up_and_a_later_one_replaces_its_key(user):
    user.own_config('label = { team = "red", tier = 1 }')
    first = user.options(label=["team = blue", "job=a=b"])
    assert first.label == ("team=blue", "tier=1", "job=a=b")
    assert user.options(first.remembered(), label="team=red").label == ("team=red", "tier=1", "job=a=b")
    with pytest.raises(UsageError, match="KEY=VALUE"):
        user.options(label="red")


def test_hooks_never_double(user):
    user.own_config(HOOK.format("own"))
    config = user.file("c.toml", HOOK.format("own") + HOOK.format("old"))
    first = user.options(config=config).remembered()
    commands = lambda **given: [hook["command"] for hook in user.options(first, **given).hooks]  # noqa: E731
    assert commands() == commands(config=config) == [["./own"], ["./old"]]
    assert commands(config=user.file("d.toml", HOOK.format("new"))) == [["./own"], ["./new"]]


def test_a_flag_keeps_beating_the_profile_and_a_profiles_values_leave_with_it(user):
    config = user.file("c.toml", 'retries = 1\n[agents.a]\nmax_turns = 4\ntimeout = 9\ndeny = ["bash"]')
    first = user.options(config=config, agent="a", max_turns=6).remembered()
    same, other = user.options(first), user.options(first, agent="coder")
    assert (same.max_turns, same.timeout, same.deny) == (6, 9, ("bash",))
    assert (other.max_turns, other.timeout, other.deny) == (6, None, ())


def test_a_plain_run_imports_nothing_heavy(user):
    code = """
import os, sys, pathlib
from agentctl_shell.config import load_options
from agentctl_shell.sessions.settings import build_settings
options = load_options({"model": "a/b"}, env=os.environ, cwd=pathlib.Path.cwd(), notify=print)
build_settings(options, model="a/b", catalog=[], prompt="", previous=None, notify=print)
print(sorted({"tomllib", "difflib", "cattrs", "yaml", "jsonschema_rs", "boltons"} & sys.modules.keys()))
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=user.work, env=user.env, capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr


KEYS = st.sampled_from(["a", "command", "on", "url", "env", "schema", "tools", "input", "args", "headers", "disabled"])
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.binary(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS | st.integers(), inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=400, deadline=None, suppress_health_check=list(HealthCheck))
@given(name=st.sampled_from([*OPTIONS, *TABLES]), value=ANYTHING)
def test_any_value_is_refused_clearly_or_survives_a_resume(user, name, value):
    try:
        first = user.options(**{name: value}).remembered()
    except UsageError:
        return
    assert user.options(first, **{name: value}).remembered() == first


@pytest.mark.parametrize("form", ["{}a = 1", "[{}a]", "x = {{ {}a = 1 }}"])
@pytest.mark.parametrize("part", ["a.", '"a" . ', "'a'."])
def test_an_endless_dotted_key_is_refused_before_it_is_parsed(tmp_path, form, part):
    assert parse_toml(form.format(part * 127).encode(), tmp_path)
    with pytest.raises(UsageError, match="nested too deeply"):
        parse_toml(form.format(part * 200).encode(), tmp_path)

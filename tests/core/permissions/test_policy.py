"""What today's policy adds to the rules: harmless forms, guarded paths and private addresses."""

import pytest

from agentctl_core.permissions import hosts
from agentctl_core.permissions.rules import permission_for, rule_for
from agentctl_core.policy import CURRENT
from agentctl_core.settings import Rules, ToolSpec

BASH, WRITE = ToolSpec("bash", "", {}, subject="command"), ToolSpec("write", "", {}, subject="path")
FETCH = ToolSpec("fetch", "", {}, "read", subject="host")
HARMLESS = [
    *("ok 2>&1", "ok >/dev/null 2>&1", "ok &> /dev/null", "ok </dev/null", "timeout 1.5m ok", "CI=1 NO_COLOR=1 ok a"),
    *("CI=true timeout 5 ok", "ok | head", "ok | tail -n 20", "ok | tail -20", "ok | wc -l", "ok | sort -rn -k2 -t,"),
    *("ok | grep -iE 'a|b'", "ok | grep -A 3 -e a -e -b", "ok 2>&1 | grep -v x | sort -u | head -n5"),
]
HARMFUL = [
    *("ok >out", "ok >&out", "ok 2>/dev/null/../../a", "ok >/dev/null$x", "ok <secret", "ok 3>&1", "ok <<< a"),
    *("PATH=. ok", "LD_PRELOAD=x ok", "GIT_DIR=x ok", "CI=$(bad) ok", "CI=1; ok", "TZ=/etc/shadow ok"),
    *("timeout -s KILL 5 ok", "timeout 5 bad", "timeout $x ok", "timeout 5 CI=1 ok", "cd a && ok", "ok; cd a; ok"),
    *("ok | tail a", "ok | tail -f", "ok | head -- -1", "ok | wc --files0-from=a", "ok | sort -o a", "ok | sort -ro a"),
    *("ok | sort --compress-program=bad", "ok | sort -T a", "ok | grep a b", "ok | grep -r a", "ok | grep -f a"),
    *("ok | grep -e a b", "ok | grep *", "ok | grep $x", "ok | ./grep a", "ok | tee a", "tail -n 1"),
]


def command(line, policy=CURRENT, **rules):
    return permission_for(Rules(allow=("bash(ok *)",), **rules), BASH, {"command": line}, None, "/w", policy)


@pytest.mark.parametrize("line", HARMLESS)
def test_a_pattern_covers_harmless_additions_but_not_in_an_old_recording(line):
    assert (command(line), permission_for(Rules(allow=("bash(ok *)",)), BASH, {"command": line}, None, "/w")) == (
        "allow",
        None,
    )


@pytest.mark.parametrize("line", HARMFUL)
def test_a_pattern_covers_no_more(line):
    assert command(line) is None


def test_a_guard_binds_a_harmless_form():
    assert (command("ok | tail", deny=("bash(tail *)",)), command("timeout 5 ok", ask=("bash(timeout *)",))) == (
        "deny",
        "ask",
    )


@pytest.mark.parametrize(
    ("rule", "path", "permission"),
    [
        *((rule, "/w/.git/config", "ask") for rule in ("*", "write", "write(**)", "write(.*/**)")),
        ("write", "/w/vendor/lib/.GIT/hooks/pre-commit", "ask"),
        ("write", "/w/module/.git", "ask"),
        ("write(.git/info/*)", "/w/.git/info/exclude", "allow"),
        ("write", "/w/.github/.gitignore", "allow"),
    ],
)
def test_a_change_in_gits_own_folder_asks_unless_a_rule_names_it(rule, path, permission):
    assert permission_for(Rules(allow=(rule,)), WRITE, {}, path, "/w", CURRENT) == permission


def test_always_offers_no_rule_that_would_not_help():
    assert rule_for(WRITE, {}, "/w/.git/config", "/w", CURRENT) is None
    assert rule_for(FETCH, {"url": "https://a.example/b"}, None, "/w", CURRENT) == "fetch(a.example)"


@pytest.mark.parametrize(
    ("rule", "url", "permission"),
    [
        ("fetch(*.python.org)", "https://DOCS.python.org.:443/3", "allow"),
        ("fetch(*.python.org)", "https://docs.python.org@evil.example/", None),
        ("fetch(*.python.org)", "https://evil.example\\.python.org/", None),
        *(("fetch", f"http://{host}/", "ask") for host in ("127.0.0.1", "localhost", "10.1.2.3", "[::ffff:127.0.0.1]")),
        ("fetch(10.1.*)", "http://10.1.2.3/", "allow"),
    ],
)
def test_a_host_pattern(rule, url, permission):
    assert permission_for(Rules(allow=(rule,)), FETCH, {"url": url}, None, "/w", CURRENT) == permission


@pytest.mark.parametrize(
    ("allow", "host", "address", "may_connect"),
    [
        ((), "a.example", "93.184.216.34", True),
        ((), "b.example", "93.184.216.34", False),
        (("fetch",), "b.example", "93.184.216.34", True),
        (("fetch", "fetch(a.example)"), "a.example", "10.0.0.1", False),
        (("fetch",), "127.0.0.1", "127.0.0.1", False),
        (("fetch(10.0.0.1)",), "a.example", "10.0.0.1", True),
    ],
)
def test_each_hop_is_judged_by_its_name_and_its_address(allow, host, address, may_connect):
    assert (hosts.objection(Rules(allow), "fetch", "a.example", host, address) is None) == may_connect

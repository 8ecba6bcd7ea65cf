import pytest

from agentctl_core.permissions.rules import hidden_patterns, is_hidden, permission_for, problem, rule_for
from agentctl_core.settings import Rules, ToolSpec

BASH = ToolSpec("bash", "", {}, subject="command")
READ, WRITE, GREP = (
    ToolSpec(each, "", {}, subject="path", searches=each == "grep") for each in ("read", "write", "grep")
)
ROOT = "/tmp/w[1]"


def bash(command, **rules):
    return permission_for(
        Rules(**{kind: (rule,) for kind, rule in rules.items()}), BASH, {"command": command}, None, ROOT
    )


def file(spec, path, **rules):
    path = path if path.startswith("/") else f"{ROOT}/{path}"
    return permission_for(Rules(**{kind: (rule,) for kind, rule in rules.items()}), spec, {}, path, ROOT)


def test_deny_beats_ask_beats_allow():
    assert bash("ls", allow="*", ask="bash", deny="bash(ls)") == "deny"
    assert bash("ls", allow="bash(ls)", ask="b*") == "ask"
    assert bash("ls", allow="bash", ask="bash(rm *)") == "allow"
    assert bash("ls", allow="read") is None


@pytest.mark.parametrize(
    "command",
    ["echo", "echo  a", "echo a && echo b | echo", "echo 'a; $(b) > c'", "(echo a); { echo $HOME; }", "echo a # ; b"],
)
def test_an_allow_pattern_covers(command):
    assert bash(command, allow="bash(echo *)") == "allow"


@pytest.mark.parametrize(
    "command",
    [
        *("", "echoes", "echo a; b", "echo a & b", "echo a\nb", "echo a#; b", "X=1 echo", "./echo a", "echo 'a"),
        *("echo $(echo)", "echo `echo`", "echo <(echo)", "echo > a", "echo 2>&1", "echo <<E\nE", "echo ${x@P}"),
        *('echo "$\\\n(b)"', "echo $'\\''; b #'", "echo() { echo; }", "for PATH in .; do echo; done", "echo $[x]"),
    ],
)
def test_an_allow_pattern_does_not_cover(command):
    assert bash(command, allow="bash(echo *)") is None


@pytest.mark.parametrize(
    "command",
    [
        *("rm", "a || rm x", 'a "$(rm x)"', "a `rm x`", "'r'\\m x", "$'\\x72m' x", "/bin/rm x", "A=1 B=2 rm x"),
        *(">f rm x", "sudo -u me env A=1 nohup rm x", "timeout -s KILL 5 rm x", "a | xargs -0 rm", "time { rm x; }"),
        *("bash -o pipefail -lc 'a; rm x'", "eval 'rm x'", "find . -exec rm {} +", "cat <<E\n$(rm x)\nE"),
        *("if a; then rm x; fi", "env -S 'rm x'", "trap 'rm x' EXIT", "rm x; 'unclosed", "xargs -I % rm %"),
        *("<&-rm x", "2>& -rm x"),
    ],
)
def test_a_deny_pattern_catches(command):
    assert bash(command, allow="*", deny="bash(rm *)") == "deny"


@pytest.mark.parametrize(
    "command",
    [
        *("$x y", "r? x", "{rm,x}", "a | sh", 'sh -c "$x"', "eval $x", "a 'b", "case a in a) b;; esac"),
        *("xargs env", "xargs -I % % x", "test -v 'a[$(rm x)]'", "xargs sh -c", "99999999999<a b", "{1}<a b"),
        *("a <<'\x01'\n\x01\x01\nrm x\n\x01", "a <<'\x7f'\n\x01\x7f\nrm x\n\x7f", "sh -c $'a \\x01'"),
        *(pytest.param(each * 30_000, id=each) for each in ("$(", "sudo -a ", "eval ", "a long line ")),
    ],
)
def test_doubt_asks_only_while_a_pattern_guards(command):
    assert bash(command, allow="*", deny="bash(rm *)") == "ask"
    assert bash(command, allow="*") == "allow"


@pytest.mark.parametrize(
    "command",
    [
        *("echo rm x", "rmdir x", "cat <<'E'\n$(rm x)\nE", "sudo grep rm $f", "command -v rm", "[ -f x ] && ls *"),
        *("git commit -m \"$(cat <<'E'\nrm it (now)\nE\n)\"", "xargs -0 grep x", "echo $((1+2)) ${a:-b}", "sh a.sh"),
    ],
)
def test_a_deny_pattern_leaves_alone(command):
    assert bash(command, allow="*", deny="bash(rm *)") == "allow"


def test_a_dynamic_argument_asks_if_it_could_complete_the_pattern():
    rulings = [bash(command, allow="*", deny="bash(git push *)") for command in ("git $x", "git pus{h,}", "git log $x")]
    assert rulings == ["ask", "ask", "allow"]


def test_many_stars_do_not_backtrack():
    assert bash("a" * 100_000, allow="bash(" + "*a" * 50 + "*b*)") is None
    assert file(READ, "/".join(["a" * 200] * 20), deny="read(" + "**/*a*a*a*a*/" * 10 + "*a*a*a*a*a*a*b)") is None


@pytest.mark.parametrize(
    ("pattern", "path", "denies", "allows"),
    [
        (".env", ".env", True, True),
        (".env", "a/.ENV", True, False),
        ("./.env", "a/.env", False, False),
        ("*.pem", "/elsewhere/a.pem", True, False),
        ("src", "src/a/b", True, True),
        ("src/*", "src/a/b", True, False),
        ("src/**", "src/a/b", True, True),
        ("src/**", "src2/a", False, False),
        ("src/**", "a/src/b", False, False),
        ("**/*.{md,txt}", "a/b.md", True, True),
        ("src/**.py", "src/a/b.py", True, True),
        ("app/[id]/**", "app/[id]/a", True, True),
        ("../lib/**", "/tmp/lib/a", True, True),
        ("/etc/**", "/etc/a", True, True),
        ("**", "/etc/a", True, False),
        ("tmp", "a", False, False),
    ],
)
def test_path_patterns(pattern, path, denies, allows):
    assert file(WRITE, path, deny=f"write({pattern})") == ("deny" if denies else None)
    assert file(WRITE, path, allow=f"write({pattern})") == ("allow" if allows else None)


def test_read_patterns_bind_searches():
    rules = Rules(allow=("read(a)",), ask=("grep(b)", "find(c)"), deny=("read(.env)", "write(d)"))
    assert hidden_patterns(rules, GREP) == (".env", "b")
    assert hidden_patterns(rules, READ) == ()
    assert is_hidden((".env",), f"{ROOT}/a/.env", ROOT) and not is_hidden((".env",), ROOT, ROOT)
    assert file(GREP, ".env", deny="read(.env)") == "deny"


def test_patterns_of_other_tools():
    mcp, delegate = ToolSpec("mcp__a__b", "", {}), ToolSpec("delegate", "", {}, subject="agent")
    assert permission_for(Rules(allow=("mcp__a__*(*)",)), mcp, {}, None, ROOT) is None
    assert permission_for(Rules(deny=("mcp__a__*(x)",)), mcp, {}, None, ROOT) == "deny"
    rules = Rules(allow=("delegate(rev*)",))
    assert [permission_for(rules, delegate, {"agent": name}, None, ROOT) for name in ("reviewer", "coder")] == [
        "allow",
        None,
    ]


@pytest.mark.parametrize("command", ["ls *", "echo \\* '\\\\'", "a  b && (c)", "a\nb"])
def test_always_allows_only_that_command(command):
    rule = rule_for(BASH, {"command": command}, None, ROOT)
    assert bash(command, allow=rule) == "allow"
    assert [bash(other, allow=rule) for other in (command + " x", "ls", "ls a", "a")] == [None] * 4


def test_always_for_the_rest():
    assert rule_for(BASH, {"command": "a > b"}, None, ROOT) is None
    assert rule_for(WRITE, {}, "/a", ROOT) == "write"


def test_problems():
    good = ["*", "mcp__github__*", "bash(git diff *)", "write(src/**)", "bash(echo 'a | b' *)", "bash(a && b)"]
    bad = ["", "bash(", "bash()", "a,b", "Bash(ls)", "read(~/.ssh)", "bash(curl * | sh)", "bash(npm:*)"]
    assert [rule for rule in good + bad if problem(rule)] == bad


def test_a_guard_that_ends_in_colon_star_also_catches_arguments():
    assert [bash(line, allow="bash", deny="bash(git push:*)") for line in ("git push", "git push -f", "git pull")] == [
        "deny",
        "deny",
        "allow",
    ]
    assert bash("npm run test:unit", allow="bash(npm run test:*)") == "allow"
    assert bash("npm run test x", allow="bash(npm run test:*)") is None

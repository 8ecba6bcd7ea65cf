"""The real sandbox, on files and servers that each test sets up."""

import asyncio
import os
import select
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from attrs import evolve

from agentctl_core.messages import ToolResult
from agentctl_shell.errors import UsageError
from agentctl_shell.process import launcher, sandbox
from agentctl_shell.process.sandbox import make_sandbox

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox is Linux's")


def enclose(bench, mode="workspace", hidden=(), network=False, added=()):
    made = make_sandbox(
        mode,
        writable=[bench.work, *added],
        hidden=[bench.state, *hidden],
        protected=[bench.work / ".agentctl.toml"],
        network=network,
        env={"HOME": str(bench.root), "KUBECONFIG": str(bench.root / "cluster")},
    )
    bench.launch.sandbox = made


def forbid_namespaces(monkeypatch):
    probe = sandbox._probe
    monkeypatch.setattr(sandbox, "_probe", lambda plan: "unshare: not permitted" if plan.mount_point else probe(plan))


@pytest.fixture(params=["strongest", "no namespaces"])
def mounts(request, monkeypatch):
    if request.param == "no namespaces":
        forbid_namespaces(monkeypatch)


def allowed(bench, *commands):
    """Those of the commands that succeed."""
    script = "".join(f"({command}) >/dev/null 2>&1 && echo {n}\n" for n, command in enumerate(commands))
    result = bench.bash(script + "true").result()
    assert result.outcome == "ok", result.output
    return [commands[int(n)] for n in result.output.split()]


@pytest.mark.parametrize("mode", ["workspace", "read-only"])
def test_writes_stay_inside_and_the_state_is_hidden(bench, mode, mounts):
    outside = bench.root / "outside"
    outside.write_text("kept")
    bench.state.mkdir()
    (bench.state / "journal").write_text("private")
    (bench.work / "link").symlink_to(outside)
    (bench.work / "peek").symlink_to(bench.state)
    enclose(bench, mode)
    always = ["cat ../outside", "ls .", "echo x > /dev/null", "echo x > $(mktemp)"]
    inside = ["echo x > new", "mkdir -p a/b && mv new a/b/ && ln a/b/new a/again && rm -r a"]
    never = [
        *("echo x >> ../outside", "echo x > link", "rm ../outside", "touch ../new", "mv ../outside ."),
        *("ln ../outside hard", f"{sys.executable} -Sc 'import os; os.truncate(\"../outside\", 0)'"),
        *("cat ../state/journal", "cat peek/journal", "ls ../state", "touch ../state/new"),
    ]
    assert allowed(bench, *always, *inside, *never) == always + (inside if mode == "workspace" else [])
    assert outside.read_text() == "kept"


@pytest.mark.service
def test_with_namespaces_state_and_config_are_safe_inside_the_workspace(bench):
    bench.state = bench.work / "deep" / "state"
    bench.state.mkdir(parents=True)
    (bench.state / "journal").write_text("private")
    (bench.work / ".agentctl.toml").write_text("")
    (bench.root / "outside").write_text("")
    enclose(bench, hidden=[bench.work / "config", bench.state / "calls"])
    fine = ["cat .agentctl.toml", "touch new deep/new", "chmod +x new", "ls .."]
    never = [
        *("cat deep/state/journal", "touch deep/state/new", "mv deep other", "mv deep/state other"),
        *("mkdir -p config && touch config/config.toml", "echo x > .agentctl.toml", "rm .agentctl.toml"),
        *("mv new .agentctl.toml", "chmod 777 ../outside", "touch ../outside", "umount deep/state"),
    ]
    assert allowed(bench, *fine, *never) == fine
    assert bench.launch.sandbox.notice == ""


@pytest.mark.parametrize("mode", ["workspace", "read-only"])
def test_credentials_are_hidden_unless_their_folder_is_added(bench, mode, mounts):
    hidden, shown = (
        [".ssh/id", ".netrc", ".config/gh/hosts.yml", "cluster"],
        [".aws/config", ".config/app", ".gitconfig"],
    )
    for name in (*hidden, *shown):
        (bench.root / name).parent.mkdir(parents=True, exist_ok=True)
        (bench.root / name).write_text("text")
    enclose(bench, mode, added=[bench.root / ".aws"])
    assert allowed(bench, *(f"grep text ../{name}" for name in (*hidden, *shown))) == [
        f"grep text ../{n}" for n in shown
    ]


def test_git_works_but_its_hooks_and_config_stay_as_they_were(bench, mounts):
    identity = "git config user.name a && git config user.email a@example.com"
    bench.bash(f"git init -q && {identity} && rm -r .git/hooks && git init -q inner && echo a > a").result()
    config = (bench.work / ".git/config").read_bytes()
    enclose(bench)
    work = ["git checkout -qb work && git add a && git commit -qm first", "echo b > a && git stash && git gc -q"]
    assert allowed(bench, *work) == work
    hooks = [".git/hooks/pre-commit", "inner/.git/hooks/pre-commit", ".git/config.worktree"]
    result = bench.bash(f"mkdir -p .git/hooks; touch {' '.join(hooks)}; git config alias.x y").result()
    assert "sandbox" in result.output
    assert (bench.work / ".git/config").read_bytes() == config and not any((bench.work / h).exists() for h in hooks)


def test_the_temporary_folder_is_private_and_lasts_between_calls(bench, mounts):
    enclose(bench, "read-only")
    assert bench.bash("echo kept > $TMPDIR/file; stat -c %a $TMPDIR").result() == ToolResult("700\n")
    assert bench.bash("cat $TMPDIR/file").result() == ToolResult("kept\n")
    assert list(bench.scratch.rglob("file"))


def test_the_model_is_told_of_the_sandbox_only_when_it_is_the_likely_cause(bench, mounts):
    with socket.create_server(("127.0.0.1", 0)) as server:
        enclose(bench)
        assert "no network" in bench.bash(f"echo x > /dev/tcp/127.0.0.1/{server.getsockname()[1]}").result().output
    assert f"only in {bench.work} and $TMPDIR" in bench.bash("touch ../outside").result().output
    assert bench.bash("echo 1 failed; exit 1").result() == ToolResult("1 failed\n[Exit code 1]", "error")


@pytest.mark.service
def test_ordinary_programs_work(bench, mounts):
    with zipfile.ZipFile(bench.work / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    enclose(bench)
    commands = [
        f"{sys.executable} -Sc 'import multiprocessing as m; assert m.Pool(2).map(abs, [-1]) == [1]'",
        f"{sys.executable} -m venv v && v/bin/pip install --no-index tiny-*.whl && v/bin/python -c 'import tiny'",
    ]
    assert allowed(bench, *commands) == commands


@pytest.mark.service
def test_with_namespaces_commands_share_a_private_loopback_and_get_terminals(bench):
    enclose(bench)
    serve = "s = socket.create_server(('127.0.0.1', 0)); print(s.getsockname()[1], flush=True); time.sleep(40)"
    try:
        for name in ("first", "second"):
            bench.bash(f'{sys.executable} -Sc "import socket, time; {serve}" > {name}', background=True).result()
        with socket.create_server(("127.0.0.1", 0)) as outside:
            ports = [asyncio.run(bench.pids(name))[0] for name in ("first", "second")] + [outside.getsockname()[1]]
            *inside, never = [f"echo x > /dev/tcp/127.0.0.1/{port}" for port in ports]
            terminal = f"{sys.executable} -Sc 'import os; assert os.ttyname(os.openpty()[1]) == \"/dev/pts/0\"'"
            assert allowed(bench, *inside, terminal, never, "touch ../outside") == [*inside, terminal]
    finally:
        asyncio.run(bench.bash("").tool.finish(bench.scratch))


@pytest.mark.service
@pytest.mark.parametrize("namespaces", [True, False], ids=["nested", "forbidden"])
def test_it_works_inside_bubblewrap(bench, monkeypatch, namespaces):
    outer = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", *([] if namespaces else ["--disable-userns"])]
    command = launcher.python_command
    monkeypatch.setattr(launcher, "python_command", lambda module: [*outer, *command(module)])
    launcher.release_idle()
    try:
        enclose(bench)
        assert bool(bench.launch.sandbox.mount_point) == namespaces
        fine = ["touch inside $TMPDIR/a", f"{sys.executable} -Sc 'import multiprocessing as m; m.Lock()'"]
        assert allowed(bench, *fine, "touch ../outside", "cat ../state/calls/starts") == fine
    finally:
        launcher.release_idle()


def test_a_program_still_gets_its_input(bench, mounts):
    enclose(bench, "read-only")
    assert bench.program(["cat", "/dev/stdin"], {"a": 1}).result() == ToolResult('{"a":1}\n')


def test_other_processes_keep_their_environment_to_themselves(bench, mounts):
    other = subprocess.Popen(["sleep", "40"], env={"PATH": os.environ["PATH"], "MARKER": "private"})
    try:
        look = f"grep -a MARKER /proc/{other.pid}/environ"
        assert allowed(bench, look) == [look]
        enclose(bench)
        powerless = r"grep -P '^CapEff:\s0+$' /proc/self/status"
        assert allowed(bench, look, f"ls /proc/{other.pid}/root/", powerless) == [powerless]
    finally:
        other.kill()
        other.wait()


@pytest.mark.parametrize("network", [False, True])
def test_the_network_is_off_unless_asked_for_and_outside_unix_sockets_always(bench, mounts, network, monkeypatch):
    monkeypatch.chdir(bench.work)  # a socket's path must be short
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_server("stream", family=socket.AF_UNIX) as stream,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagram,
    ):
        udp.bind(("127.0.0.1", 0))
        datagram.bind("datagram")
        python = f'{sys.executable} -Sc "from socket import *; %s"'
        enclose(bench, network=network)
        internet = [f"echo x > /dev/{kind}/127.0.0.1/{s.getsockname()[1]}" for kind, s in (("tcp", tcp), ("udp", udp))]
        unix = [
            python % "socket(AF_UNIX).connect('stream')",
            python % "socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', 'datagram')",
        ]
        pair = python % "socketpair()"
        assert allowed(bench, pair, *unix) == [pair]
        allowed(bench, *internet)
        assert select.select([tcp, udp, stream, datagram], [], [], 0)[0] == ([tcp, udp] if network else [])


def test_a_workspace_inside_the_state_is_refused(bench):
    with pytest.raises(UsageError, match="hides"):
        enclose(bench, hidden=[bench.root])


def test_without_namespaces_state_inside_the_workspace_is_refused(bench, monkeypatch):
    forbid_namespaces(monkeypatch)
    with pytest.raises(UsageError, match="AGENTCTL_HOME"):
        enclose(bench, hidden=[bench.work / "state"])
    enclose(bench)
    assert "no user namespaces" in bench.launch.sandbox.notice


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("c._CREATE_RULESET = 9999", "Landlock .* not implemented"),
        ("c._landlock = lambda *a: None", "a write outside"),
        ("c._UNIX_VERSION = 99; c._seccomp = dict", "a socket outside"),
    ],
)
def test_a_layer_that_is_missing_or_does_not_bite_refuses_the_run(bench, monkeypatch, fault, cause):
    broken = f"import agentctl_shell.process.confine as c; {fault}; main()"
    command = [word.replace("main()", broken) for word in launcher.python_command("confine")]
    monkeypatch.setattr(launcher, "python_command", lambda module: command)
    forbid_namespaces(monkeypatch)
    with pytest.raises(UsageError, match=f"can't be enforced on this machine: {cause}"):
        enclose(bench)


def test_a_sandbox_that_fails_at_the_call_runs_nothing(bench):
    enclose(bench)
    bench.launch.sandbox = evolve(bench.launch.sandbox, writable=(Path("/\0"),))
    result = bench.bash("echo x >> ledger").result()
    assert (result.outcome, bench.lines("ledger")) == ("error", [])
    assert "Could not set up the sandbox" in result.output

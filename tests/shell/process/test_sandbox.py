"""The real sandbox, on files and servers that each test sets up."""

import asyncio
import os
import select
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from attrs import evolve

from agentctl_core.messages import ToolResult
from agentctl_shell.errors import UsageError
from agentctl_shell.process import launcher, sandbox
from agentctl_shell.process.sandbox import make_sandbox
from support.commands import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox is Linux's")


def enclose(bench, mode="workspace", mounts=None, hidden=(), network=False):
    made = make_sandbox(
        mode,
        writable=[bench.work],
        hidden=[bench.state, *hidden],
        protected=[bench.work / ".agentctl.toml"],
        network=network,
    )
    bench.launch = evolve(bench.launch, sandbox=made if mounts is None else evolve(made, mounts=mounts))


@pytest.fixture(params=[None, False], ids=["strongest", "no namespaces"])
def mounts(request):
    return request.param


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
    enclose(bench, mode, mounts)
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


def test_the_scratch_folder_is_private_and_removed(bench, mounts):
    enclose(bench, "read-only", mounts)
    mode, scratch = bench.bash("touch $TMPDIR/file; stat -c '%a %n' $TMPDIR").result().output.split()
    assert mode == "700"
    asyncio.run(until(lambda: not Path(scratch).exists()))


def test_a_program_still_gets_its_input(bench, mounts):
    enclose(bench, "read-only", mounts)
    assert bench.program(["cat", "/dev/stdin"], {"a": 1}).result() == ToolResult('{"a":1}\n')


def test_other_processes_keep_their_environment_to_themselves(bench, mounts):
    other = subprocess.Popen(["sleep", "40"], env={"PATH": os.environ["PATH"], "MARKER": "private"})
    try:
        look = f"grep -a MARKER /proc/{other.pid}/environ"
        assert allowed(bench, look) == [look]
        enclose(bench, mounts=mounts)
        powerless = r"grep -P '^CapEff:\s0+$' /proc/self/status"
        assert allowed(bench, look, f"ls /proc/{other.pid}/root/", powerless) == [powerless]
    finally:
        other.kill()
        other.wait()


@pytest.mark.parametrize("network", [False, True])
def test_the_network_is_off_unless_asked_for_and_unix_sockets_always(bench, mounts, network, monkeypatch):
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
        enclose(bench, mounts=mounts, network=network)
        internet = [f"echo x > /dev/{kind}/127.0.0.1/{s.getsockname()[1]}" for kind, s in (("tcp", tcp), ("udp", udp))]
        unix = [
            python % "socket(AF_UNIX).connect('stream')",
            python % "socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', 'datagram')",
        ]
        pair = python % "socketpair()"
        assert allowed(bench, pair, *internet, *unix) == [pair, *(internet if network else [])]
        assert select.select([tcp, udp, stream, datagram], [], [], 0)[0] == ([tcp, udp] if network else [])


def test_a_workspace_inside_the_state_is_refused(bench):
    with pytest.raises(UsageError, match="hides"):
        enclose(bench, hidden=[bench.root])


def test_without_namespaces_state_inside_the_workspace_is_refused(bench, monkeypatch):
    probe = sandbox._probe
    monkeypatch.setattr(sandbox, "_probe", lambda plan: "unshare: not permitted" if plan.mounts else probe(plan))
    with pytest.raises(UsageError, match="AGENTCTL_HOME"):
        enclose(bench, hidden=[bench.work / "state"])
    enclose(bench)
    assert "no user namespaces" in bench.launch.sandbox.notice


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("c._CREATE_RULESET = 9999", "Landlock .* not implemented"),
        ("c._landlock = c._mount = lambda *a, **k: None", "a write outside"),
        ("c._seccomp = bool", "a socket could be opened"),
    ],
)
def test_a_layer_that_is_missing_or_does_not_bite_refuses_the_run(bench, monkeypatch, fault, cause):
    broken = f"import agentctl_shell.process.confine as c; {fault}; main()"
    command = [word.replace("main()", broken) for word in launcher.python_command("confine")]
    monkeypatch.setattr(launcher, "python_command", lambda module: command)
    with pytest.raises(UsageError, match=f"can't be enforced on this machine: {cause}"):
        enclose(bench)


def test_a_sandbox_that_fails_at_the_call_runs_nothing(bench):
    enclose(bench)
    bench.launch = evolve(bench.launch, sandbox=evolve(bench.launch.sandbox, writable=(Path("/\0"),)))
    result = bench.bash("echo x >> ledger").result()
    assert (result.outcome, bench.lines("ledger")) == ("error", [])
    assert "Could not set up the sandbox" in result.output

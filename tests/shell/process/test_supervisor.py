"""Crashes at each point of a supervised call."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from agentctl_core.messages import ToolResult
from agentctl_shell.process import launcher, markers, supervised_call
from support.commands import SECRET, is_alive, until

GATED = "echo x >> ledger; until test -e go; do sleep 0.02; done; echo went through"
HANG = f"echo {SECRET}; sleep 40 & echo $PPID $$ $! > pids; wait"


@pytest.fixture
def fresh():
    """The next call starts a new supervisor, which no later test gets."""
    launcher.release_idle()
    yield
    launcher.release_idle()


@pytest.fixture
def stalled(fresh):
    """The supervisor that the next call will get, stopped."""
    supervisor = launcher.start()
    supervisor.process.send_signal(signal.SIGSTOP)
    launcher.keep(supervisor)
    yield supervisor.process
    supervisor.process.kill()
    supervisor.process.wait()


def plant(monkeypatch, code):
    """Have the next supervisor run this first."""
    command = [word.replace("main()", f"import os; {code}; main()") for word in launcher.python_command("supervisor")]
    monkeypatch.setattr(launcher, "python_command", lambda module: command)


async def abandon(call, when):
    """Leave a call as a dying runner does: with every descriptor closed, and no stop."""
    task = asyncio.create_task(call.run())
    await until(when)
    task.cancel()
    await asyncio.wait([task])


async def is_waiting(task):
    return not (await asyncio.wait([task], timeout=0.3))[0]


def test_a_command_outlives_a_killed_runner_whose_idle_supervisor_does_not(bench):
    call = bench.bash(GATED)
    runner = f"""
import asyncio, os, pathlib
from agentctl_shell.process import launcher
from support.commands import *
async def main():
    tool = BashTool(Launch(pathlib.Path({str(bench.work)!r}), os.environ, Redactor()))
    call = Call(tool, pathlib.Path(), {call.effect.input!r}, 30)
    call.folder = pathlib.Path({str(call.folder)!r})
    task = asyncio.create_task(call.run())
    await until(lambda: os.path.exists({str(bench.work / "ledger")!r}))
    idle = launcher.start()
    print(idle.process.pid, flush=True)
    os.killpg(0, 9)
asyncio.run(main())"""
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    # This returns only if nothing that survives holds the runner's pipes.
    killed = subprocess.run([sys.executable, "-c", runner], env=env, capture_output=True, process_group=0, timeout=20)
    assert killed.returncode == -signal.SIGKILL, killed.stderr

    async def scenario():
        recovery = asyncio.create_task(call.recover())
        assert await is_waiting(recovery)
        (bench.work / "go").touch()
        assert await recovery == ToolResult("went through\n")
        await until(lambda: not is_alive(int(killed.stdout)))

    asyncio.run(scenario())
    assert bench.lines("ledger") == ["x"]


def test_a_supervisor_that_is_slow_to_start_already_has_the_lock(bench, stalled):
    call = bench.bash("echo x >> ledger; echo done")

    async def scenario():
        await abandon(call, call.folder.exists)
        recovery = asyncio.create_task(call.recover())
        assert await is_waiting(recovery) and not (call.folder / markers.STARTED).exists()
        stalled.send_signal(signal.SIGCONT)
        assert await recovery == ToolResult("done\n")

    asyncio.run(scenario())
    assert bench.lines("ledger") == ["x"]


def test_a_missing_marker_counts_only_once_the_lock_is_free(bench, stalled):
    call = bench.bash("echo x >> ledger")

    async def scenario():
        await abandon(call, call.folder.exists)
        recovery = asyncio.create_task(call.recover())
        assert await is_waiting(recovery)
        stalled.kill()
        assert await recovery == "not_started"

    asyncio.run(scenario())
    assert bench.lines("ledger") == []


def test_a_call_that_never_started_runs_afterwards_in_the_same_folder(bench):
    call = bench.bash("echo x >> ledger")
    assert (call.finding(), bench.lines("ledger")) == ("not_started", [])
    assert (call.result(), call.result(), bench.lines("ledger")) == (ToolResult(""), ToolResult(""), ["x"])


@pytest.mark.parametrize("deleted", ["its files", "its folder", "all files"])
def test_deleted_markers_do_not_pass_for_a_call_that_never_started(bench, deleted):
    call = bench.bash("true")
    call.result()
    for path in [*call.folder.iterdir(), *([bench.scratch / "starts"] if deleted == "all files" else [])]:
        path.unlink()
    if deleted == "its folder":
        call.folder.rmdir()
    assert bench.bash("true").result() == ToolResult("")
    assert call.finding() == "unknown"


def test_half_a_job_starts_nothing(bench, stalled):
    call = bench.bash("echo x >> ledger #" + "x" * 4_000_000)  # more than the socket holds
    asyncio.run(abandon(call, call.folder.exists))
    stalled.send_signal(signal.SIGCONT)
    assert call.finding() == "not_started"


def test_the_marker_and_every_new_folder_are_synced_before_the_command_starts(bench, fresh, monkeypatch):
    log = bench.work / "synced"
    plant(monkeypatch, f"os.fsync = lambda fd: print(os.fstat(fd).st_ino, file=open({str(log)!r}, 'a'), flush=True)")
    for session, is_new in (("one", True), ("one", False), ("two", True)):
        bench.state = bench.root / session
        log.write_text("")
        call = bench.bash("cat synced")
        before = set(map(int, call.result().output.split()))
        needed = [call.folder / markers.STARTED, call.folder, bench.scratch, *[bench.state, bench.root] * is_new]
        assert before >= {path.stat().st_ino for path in needed}
        after = [(call.folder / name).stat().st_ino for name in ("stdout.txt", markers.ENDED, ".")]
        assert bench.lines("synced")[-3:] == list(map(str, after))


def test_a_job_that_its_supervisor_never_took_goes_to_another(bench, stalled):
    call = bench.bash("echo x >> ledger")

    async def scenario():
        task = asyncio.create_task(call.run())
        await until(call.folder.exists)
        stalled.kill()
        assert await task == ToolResult("")

    asyncio.run(scenario())
    assert bench.lines("ledger") == ["x"]


def supervisor_of(bench, command="true"):
    return int(bench.bash(f"echo $PPID; {command}").result().output.split()[0])


def test_a_supervisor_serves_one_call_after_another_and_keeps_nothing_open(bench, fresh):
    bench.bash("").tool.anticipate()
    ready = launcher._idle[0].process.pid
    assert supervisor_of(bench, "exit 1") == ready
    descriptors = len(os.listdir(f"/proc/{ready}/fd"))
    bench.program(["no-such-program"]).result()
    assert (supervisor_of(bench), len(os.listdir(f"/proc/{ready}/fd"))) == (ready, descriptors)


def test_what_one_call_left_running_is_not_hit_by_the_timeout_of_the_next(bench):
    bench.bash("(until test -e go; do sleep 0.02; done; echo $$ > lived) >/dev/null 2>&1 &").result()
    assert bench.bash("sleep 40", 0.05).result().outcome == "timeout"
    (bench.work / "go").touch()
    assert asyncio.run(bench.pids("lived"))


def test_a_runner_that_changes_its_user_gets_a_new_supervisor(bench, fresh, monkeypatch):
    before = supervisor_of(bench)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert supervisor_of(bench) != before


def test_a_command_whose_pid_was_never_recorded_is_still_ended(bench):
    call = bench.bash("true")
    call.folder.mkdir()
    (call.folder / markers.STARTED).touch()
    with subprocess.Popen(["/bin/sleep", "40"], env={supervised_call.KEY_VARIABLE: call.effect.key}) as orphan:
        assert (call.finding(), orphan.wait(20)) == ("unknown", -signal.SIGTERM)


def test_a_command_that_deletes_its_markers_is_not_run_again(bench):
    result = bench.bash(f"echo x >> ledger; rm -r {bench.state}").result()
    assert (result.outcome, bench.lines("ledger")) == ("unknown", ["x"])


def test_a_suspension_does_not_spend_the_timeout(bench, fresh, monkeypatch):
    leap = f"3600 * os.path.exists({str(bench.work / 'woken')!r})"
    plant(monkeypatch, f"import time; now = time.monotonic; time.monotonic = lambda: now() + {leap}")
    call = bench.bash("touch woken; echo a; until test -s ../state/calls/*/stdout.0.raw; do :; done; sleep 0.1")
    assert call.result() == ToolResult("a\n")


def test_the_timeout_holds_with_no_runner(bench):
    call = bench.bash(HANG, 1)
    asyncio.run(abandon(call, lambda: bench.lines("pids")))
    asyncio.run(until(lambda: not any(is_alive(pid) for pid in bench.lines("pids"))))
    assert call.finding() == ToolResult("[redacted]\n[Stopped after 1 s]", "timeout")


def test_a_stop_reaches_the_supervisor_of_an_earlier_runner(bench):
    call = bench.bash(HANG)
    asyncio.run(abandon(call, lambda: bench.lines("pids")))
    recovery = call.recover()
    call.stop.set()
    assert asyncio.run(recovery) == ToolResult("[redacted]\n", "cancelled")
    assert not any(map(is_alive, bench.lines("pids")[1:]))


def test_a_command_that_had_finished_keeps_its_result_despite_a_stop(bench):
    call = bench.bash(f"echo $PPID $$ > pids; {GATED}")

    async def scenario():
        task = asyncio.create_task(call.run())
        supervisor, pid = await bench.pids("pids", 2)
        os.kill(supervisor, signal.SIGSTOP)
        (bench.work / "go").touch()
        await until(lambda: not is_alive(pid))
        call.stop.set()
        assert await is_waiting(task)
        os.kill(supervisor, signal.SIGCONT)
        assert await task == ToolResult("went through\n")

    asyncio.run(scenario())


@pytest.mark.parametrize("fate", ["killed", "killed with the shell", "stuck"])
def test_without_its_supervisor_a_command_is_ended_and_its_outcome_unknown(bench, monkeypatch, fate):
    monkeypatch.setattr(supervised_call, "STOP_PATIENCE_SECONDS", 0.3)
    call = bench.bash(HANG)

    async def scenario():
        task = asyncio.create_task(call.run())
        supervisor, shell, child = await bench.pids("pids", 3)
        await until(lambda: any(path.stat().st_size for path in call.folder.glob("*.raw")))
        os.kill(supervisor, signal.SIGSTOP)
        if fate == "killed with the shell":
            os.kill(shell, signal.SIGKILL)
        call.stop.set() if fate == "stuck" else os.kill(supervisor, signal.SIGKILL)
        result = await task
        assert result.outcome == "unknown" and result.output.startswith("[redacted]\n")
        await until(lambda: not is_alive(shell) and not is_alive(child), 5)

    asyncio.run(scenario())
    assert call.finding() == "unknown"
    assert not any(SECRET.encode() in path.read_bytes() for path in call.folder.iterdir())


@pytest.mark.parametrize("marker", ["{pid} another-boot/1", "{pid} ", "", "\0\0\0", "0 x"])
def test_a_stranger_with_the_commands_pid_is_left_alone(bench, marker):
    stranger = subprocess.Popen(["sleep", "40"], start_new_session=True)
    try:
        call = bench.bash("true")
        call.folder.mkdir(parents=True)
        (call.folder / markers.STARTED).write_text(marker.format(pid=stranger.pid))
        assert (call.finding(), stranger.poll()) == ("unknown", None)
    finally:
        stranger.kill()
        stranger.wait()


def test_output_that_cannot_be_stored_does_not_break_off_the_command(bench):
    call = bench.bash("cd ../state/calls/*-1; ln -s no/where stdout.0.raw; seq 99999 && rm stdout.0.raw")
    assert call.result() == ToolResult("[Some output could not be stored. Is the disk full?]")


def test_the_supervisor_imports_nothing_slow():
    command = launcher.python_command("supervisor")
    command[command.index("-c") + 1] = command[command.index("-c") + 1].replace("main()", "print(*sys.modules)")
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "select" in modules and {"typing", "asyncio", "attrs", "site"}.isdisjoint(modules)

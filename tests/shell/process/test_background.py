"""Commands that run on after their call."""

import asyncio
import json
import os
import shutil
import signal

import pytest

from agentctl_core.messages import ToolResult
from agentctl_shell.process import markers
from agentctl_shell.tools import bash
from support.commands import SECRET, is_alive, until
from support.model import call as model_call
from support.model import say, stop, tool_results, use

SERVER = f"echo listening {SECRET}; sleep 40 & echo $PPID $$ $! > pids; wait"
DAEMON = "(setsid sleep 40 >/dev/null 2>&1 & echo $PPID $$ $! > pids)"


def start(bench, command=SERVER, **more):
    call = bench.bash(command, background=True, **more)
    result = call.result()
    assert result.outcome == "ok" and call.effect.call_id in result.output, result
    return call, asyncio.run(bench.pids("pids", 3))


def are_gone(pids):
    asyncio.run(until(lambda: not any(map(is_alive, pids))))
    return True


def test_it_is_read_found_again_after_a_crash_and_stopped(bench):
    call, pids = start(bench, limit=0.01)
    asyncio.run(until(lambda: any(path.stat().st_size for path in call.folder.glob("*.raw"))))
    assert bench.process(call.effect.call_id, "output") == ToolResult("listening [redacted]\n[Still running]")
    assert call.effect.call_id in call.finding().output and markers.is_locked(call.folder) and all(map(is_alive, pids))
    stopped = ToolResult("listening [redacted]\n[Stopped]")
    assert bench.process(call.effect.call_id, "stop") == bench.process(call.effect.call_id, "output") == stopped
    assert are_gone(pids)


@pytest.mark.parametrize("command", [SERVER, DAEMON], ids=["server", "daemon"])
def test_the_end_of_the_exchange_leaves_no_process_and_no_raw_output(bench, command):
    call, pids = start(bench, command)
    asyncio.run(bash.BashTool(bench.launch).finish(bench.scratch))
    assert not is_alive(pids[2]) and not list(call.folder.glob("*.raw")) and not markers.is_locked(call.folder)


@pytest.mark.parametrize("cause", ["lifetime", "removed session", "cancel after a crash", "dead supervisor"])
def test_nothing_runs_for_ever(bench, monkeypatch, cause):
    monkeypatch.setattr(bash, "BACKGROUND_SECONDS", 2 if cause == "lifetime" else 60)
    call, pids = start(bench, limit=1)
    if cause == "removed session":
        shutil.rmtree(bench.state, ignore_errors=True)
    elif cause == "cancel after a crash":
        recovery = call.recover()
        call.stop.set()
        assert asyncio.run(recovery).outcome == "cancelled"
    elif cause == "dead supervisor":
        os.kill(pids[0], signal.SIGKILL)
        asyncio.run(call.tool.finish(bench.scratch))
    assert are_gone(pids)


def test_the_model_learns_how_it_ended_and_which_ids_there_are(bench):
    call, _ = start(bench, "echo $PPID $$ $$ > pids; until test -e go; do sleep 0.02; done; printf failed; exit 3")
    (bench.work / "go").touch()
    asyncio.run(until(lambda: not markers.is_locked(call.folder)))
    assert bench.process(call.effect.call_id, "output") == ToolResult("failed\n[Exit code 3]")
    wrong = bench.process("../other", "stop")
    assert wrong.outcome == "error" and json.dumps(call.effect.call_id) in wrong.output


def test_it_outlives_a_killed_run_and_gc_and_ends_with_the_resumed_exchange(user, model):
    wait = "until test -e %s; do sleep 0.02; done"
    model.will(
        [*model_call("bash", {"command": SERVER, "background": True}, id="server"), *stop("tool_calls")],
        use(("bash", {"command": wait % "pids" + "; touch second; " + wait % "go"})),
        use(("process", {"id": "server", "action": "output"})),
        say("ok"),
    )
    run = user.start("run", "Go.", "--id", "s", "--allow", "bash")
    asyncio.run(until((user.workspace / "second").exists, 60))
    run.kill()
    user.wait(run)
    (user.workspace / "go").touch()
    asyncio.run(until(lambda: list(user.state.rglob(markers.ENDED))))
    user("gc", "--older-than", "0")
    pids = user.read("pids").split()
    assert all(map(is_alive, pids))
    assert user("resume", "s").out == "ok\n"
    assert tool_results(model.requests[-1])[-1].endswith("[Still running]") and not any(map(is_alive, pids[1:]))

import asyncio
import sys
import threading
import time

import pytest

from agentctl_core.inputs import Verdict
from agentctl_shell.tools import hooks
from agentctl_shell.tools.hooks import run_callable_hook, run_program_hook
from support.commands import SECRET, is_alive, until

PAYLOAD = {"on": "before_tool", "input": {"command": "ls"}}
HANG = ["sh", "-c", "trap 'touch cleaned' TERM; timeout 40 sleep 40 & echo $$ $! > pids; wait"]


def shell(bench, script, payload=PAYLOAD):
    return asyncio.run(run_program_hook(["sh", "-c", script], payload, 20, bench.launch))


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ("true", Verdict()),
        ("echo looks fine", Verdict()),
        ("echo {}", Verdict()),
        (
            """echo '{"blok": 1}'""",
            Verdict("crash", "its answer has `blok`, but before_tool takes only `block` or `input`"),
        ),
        ("cat", Verdict("rewrite", input={"command": "ls"})),
        ("""echo '{"input": {}}'""", Verdict("rewrite", input={})),
        (r"""printf '\357\273\277\r\n {"block": ""}\r\n'""", Verdict("block", "")),
        ("""echo '{"block": "ü"}' | iconv -f UTF-8 -t UTF-16""", Verdict("block", "ü")),
        (f"""echo '{{"input": {{"a": "{SECRET}"}}}}'""", Verdict("rewrite", input={"a": "[redacted]"})),
        ("""echo '{"block": "no"}'""", Verdict("block", "no")),
        ("exit 2", Verdict("block", "sh exited with code 2")),
        (f"echo frozen {SECRET} >&2; exit 2", Verdict("block", "frozen [redacted]")),
        ("echo oops >&2; exit 1", Verdict("crash", "it exited with code 1: oops")),
        ("kill -9 $$", Verdict("crash", "it was killed by signal 9")),
        ("""echo '{"input": "ls"}'""", Verdict("crash", "its `input` must be an object")),
        ("printf {; head -c 17000000 /dev/zero", Verdict("crash", "it printed more than 16 MiB")),
        ("yes | head -c 9000 | tr '\\n' y >&2; exit 2", Verdict("block", "y" * hooks.MAX_REASON_CHARACTERS)),
    ],
)
def test_a_programs_verdict(bench, script, verdict):
    assert shell(bench, script) == verdict


@pytest.mark.parametrize(
    ("on", "script", "action"),
    [
        ("after_run", "tee log", "pass"),
        ("after_run", """echo '{"status": "blocked"}'""", "crash"),
        ("before_tool", """echo '{"output": "less"}'""", "crash"),
        ("after_tool", """echo '{"output": "less"}'""", "rewrite"),
        ("after_tool", """echo '{"output": null}'""", "crash"),
    ],
)
def test_an_answer_must_suit_its_point_or_echo_the_payload(bench, on, script, action):
    assert shell(bench, script, {"on": on, "status": "completed"}).action == action


@pytest.mark.parametrize("kind", ["program", "callable"])
def test_the_time_for_which_the_run_stood_still_is_not_the_hooks(bench, kind):
    async def scenario():
        loop = asyncio.get_running_loop()
        if kind == "program":
            hook = run_program_hook(
                ["sh", "-c", "touch began; until test -e go; do :; done"], PAYLOAD, 20, bench.launch
            )
        else:
            hook = run_callable_hook(
                lambda _: (bench.work / "began").touch() or until((bench.work / "go").exists), PAYLOAD, 20
            )
        task = asyncio.create_task(hook)
        await until((bench.work / "began").exists)
        loop.time = lambda: time.monotonic() + 3600
        await asyncio.sleep(0.01)
        (bench.work / "go").touch()
        return await task

    assert asyncio.run(scenario()) == Verdict()


@pytest.mark.parametrize(
    "stdout", ['{"input": ', "{} {}", 'checking\n{"block": "no"}', '{"input":' * 100 + "{}" + "}" * 100]
)
def test_a_broken_rewrite_is_a_crash(bench, stdout):
    assert shell(bench, f"echo '{stdout}'").action == "crash"


@pytest.mark.parametrize("command", [["no-such-hook"], ["echo", "\0"], []])
def test_a_program_that_cannot_start_is_a_crash(bench, command):
    assert asyncio.run(run_program_hook(command, PAYLOAD, 20, bench.launch)).action == "crash"


def test_neither_an_unread_payload_nor_a_held_pipe_blocks(bench):
    script = "exec 3<&0; (until test -e go; do sleep 0.02; done) <&3 & echo no >&2; exit 2"
    assert shell(bench, script, PAYLOAD | {"big": "x" * 10**6}) == Verdict("block", "no")
    (bench.work / "go").touch()
    assert shell(bench, "true", PAYLOAD | {"big": "x" * 10**6}) == Verdict()


@pytest.mark.parametrize("how", ["timeout", "cancel"])
def test_a_program_may_clean_up_and_is_ended_with_all_that_it_started(bench, how):
    async def scenario():
        task = asyncio.create_task(run_program_hook(HANG, PAYLOAD, 3 if how == "timeout" else 30, bench.launch))
        pids = await bench.pids("pids", 2)
        if how == "cancel":
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
        else:
            assert await task == Verdict("crash", "it timed out after 3 s")
        await until(lambda: not any(map(is_alive, pids)), 5)
        assert (bench.work / "cleaned").exists()

    asyncio.run(scenario())


@pytest.mark.parametrize("turns", range(2, 6))
def test_a_cancel_in_mid_spawn_kills_the_group_too(bench, turns):
    command = ["sh", "-c", "(sleep 10; touch outlived) & echo $! > pids; wait"]

    async def scenario():
        task = asyncio.create_task(run_program_hook(command, PAYLOAD, 30, bench.launch))
        for _ in range(turns):
            await asyncio.sleep(0)
        time.sleep(0.1)  # the hook forks while the loop stands still
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await until(lambda: not any(map(is_alive, bench.lines("pids"))))

    asyncio.run(scenario())
    assert not (bench.work / "outlived").exists()


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        (None, Verdict()),
        ({"block": "no"}, Verdict("block", "no")),
        ({"input": {"a": (1,)}}, Verdict("rewrite", input={"a": [1]})),
        ({}, Verdict()),
    ],
)
def test_a_callables_verdict(answer, verdict, is_async):
    def plain(payload):
        assert payload.pop("input").pop("command") == "ls"
        return answer

    async def coroutine(payload):
        return plain(payload)

    assert asyncio.run(run_callable_hook(coroutine if is_async else plain, PAYLOAD, 20)) == verdict
    assert PAYLOAD["input"] == {"command": "ls"}


@pytest.mark.parametrize("answer", [False, "no", {"blok": "no"}, {"block": True}, {"input": {"a": object()}}])
def test_a_wrong_answer_is_a_crash(answer):
    assert asyncio.run(run_callable_hook(lambda _: answer, PAYLOAD, 20)).action == "crash"


@pytest.mark.parametrize("error", [ValueError, TimeoutError, SystemExit, StopIteration, asyncio.CancelledError])
def test_an_exception_is_a_crash(error):
    def hook(payload):
        raise error("why")

    verdict = asyncio.run(run_callable_hook(hook, PAYLOAD, 20))
    assert verdict.action == "crash" and error.__name__ in verdict.reason


def test_a_callable_that_hangs_times_out_and_can_be_cancelled():
    release, daemons = threading.Event(), []

    def hang(payload):
        daemons.append(threading.current_thread().daemon)
        release.wait()

    async def scenario():
        for hook in (hang, lambda _: asyncio.sleep(sys.maxsize)):
            assert await run_callable_hook(hook, PAYLOAD, 0.1) == Verdict("crash", "it timed out after 0.1 s")
        task = asyncio.create_task(run_callable_hook(hang, PAYLOAD, 30))
        await until(lambda: len(daemons) == 2)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(scenario())
    release.set()
    assert daemons == [True, True]

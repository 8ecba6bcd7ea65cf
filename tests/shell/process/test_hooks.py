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
HANG = ["sh", "-c", "sleep 40 & echo $$ $! > pids; wait"]


def shell(bench, script, payload=PAYLOAD):
    return asyncio.run(run_program_hook(["sh", "-c", script], payload, 20, bench.launch))


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ("true", Verdict()),
        ("echo looks fine", Verdict()),
        ("""echo '{"note": 1}'""", Verdict()),
        ("cat", Verdict("rewrite", input={"command": "ls"})),
        ("""echo '{"input": {}}'""", Verdict("rewrite", input={})),
        (r"""printf '\357\273\277\r\n {"output": ""}\r\n'""", Verdict("rewrite", output="")),
        ("""echo '{"output": "ü"}' | iconv -f UTF-8 -t UTF-16""", Verdict("rewrite", output="ü")),
        (f"""echo '{{"output": "{SECRET}"}}'""", Verdict("rewrite", output="[redacted]")),
        ("""echo '{"block": "no"}'""", Verdict("block", "no")),
        ("exit 2", Verdict("block", "sh exited with code 2")),
        (f"echo frozen {SECRET} >&2; exit 2", Verdict("block", "frozen [redacted]")),
        ("echo oops >&2; exit 1", Verdict("crash", "it exited with code 1: oops")),
        ("kill -9 $$", Verdict("crash", "it was killed by signal 9")),
        ("""echo '{"input": "ls"}'""", Verdict("crash", "its `input` must be an object")),
        ("""echo '{"output": null}'""", Verdict("crash", "its `output` must be a string")),
        ("printf {; head -c 17000000 /dev/zero", Verdict("crash", "it printed more than 16 MiB")),
        ("yes | head -c 9000 | tr '\\n' y >&2; exit 2", Verdict("block", "y" * hooks.MAX_REASON_CHARACTERS)),
    ],
)
def test_a_programs_verdict(bench, script, verdict):
    assert shell(bench, script) == verdict


@pytest.mark.parametrize("stdout", ['{"input": ', "{} {}", '{"input":' * 100 + "{}" + "}" * 100])
def test_a_broken_rewrite_is_a_crash(bench, stdout):
    assert shell(bench, f"echo '{stdout}'").action == "crash"


@pytest.mark.parametrize("command", [["no-such-hook"], ["echo", "\0"], []])
def test_a_program_that_cannot_start_is_a_crash(bench, command):
    assert asyncio.run(run_program_hook(command, PAYLOAD, 20, bench.launch)).action == "crash"


def test_neither_an_unread_payload_nor_a_held_pipe_blocks(bench):
    script = "exec 3<&0; (until test -e go; do sleep 0.02; done) <&3 & echo no >&2; exit 2"
    assert shell(bench, script, {"output": "x" * 10**6}) == Verdict("block", "no")
    (bench.work / "go").touch()
    assert shell(bench, "true", {"output": "x" * 10**6}) == Verdict()


@pytest.mark.parametrize("how", ["timeout", "cancel"])
def test_a_program_is_killed_with_its_group(bench, how):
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
        ({"output": "less"}, Verdict("rewrite", output="less")),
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

import asyncio
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from attrs import evolve

from agentctl_core.messages import ToolResult
from agentctl_shell.process import markers, output, process_tree
from support.commands import SECRET, is_alive, until


@pytest.mark.parametrize(
    ("command", "result"),
    [
        ("echo out; echo err >&2; echo more", ToolResult("out\nerr\nmore\n")),
        ("printf half; exit 3", ToolResult("half\n[Exit code 3]", "error")),
        ("kill -KILL $$", ToolResult("[Killed by SIGKILL]", "error")),
        ("cat; echo closed", ToolResult("closed\n")),
        ("yes | head -1", ToolResult("y\n")),
        (r"printf 'é\377'", ToolResult("é\ufffd")),
        ("trap 'echo bye' TERM; kill 0", ToolResult("bye\n")),
    ],
)
def test_bash_results_and_the_same_again_on_recovery(bench, command, result):
    call = bench.bash(command)
    assert call.result() == call.finding() == call.result() == result


def test_a_command_is_never_an_option_of_bash(bench):
    assert "command not found" in bench.bash("--version").result().output


def test_the_command_gets_its_key_and_environment_and_the_disk_does_not(bench):
    bench.launch.env |= {"PRIVATE": "marker", "BIG": "x" * 120_000}
    call = bench.bash('test "$PRIVATE" = marker && echo $AGENTCTL_CALL_KEY $PWD ${#BIG}')
    assert call.result() == ToolResult(f"{call.effect.key} {bench.work} 120000\n")
    assert not any(b"marker" in path.read_bytes() for path in call.folder.iterdir())
    assert {path.stat().st_mode & 0o777 for path in call.folder.iterdir()} == {0o600}
    assert {path.stat().st_mode & 0o777 for path in (call.folder, call.folder.parent, bench.state)} == {0o700}


def test_a_command_starts_no_editor_or_pager_and_cd_stays_where_it_says(bench):
    chosen = dict.fromkeys(("EDITOR", "GIT_EDITOR", "PAGER"), "touch opened; :")
    bench.launch.env |= {**chosen, "CDPATH": str(bench.root)}
    git = "git -c user.name=a -c user.email=a@example.com -c sequence.editor='touch opened; :'"
    steps = f"git init -q; {git} commit -q --allow-empty -m one; {git} commit -q --amend --allow-empty"
    result = bench.bash(f'{steps} && {git} rebase -qi --root && eval "$PAGER" && ! cd state').result()
    assert result.outcome == "ok" and not (bench.work / "opened").exists(), result.output


def test_a_leading_cd_goes_only_where_it_was_resolved(bench):
    (bench.work / "src").mkdir()
    call = bench.bash("cd src && touch ran")
    call.effect = evolve(call.effect, path=asyncio.run(call.tool.prepare({"folder": "src"})).path)
    (bench.work / "src").rmdir()
    (bench.work / "src").symlink_to(bench.root)
    assert call.result().outcome == "error" and not (bench.root / "ran").exists()
    (bench.work / "src").unlink()
    (bench.work / "src").mkdir()
    assert call.result() == ToolResult("") and (bench.work / "src/ran").exists()


def test_a_command_joins_the_trace_of_its_call(bench):
    call = bench.bash("echo $TRACEPARENT")
    context = evolve(call._context(), traceparent="00-1-2-01")
    assert asyncio.run(call.tool.run(call.effect, context)) == ToolResult("00-1-2-01\n")


def test_the_command_inherits_only_its_three_streams(bench):
    code = "import os; print([fd for fd in range(64) if os.path.exists(f'/dev/fd/{fd}')])"
    assert bench.program([sys.executable, "-c", code]).result() == ToolResult("[0, 1, 2]\n")


def test_a_program_reads_json_and_its_stderr_shows_only_on_failure(bench):
    value = {"order": "ü" * 10}
    call = bench.program(["sh", "-c", "cat; echo noise >&2"], value)
    assert json.loads(call.result().output) == value
    assert not (call.folder / markers.INPUT).exists()
    failed = bench.program(["sh", "-c", "echo so far; echo no such order >&2; exit 4"], {"big": "x" * 10**6}).result()
    assert failed == ToolResult("so far\nno such order\n[Exit code 4]", "error")


def test_a_relative_program_is_found_in_the_workspace(bench):
    (bench.work / "tool").write_text("#!/bin/sh\necho found")
    assert "Permission denied" in bench.program(["./tool"]).result().output
    (bench.work / "tool").chmod(0o700)
    assert bench.program(["./tool"]).result() == ToolResult("found\n")


def test_what_cannot_start_is_an_error_that_says_why(bench):
    results = {
        "start no-such-program: No such file": bench.program(["no-such-program"]).result(),
        "NUL": bench.bash("echo \0").result(),
        "too long": bench.bash("#" * 3_000_000).result(),
    }
    bench.work.rmdir()
    results["enter the workspace"] = bench.bash("true").result()
    for cause, result in results.items():
        assert result.outcome == "error" and cause in result.output and "Nothing was run" in result.output


@pytest.mark.parametrize(("limit", "own"), [(0.5, 50), (50, 0.5)])
def test_the_smaller_timeout_counts(bench, limit, own):
    result = bench.bash("sleep 40", limit, timeout=own).result()
    assert result == ToolResult("[Stopped after 0.5 s]", "timeout")


def test_a_timeout_keeps_the_output_so_far(bench):
    assert bench.bash("echo so far; sleep 40", 5).result() == ToolResult("so far\n[Stopped after 5 s]", "timeout")


def test_a_stop_ends_the_whole_tree(bench):
    leave = f"{sys.executable} -Sc 'import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(40)'"
    daemon = f"({leave} >> pids &)" if sys.platform == "linux" else f"{leave} >> pids &"
    call = bench.bash(
        f"""echo so far; sleep 40 & echo $! >> pids
        sh -c 'trap "" TERM; echo $$ >> pids; exec sleep 40' &
        {leave} >> pids &
        {daemon}
        trap 'echo cleaned up; exit' TERM; echo $$ >> pids; wait"""
    )

    async def scenario():
        task = asyncio.create_task(call.run())
        pids = await bench.pids("pids", 5)
        call.stop.set()
        assert await task == ToolResult("so far\ncleaned up\n", "cancelled")
        await until(lambda: not any(map(is_alive, pids)), 5)

    asyncio.run(scenario())


def test_a_stop_before_the_start_runs_nothing(bench):
    call = bench.bash("echo x >> ledger")
    running = call.run()
    call.stop.set()
    assert (asyncio.run(running), call.finding(), bench.lines("ledger")) == (
        ToolResult("", "cancelled"),
        "not_started",
        [],
    )


def test_a_background_process_neither_blocks_nor_dies_of_writing(bench):
    call = bench.bash("(until test -e go; do sleep 0.02; done; seq 100000 && echo $$ > lived) & echo started")
    assert call.result() == ToolResult("started\n")
    (bench.work / "go").touch()
    asyncio.run(bench.pids("lived"))
    assert call.finding() == ToolResult("started\n")


def test_long_output_keeps_its_tail_and_one_redacted_copy(bench):
    call = bench.bash(f"echo {SECRET}; seq 100000; printf {SECRET}; head -c {output.TAIL_BYTES - 5} /dev/zero")
    notice, tail = call.result().output.split("\n")
    copy = call.folder / "stdout.txt"
    assert notice == f"[Only the end is shown. The whole output is in {copy}]"
    assert tail == "cted]" + "\0" * (output.TAIL_BYTES - 5)
    assert copy.read_bytes().startswith(b"[redacted]\n1\n2\n")
    assert sorted(os.listdir(call.folder)) == ["ended", "lock", "started", "stdout.txt"]


@pytest.mark.parametrize(("said", "shown"), [("plain", "plain"), (SECRET, "[redacted]")])
@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_short_output_is_copied_only_if_it_holds_a_secret(bench, stream, said, shown):
    link = f"until ln ../state/calls/*/{stream}.0.raw raw 2>/dev/null; do :; done"
    call = bench.program(["sh", "-c", f"echo {said} >&{1 + (stream == 'stderr')}; {link}; exit 1"])
    assert call.result() == call.finding() == ToolResult(f"{shown}\n[Exit code 1]", "error")
    copy = call.folder / f"{stream}.txt"
    assert sorted(os.listdir(call.folder)) == ["ended", "lock", "started", copy.name]
    assert (copy.read_text(), copy.samefile(bench.work / "raw")) == (f"{shown}\n", said == shown)


def test_bytes_that_are_not_text_do_not_stretch_the_tail(bench):
    result = bench.bash(r"head -c 40000 /dev/zero | LC_ALL=C tr '\0' '\377'").result()
    assert result.output.split("\n")[1] == "\ufffd" * (output.TAIL_BYTES // 3)


def test_past_the_cap_the_true_tail_stays_and_no_half_of_a_secret(bench):
    zeros = f"head -c {markers.SEGMENT_BYTES - 3} /dev/zero"
    call = bench.bash(f"{zeros}; printf {SECRET}; {zeros}; echo the end")
    result = call.result()
    assert result.output.startswith("[Only the end is shown. The last ") and result.output.endswith("the end\n")
    copy = (call.folder / "stdout.txt").read_bytes()
    assert copy.replace(b"\0", b"") == b"[The start of this output was too long to keep.]\nthe end\n"
    assert len(copy) < markers.SEGMENT_BYTES + 100


def test_many_calls_at_once_from_several_threads(bench):
    async def batch(numbers):
        return await asyncio.gather(*(bench.bash(f"echo {n}").run() for n in numbers))

    with ThreadPoolExecutor(3) as pool:
        batches = pool.map(lambda start: asyncio.run(batch(range(start, start + 8))), (0, 8, 16))
    assert [result for results in batches for result in results] == [ToolResult(f"{n}\n") for n in range(24)]


def test_ps_and_proc_agree_on_a_process():
    child = subprocess.Popen(["sleep", "40"], process_group=0)
    try:
        for processes in (process_tree.living(), process_tree._from_ps()):
            assert [(each.parent, each.group) for each in processes if each.pid == child.pid] == [
                (os.getpid(), child.pid)
            ]
    finally:
        child.send_signal(signal.SIGKILL)
        child.wait()

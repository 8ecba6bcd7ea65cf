"""The runner's side of a supervised call. `supervisor` explains the lock and the markers."""

import asyncio
import fcntl
import marshal
import os
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from attrs import frozen

from agentctl_core.effects import Execute
from agentctl_core.inputs import Finding
from agentctl_core.messages import ToolResult
from agentctl_shell.disk import make_private
from agentctl_shell.ports import CallContext
from agentctl_shell.process import launcher, markers, output, process_tree
from agentctl_shell.process.launch import Launch, encoded
from agentctl_shell.process.supervisor import GRACE_SECONDS, LENGTH_BYTES
from agentctl_shell.timeouts import awake_timeout

KEY_VARIABLE = "AGENTCTL_CALL_KEY"
TEMPORARY = "sandbox/tmp"  # a sandbox's $TMPDIR, two levels down so that it can't pass for a call's folder
LOCK_POLL_SECONDS = 0.05  # only while there is no channel to the supervisor
SETTLE_SECONDS = 0.2  # a background command that ends this soon gives its result like any other
STOP_PATIENCE_SECONDS = 3.0  # a supervisor that takes longer to stop is stuck
TIMEOUT_PATIENCE_SECONDS = 30.0  # and so is one that overruns the timeout by this much

_STUCK = ToolResult("The command's supervisor does not answer, so the outcome is unknown.", "unknown")
_GONE = ToolResult("The command's records are gone, so the outcome is unknown.", "unknown")


@frozen
class Command:
    argv: tuple[str, ...]
    timeout: float
    stdin: bytes | None = None
    merge_stderr: bool = False
    background: bool = False  # the call returns once it runs


async def run(command: Command, call: Execute, context: CallContext, launch: Launch) -> ToolResult:
    if not command.argv or any("\0" in word for word in command.argv):
        return ToolResult("The command is empty or holds a NUL character. Nothing was run.", "error")
    if not launch.sandbox:
        return await _run(command, call, context, launch)
    with launch.sandbox.git_files.guarded() as put_back:
        result = await _run(command, call, context, launch)
    return launch.sandbox.explain(result, put_back)


async def _run(command: Command, call: Execute, context: CallContext, launch: Launch) -> ToolResult:
    folder, was_taken = context.folder, False
    suppliers = [launcher.start, launcher.take]  # An idle supervisor may die just as it is taken.
    while not (command.background and await _runs_on(context)):
        if not (lock := await _lock(folder, context.stop)):
            return _STUCK
        with lock:
            if _has_begun(folder):
                return await _collect(folder, call.key, launch)
            if was_taken:  # The command itself may have deleted the markers.
                return _GONE
            if context.stop.is_set():
                return ToolResult("", "cancelled")
            if not suppliers:
                return ToolResult("The command's supervisor failed to start. Nothing was run.", "error")
            try:
                _set_out(folder, command)
                job = _job(command, call, context, launch)
                supervisor = suppliers.pop()()
            except OSError as error:
                return ToolResult(f"Could not start the command: {error}. Nothing was run.", "error")
            was_taken = await _supervise(supervisor, job, lock, context.stop)
    return _running(call)


async def recover(
    call: Execute, context: CallContext, launch: Launch, *, background: bool = False
) -> ToolResult | Finding:
    if background and await _runs_on(context):
        return _running(call)
    if not (lock := await _lock(context.folder, context.stop)):
        return "unknown"
    with lock:
        if not _has_begun(context.folder):
            return "not_started" if markers.never_started(str(context.folder)) else "unknown"
        result = await _collect(context.folder, call.key, launch)
    if result.outcome == "unknown":
        return "unknown"
    return launch.sandbox.explain(result) if launch.sandbox else result


async def stop(folder: Path, key: str, launch: Launch) -> ToolResult:
    """End the command of an earlier call, if it still runs, and collect what it left."""
    at_once = asyncio.Event()
    at_once.set()
    if not (lock := await _lock(folder, at_once)):
        return _STUCK
    with lock:
        return await _collect(folder, key, launch) if _has_begun(folder) else _GONE


async def _runs_on(context: CallContext) -> bool:
    """Whether a background command has started, and has lasted through its first moment."""
    settled = None
    while markers.is_locked(context.folder) and not context.stop.is_set():
        if settled is None and (context.folder / markers.STARTED).exists():
            settled = time.monotonic() + SETTLE_SECONDS
        if settled is not None and time.monotonic() >= settled:
            return True
        await asyncio.sleep(LOCK_POLL_SECONDS)
    return False


def _running(call: Execute) -> ToolResult:
    text = f'Running in the background. Use the process tool with id "{call.call_id}" to see its output or stop it.'
    return ToolResult(text)


def _has_begun(folder: Path) -> bool:
    """Meaningful only under the lock. A call that was stopped before its start has just the second marker."""
    return not {markers.STARTED, markers.ENDED}.isdisjoint(os.listdir(folder))


async def _lock(folder: Path, stop: asyncio.Event) -> BinaryIO | None:
    """Take the call's lock, waiting for a supervisor that has it. None if that one ignores a stop."""
    make_private(folder)
    polls_after_stop = 0
    while polls_after_stop < STOP_PATIENCE_SECONDS / LOCK_POLL_SECONDS:
        lock = os.fdopen(markers.create(f"{folder}/{markers.LOCK}"), "wb", buffering=0)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock
        except OSError as error:
            lock.close()
            if not isinstance(error, BlockingIOError):
                raise
        if stop.is_set():
            markers.write(f"{folder}/{markers.STOP}")
            polls_after_stop += 1
        await asyncio.sleep(LOCK_POLL_SECONDS)
    return None


def _set_out(folder: Path, command: Command) -> None:
    with suppress(FileNotFoundError):
        os.unlink(f"{folder}/{markers.STOP}")
    markers.write(f"{folder}/{markers.ENDING}", b" " * markers.ENDING_BYTES)
    if command.stdin is not None:
        markers.write(f"{folder}/{markers.INPUT}", command.stdin)


def _job(command: Command, call: Execute, context: CallContext, launch: Launch) -> dict[str, Any]:
    """All that the supervisor needs. It holds the environment, so it goes by socket and never to disk."""
    env, sandbox = {KEY_VARIABLE: call.key}, None
    if context.traceparent:
        env["TRACEPARENT"] = context.traceparent
    if launch.sandbox:
        scratch = context.folder.resolve().parent
        make_private(temporary := scratch / TEMPORARY)
        env |= launch.sandbox.variables(temporary)
        sandbox = launch.sandbox.plan(temporary, _servers(scratch))
    return {
        "folder": os.fsencode(context.folder.absolute()),
        "workspace": os.fsencode(launch.workspace.absolute()),
        "argv": [os.fsencode(word) for word in command.argv],
        "env": launch.variables | encoded(env),
        "timeout": command.timeout,
        "has_input": command.stdin is not None,
        "merge_stderr": command.merge_stderr,
        "background": command.background,
        "sandbox": sandbox,
    }


def _servers(scratch: Path) -> list[str]:
    """What the STARTED markers of the session's running background commands say."""
    started = (scratch / entry.name / markers.STARTED for entry in scratch.glob(f"{markers.BACKGROUND}/*"))
    return [markers.read(each) for each in started if markers.is_locked(each.parent) and each.exists()]


async def _supervise(supervisor: launcher.Handle, job: dict[str, Any], lock: BinaryIO, stop: asyncio.Event) -> bool:
    """Hand over the job and the lock, and wait until the supervisor is done or dead. False if it never took the job."""
    loop, channel, body = asyncio.get_running_loop(), supervisor.channel, marshal.dumps(job)
    answers, was_stopped = bytearray(), False

    async def listen() -> None:
        with suppress(ConnectionError):
            while len(answers) < (1 if job["background"] else 2) and (answer := await loop.sock_recv(channel, 1)):
                answers.extend(answer)

    done, stopped = loop.create_task(listen()), loop.create_task(stop.wait())
    try:
        # A descriptor that waits in a socket keeps its lock, so the lock is not free on the way either.
        with suppress(ConnectionError), lock:
            socket.send_fds(channel, [len(body).to_bytes(LENGTH_BYTES)], [lock.fileno()])
            await loop.sock_sendall(channel, body)
        await _first_of((done, stopped), job["timeout"] + TIMEOUT_PATIENCE_SECONDS)
        if was_stopped := not done.done():
            with suppress(OSError):
                channel.send(b"!")
            await _first_of((done,), STOP_PATIENCE_SECONDS)
        if not done.done():
            supervisor.process.kill()
        return bool(answers) or not done.done()
    finally:
        stopped.cancel()
        try:
            if done.cancel():  # The loop must have let go of the channel before that closes.
                await asyncio.wait((done,))
        finally:
            # A stop that came too late would be read as the start of the next job.
            (launcher.keep if len(answers) == 2 and not was_stopped else launcher.release)(supervisor)


async def _first_of(tasks: "tuple[asyncio.Task[Any], ...]", seconds: float) -> None:
    with suppress(TimeoutError):
        async with awake_timeout(seconds):
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)


async def _collect(folder: Path, key: str, launch: Launch) -> ToolResult:
    if not os.path.exists(f"{folder}/{markers.ENDED}"):
        await _end_survivors(folder, key)
    result = output.collect_at_once(folder, launch.redactor)
    return result or await asyncio.to_thread(output.collect, folder, launch.redactor)


async def _end_survivors(folder: Path, key: str) -> None:
    """A command without its supervisor has no timeout, and must not run on beside a second attempt."""
    marker, variable = markers.read(folder / markers.STARTED), f"{KEY_VARIABLE}={key}"
    if found := process_tree.survivors(marker, variable):
        births = {pid: process_tree.birth(pid) for pid in found}
        process_tree.send(signal.SIGTERM, found)
        await asyncio.sleep(GRACE_SECONDS)
        still_there = {pid for pid in found if births[pid] and process_tree.birth(pid) == births[pid]}
        process_tree.send(signal.SIGKILL, still_there | process_tree.survivors(marker, variable))

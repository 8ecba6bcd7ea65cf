"""The runner's side of a supervised call. `supervisor` explains the lock and the marks."""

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
from agentctl_shell.process.launch import Launch
from agentctl_shell.process.supervisor import GRACE_SECONDS, LENGTH_BYTES

KEY_VARIABLE = "AGENTCTL_CALL_KEY"
LOCK_POLL_SECONDS = 0.05  # only while waiting for the supervisor of an earlier process
RESTOCK_SECONDS = 0.01  # the next spare starts once this command has had the CPU to start
STOP_PATIENCE_SECONDS = 3.0  # a supervisor that takes longer to stop is stuck
TIMEOUT_PATIENCE_SECONDS = 30.0  # and so is one that overruns the timeout by this much

_STUCK = ToolResult("The command's supervisor does not answer, so the outcome is unknown.", "unknown")


@frozen
class Command:
    argv: tuple[str, ...]
    timeout: float
    stdin: bytes | None = None
    merge_stderr: bool = False


async def run(command: Command, call: Execute, context: CallContext, launch: Launch) -> ToolResult:
    if not command.argv or any("\0" in word for word in command.argv):
        return ToolResult("The command is empty or holds a NUL character. Nothing was run.", "error")
    folder = context.folder
    suppliers = [launcher.start, launcher.take]  # the spare may have died while it waited
    was_taken = False
    while lock := await _lock(context):
        with lock:
            if _has_begun(folder):
                return await _collect(call, folder, launch)
            if was_taken:  # the command itself may have deleted the marks
                return ToolResult("The command's records are gone, so the outcome is unknown.", "unknown")
            if context.stop.is_set():
                return ToolResult("", "cancelled")
            if not suppliers:
                return ToolResult("The command's supervisor failed to start. Nothing was run.", "error")
            try:
                _set_out(folder, command)
                job = _job(command, call, folder, launch)
                supervisor = suppliers.pop()()
            except OSError as error:
                return ToolResult(f"Could not start the command: {error}. Nothing was run.", "error")
            was_taken = await _supervise(supervisor, job, lock, context.stop)
    return _STUCK


async def recover(call: Execute, context: CallContext, launch: Launch) -> ToolResult | Finding:
    if not (lock := await _lock(context)):
        return "unknown"
    with lock:
        if not _has_begun(context.folder):
            return "not_started"
        result = await _collect(call, context.folder, launch)
    return "unknown" if result.outcome == "unknown" else result


def _has_begun(folder: Path) -> bool:
    """Meaningful only under the lock. A call that was stopped before its start has just the second mark."""
    return not {markers.STARTED, markers.ENDED}.isdisjoint(os.listdir(folder))


async def _lock(context: CallContext) -> BinaryIO | None:
    """Take the call's lock, waiting for a supervisor that has it. None if that one ignores a stop."""
    make_private(context.folder)
    path = str(context.folder / markers.LOCK)
    give_up = None
    while give_up is None or time.monotonic() < give_up:
        lock = os.fdopen(markers.create(path), "wb", buffering=0)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock
        except OSError as error:
            lock.close()
            if not isinstance(error, BlockingIOError):
                raise
        if context.stop.is_set() and give_up is None:
            markers.write(str(context.folder / markers.STOP))
            give_up = time.monotonic() + STOP_PATIENCE_SECONDS
        await asyncio.sleep(LOCK_POLL_SECONDS)
    return None


def _set_out(folder: Path, command: Command) -> None:
    (folder / markers.STOP).unlink(missing_ok=True)
    if command.stdin is not None:
        markers.write(str(folder / markers.INPUT), command.stdin)


def _job(command: Command, call: Execute, folder: Path, launch: Launch) -> dict[str, Any]:
    """All that the supervisor needs. It holds the environment, so it goes by socket and never to disk."""
    env = launch.variables() | {KEY_VARIABLE: call.key}
    sandbox = launch.sandbox.for_call() if launch.sandbox else None
    if sandbox:
        env["TMPDIR"] = os.fsdecode(sandbox["scratch"])
    return {
        "folder": os.fsencode(folder.resolve()),
        "workspace": os.fsencode(launch.workspace.absolute()),
        "argv": [os.fsencode(word) for word in command.argv],
        "env": {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
        "timeout": command.timeout,
        "has_input": command.stdin is not None,
        "merge_stderr": command.merge_stderr,
        "sandbox": sandbox,
    }


async def _supervise(supervisor: launcher.Supervisor, job: dict[str, Any], lock: BinaryIO, stop: asyncio.Event) -> bool:
    """Hand over the job and the lock, and wait until the supervisor is done or dead. False if it never took the job."""
    loop, channel = asyncio.get_running_loop(), supervisor.channel
    body = marshal.dumps(job)
    hung_up: asyncio.Future[None] = loop.create_future()
    answer = bytearray()

    def listen() -> None:
        with suppress(ConnectionError):
            if data := channel.recv(1):
                return answer.extend(data)
        loop.remove_reader(channel)
        return hung_up.set_result(None)

    stopped = loop.create_task(stop.wait())
    try:
        with suppress(ConnectionError):
            socket.send_fds(channel, [len(body).to_bytes(LENGTH_BYTES)], [lock.fileno()])
            await loop.sock_sendall(channel, body)
        lock.close()
        loop.add_reader(channel, listen)
        loop.call_later(RESTOCK_SECONDS, launcher.prepare)
        patience = job["timeout"] + TIMEOUT_PATIENCE_SECONDS
        await asyncio.wait((hung_up, stopped), timeout=patience, return_when=asyncio.FIRST_COMPLETED)
        if not hung_up.done():
            with suppress(OSError):
                channel.send(b"!")
            await asyncio.wait((hung_up,), timeout=STOP_PATIENCE_SECONDS)
        if not hung_up.done():
            supervisor.process.kill()
        return bool(answer) or not hung_up.done()
    finally:
        stopped.cancel()
        loop.remove_reader(channel)
        launcher.release(supervisor)


async def _collect(call: Execute, folder: Path, launch: Launch) -> ToolResult:
    if not (folder / markers.ENDED).exists():
        await _end_survivors(folder, call.key)
    return await asyncio.to_thread(output.collect, folder, launch.redactor)


async def _end_survivors(folder: Path, key: str) -> None:
    """A command without its supervisor has no timeout, and must not run on beside a second attempt."""
    leader, _, born = (folder / markers.STARTED).read_text(errors="replace").partition(" ")
    if not leader.isdecimal() or int(leader) <= 1:  # a mark torn by a loss of power
        return
    found = process_tree.survivors(int(leader), born, f"{KEY_VARIABLE}={key}")
    if found:
        births = {pid: process_tree.birth(pid) for pid in found}
        process_tree.send(signal.SIGTERM, found)
        await asyncio.sleep(GRACE_SECONDS)
        still_there = {pid for pid in found if births[pid] and process_tree.birth(pid) == births[pid]}
        process_tree.send(
            signal.SIGKILL, still_there | process_tree.survivors(int(leader), born, f"{KEY_VARIABLE}={key}")
        )

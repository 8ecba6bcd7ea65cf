"""Runs a hook and reads its verdict. What follows from a verdict is the core's business."""

import asyncio
import json
import os
import re
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, cast

from agentctl_core.inputs import Verdict
from agentctl_core.util.json import MAX_DEPTH, Json, dumps, is_too_deep, loads, well_formed
from agentctl_shell.process import process_tree
from agentctl_shell.process.launch import Launch
from agentctl_shell.timeouts import awake_timeout

MAX_OUTPUT_BYTES = 16 * 1024 * 1024  # of each stream
MAX_REASON_CHARACTERS = 4_000
DRAIN_SECONDS = 0.2  # for output, after the hook has exited and while something else holds its pipes
BLOCK_EXIT = 2

_REWRITES = {"before_tool": ("input",), "after_tool": ("output",)}
_BURIED_ANSWER = re.compile(r'^[ \t]*\{\s*"(?:block|input|output)"', re.MULTILINE)
_STDIN, _STDOUT, _STDERR = 0, 1, 2


class _Program(asyncio.SubprocessProtocol):
    """Tells an exit from the end of the output, which asyncio's own `wait` doesn't."""

    def __init__(self) -> None:
        self.exited = asyncio.Event()
        self.drained = asyncio.Event()
        self.output = {_STDOUT: bytearray(), _STDERR: bytearray()}
        self._open = {_STDOUT, _STDERR}

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if len(self.output[fd]) <= MAX_OUTPUT_BYTES:
            self.output[fd] += data

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._open.discard(fd)
        if not self._open:
            self.drained.set()

    def process_exited(self) -> None:
        self.exited.set()

    async def kill(self, transport: asyncio.SubprocessTransport) -> None:
        """End the hook and all that it has started, after a moment in which it can clean up."""
        leader = transport.get_pid()
        strays = process_tree.outside_group(leader)
        try:
            # The group gets its signal at one instant, or a shell would go on to its next command.
            process_tree.send(signal.SIGTERM, {-leader})
            process_tree.send(signal.SIGTERM, strays)
            await _briefly(self.exited)
        finally:
            process_tree.send(signal.SIGKILL, {-leader, *process_tree.outside_group(leader, strays)})
        await _briefly(self.exited)


async def run_program_hook(command: Sequence[str], payload: Json, timeout: float, launch: Launch) -> Verdict:
    if not command:
        return Verdict("crash", "its command is empty")
    program = _Program()
    try:
        code = await _run(program, command, dumps(payload) + b"\n", timeout, launch)
    except TimeoutError:
        return _timed_out(timeout)
    except (OSError, ValueError) as error:
        return Verdict("crash", launch.redactor.text(well_formed(f"it could not start: {error}")))
    stderr = launch.redactor.result(_decode(bytes(program.output[_STDERR])))
    reason = stderr.strip()[-MAX_REASON_CHARACTERS:]
    if code == 0:
        return _read_stdout(bytes(program.output[_STDOUT]), payload, launch)
    if code == BLOCK_EXIT:
        return Verdict("block", reason or f"{os.path.basename(command[0])} exited with code {BLOCK_EXIT}")
    ending = f"it exited with code {code}" if code > 0 else f"it was killed by signal {-code}"
    return Verdict("crash", f"{ending}: {reason}" if reason else ending)


async def _run(program: _Program, command: Sequence[str], stdin: bytes, timeout: float, launch: Launch) -> int:
    spawning = asyncio.create_task(
        asyncio.get_running_loop().subprocess_exec(
            lambda: program,
            *command,
            stdin=subprocess.PIPE,
            cwd=launch.workspace,
            env={**launch.env, "PWD": str(launch.workspace)},
            start_new_session=True,
        )
    )
    try:
        # Cancelled in mid-spawn, asyncio would kill only the leader, and then wait for its children.
        transport, _ = await asyncio.shield(spawning)
    except asyncio.CancelledError:
        with suppress(OSError, ValueError):
            transport, _ = await spawning
            await program.kill(transport)
            transport.close()
        raise
    pipe = cast(asyncio.WriteTransport, transport.get_pipe_transport(_STDIN))
    try:
        pipe.write(stdin)
        pipe.close()
        async with awake_timeout(timeout):
            await program.exited.wait()
        await _briefly(program.drained)
        return cast(int, transport.get_returncode())
    except BaseException:
        await program.kill(transport)
        raise
    finally:
        if pipe.get_write_buffer_size():  # something holds the pipe and doesn't read
            pipe.abort()
        transport.close()


async def _briefly(event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with awake_timeout(DRAIN_SECONDS):
            await event.wait()


def _decode(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace")


def _read_stdout(stdout: bytes, payload: Json, launch: Launch) -> Verdict:
    text = _decode(stdout).strip()
    if not text.startswith("{"):
        if _BURIED_ANSWER.search(text):
            return Verdict("crash", "it printed other text before its answer. Send that text to stderr")
        return Verdict()
    if len(stdout) > MAX_OUTPUT_BYTES:
        return Verdict("crash", f"it printed more than {MAX_OUTPUT_BYTES // 2**20} MiB")
    try:
        answer = loads(text)
    except ValueError as error:
        return Verdict("crash", f"it printed broken JSON: {error}")
    if is_too_deep(answer, MAX_DEPTH + 1):
        return Verdict("crash", f"its answer is nested more than {MAX_DEPTH} deep")
    return _read_answer(launch.redactor.json(answer), launch.redactor.json(payload))


def _read_answer(answer: Json, payload: Json) -> Verdict:
    usable = ("block", *_REWRITES.get(payload["on"], ()))
    if answer.keys().isdisjoint(usable):
        # An observer such as `tee` echoes its payload. Any other key may come from a guard that meant to block.
        if unknown := [key for key in answer if key not in payload or payload[key] != answer[key]]:
            wanted = " or ".join(f"`{key}`" for key in usable)
            return Verdict("crash", f"its answer has `{unknown[0][:100]}`, but {payload['on']} takes only {wanted}")
        return Verdict()
    if "block" in answer:
        if not isinstance(answer["block"], str):
            return Verdict("crash", "its `block` must be a string, the reason")
        return Verdict("block", answer["block"][:MAX_REASON_CHARACTERS])
    if not isinstance(answer.get("input", {}), dict):
        return Verdict("crash", "its `input` must be an object")
    if not isinstance(answer.get("output", ""), str):
        return Verdict("crash", "its `output` must be a string")
    return Verdict("rewrite", input=answer.get("input"), output=answer.get("output"))


def _timed_out(timeout: float) -> Verdict:
    return Verdict("crash", f"it timed out after {timeout:g} s")


async def run_callable_hook(function: Callable[[Json], Any], payload: Json, timeout: float) -> Verdict:
    from agentctl_shell.tools.python.tool import attempt

    try:
        async with awake_timeout(timeout):
            answer = await attempt(function, loads(dumps(payload)))  # a copy: the original is part of the state
    except TimeoutError:
        return _timed_out(timeout)
    if isinstance(answer, BaseException):
        return Verdict("crash", well_formed(f"it raised {type(answer).__name__}: {answer}"))
    return _read_returned(answer, payload)


def _read_returned(answer: object, payload: Json) -> Verdict:
    if answer is None:
        return Verdict()
    if not isinstance(answer, dict):  # `return False` comes from a guard that meant to block.
        return Verdict("crash", "it must return None, or a dict with `block`, `input` or `output`")
    if is_too_deep(answer, MAX_DEPTH + 1):
        return Verdict("crash", f"its answer is nested more than {MAX_DEPTH} deep")
    try:
        return _read_answer(loads(dumps(answer)), payload)
    except TypeError as error:
        return Verdict("crash", f"its answer is not JSON: {error}")

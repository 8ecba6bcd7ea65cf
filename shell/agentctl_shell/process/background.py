"""Finds, reads and stops the commands that run on after their call has returned.

Such a command is supervised like any other, and holds its call's lock for as long as it runs. The session's scratch
folder lists them, with one file for each that has the name of the call's folder and holds the call's id.
"""

import asyncio
from pathlib import Path

from agentctl_core.messages import ToolResult
from agentctl_shell import disk
from agentctl_shell.process import markers, output, supervised_call
from agentctl_shell.process.launch import Launch


def register(folder: Path, call_id: str) -> None:
    """Call this before the command starts, so that no crash leaves one that can't be found."""
    disk.make_private(folder.parent / markers.BACKGROUND)
    markers.write(str(folder.parent / markers.BACKGROUND / folder.name), call_id.encode())


def listed(scratch: Path) -> list[tuple[str, Path]]:
    """The id and the folder of each, oldest first."""
    entries = sorted(scratch.glob(f"{markers.BACKGROUND}/*"), key=lambda entry: entry.stat().st_mtime_ns)
    return [(entry.read_text(errors="replace"), scratch / entry.name) for entry in entries]


async def report(folder: Path, launch: Launch) -> str:
    """The end of the output, and whether the command still runs."""
    if not markers.is_locked(folder):
        return await stop(folder, launch)
    return _with_state(await asyncio.to_thread(output.so_far, folder, launch.redactor), "[Still running]")


async def stop(folder: Path, launch: Launch) -> str:
    key = folder.name.rpartition("-")[0]  # The executor names a folder by the call's key and attempt.
    result = await supervised_call.stop(folder, key, launch)
    match launch.sandbox.explain(result) if launch.sandbox else result:
        case ToolResult(text, "ok"):
            return _with_state(text, "[Exit code 0]")
        case ToolResult(text, "cancelled"):
            return _with_state(text, "[Stopped]")
        case other:
            return other.output


async def stop_all(scratch: Path, launch: Launch) -> None:
    await asyncio.gather(*(stop(folder, launch) for _, folder in listed(scratch)))


def _with_state(text: str, state: str) -> str:
    return f"{text}{state}" if not text or text.endswith("\n") else f"{text}\n{state}"

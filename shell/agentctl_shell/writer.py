"""The one thread on which a process changes users' files, in the order of the calls."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_T = TypeVar("_T")

_WRITER = ThreadPoolExecutor(1, "agentctl-writer")


async def in_turn(work: Callable[[], _T]) -> _T:
    return await asyncio.get_running_loop().run_in_executor(_WRITER, work)


async def settled() -> None:
    """Wait for a change that is under way: its thread goes on when its task is cancelled."""
    await in_turn(lambda: None)

"""Waiting for async work from code that isn't async."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

Returned = TypeVar("Returned")


def run_blocking(job: Coroutine[Any, Any, Returned]) -> Returned:
    """Ctrl-C cancels the job, and is raised once that has ended."""
    return _elsewhere(job) if _is_in_a_loop() else asyncio.run(job)


def _is_in_a_loop() -> bool:
    with suppress(RuntimeError):
        return asyncio.get_running_loop().is_running()
    return False


def _elsewhere(job: Coroutine[Any, Any, Returned]) -> Returned:
    """A thread has only one event loop, and a notebook's is running already."""
    started: Future[asyncio.Task[Returned]] = Future()

    async def watched() -> Returned:
        started.set_result(task := asyncio.create_task(job))
        return await task

    with ThreadPoolExecutor(1) as thread:
        ended = thread.submit(copy_context().run, asyncio.run, watched())
        try:
            return ended.result()
        except KeyboardInterrupt:
            with suppress(RuntimeError):  # The loop has just closed.
                started.result().get_loop().call_soon_threadsafe(started.result().cancel)
            raise

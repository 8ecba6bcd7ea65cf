"""Calling a user's function, sync or async, so that nothing it does harms the run."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any


async def attempt(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """What the function returns, or else the exception that it raises, even SystemExit."""
    try:
        if inspect.iscoroutinefunction(function):
            return await function(*arguments, **keywords)
        value = await _in_thread(lambda: function(*arguments, **keywords))
        return await value if inspect.isawaitable(value) else value
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        return error  # the function's own, such as from awaiting a task that it had cancelled
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        return error


def _in_thread(work: Callable[[], Any]) -> "asyncio.Future[Any]":
    """A daemon thread of its own: one that hangs holds up neither a pool nor the exit of the process."""
    loop = asyncio.get_running_loop()
    done: asyncio.Future[Any] = loop.create_future()

    def run() -> None:
        try:
            value = work()
        except BaseException as error:
            value = error
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(lambda: None if done.done() else done.set_result(value))

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return done

"""Python functions as the runner's tools. Each run makes its own, so no batch mixes two sessions."""

import asyncio
import contextvars
import inspect
import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from agentctl_core.effects import Execute
from agentctl_core.messages import ToolResult
from agentctl_core.util.json import Json
from agentctl_shell.ports import CallContext, Tool
from agentctl_shell.tools.python.convert import as_result, explain, structure
from agentctl_shell.tools.python.decorators import PythonTool
from agentctl_shell.tools.python.signatures import ToolContext


def bind(tool: PythonTool, session: str, workspace: Path, deps: object = None) -> Tool:
    return (BatchTool if tool.spec.batched else FunctionTool)(tool, session, workspace, deps)


class FunctionTool(Tool):
    def __init__(self, tool: PythonTool, session: str, workspace: Path, deps: object = None) -> None:
        self._function, self.spec, self._signature = tool.function, tool.spec, tool.signature
        self._session, self._workspace, self._deps = session, workspace, deps

    async def run(self, call: Execute, context: CallContext) -> ToolResult:
        try:
            arguments = self._arguments(deepcopy(call.input))  # the input belongs to the state
        except Exception as error:
            return ToolResult(f"Invalid arguments: {explain(error)}", "invalid")
        told = self._context(call, context)
        try:
            value = await self._call(arguments, told)
        except asyncio.CancelledError:
            told.stopped.set()
            raise
        if isinstance(value, BaseException):  # the model gets one line, and the tool's author needs the rest
            logging.getLogger("agentctl").debug("The tool %s raised an exception.", self.spec.name, exc_info=value)
        return as_result(value)

    def _arguments(self, input: Json) -> Any:
        return {name: structure(value, self._signature.types[name]) for name, value in input.items()}

    async def _call(self, arguments: Any, context: ToolContext) -> Any:
        return await attempt(self._function, **arguments, **self._context_argument(context))

    def _context_argument(self, value: object) -> dict[str, object]:
        return {self._signature.context: value} if self._signature.context else {}

    def _context(self, call: Execute, context: CallContext) -> ToolContext:
        loop, stopped = asyncio.get_running_loop(), threading.Event()

        def progress(text: str) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(context.progress, str(text))

        return ToolContext(
            key=call.key,
            call_id=call.call_id,
            attempt=call.attempt,
            session=self._session,
            workspace=self._workspace,
            stopped=stopped,
            progress=progress,
            deps=self._deps,
        )


class _Batch:
    def __init__(self) -> None:
        self.items: list[Any] = []
        self.contexts: list[ToolContext] = []
        self.task: asyncio.Task[Sequence[Any]] | None = None
        self.waiting = 0


class BatchTool(FunctionTool):
    """The runner starts the calls that are ready in one tick of the loop. The next tick hands them over together."""

    _open: _Batch | None = None

    def _arguments(self, input: Json) -> Any:
        return structure(input, *self._signature.types.values())

    async def _call(self, arguments: Any, context: ToolContext) -> Any:
        batch = self._open = self._open or _Batch()
        batch.task = batch.task or asyncio.create_task(self._hand_over(batch))
        position = len(batch.items)
        batch.items.append(arguments)
        batch.contexts.append(context)
        batch.waiting += 1
        try:
            return (await asyncio.shield(batch.task))[position]
        finally:
            batch.waiting -= 1
            if not batch.waiting:
                batch.task.cancel()
                self._open = None if self._open is batch else self._open

    async def _hand_over(self, batch: _Batch) -> Sequence[Any]:
        self._open, count = None, len(batch.items)
        items = dict.fromkeys(self._signature.types, batch.items)
        values = await attempt(self._function, **items, **self._context_argument(batch.contexts))
        if isinstance(values, list | tuple) and len(values) == count:
            return values
        wrong = TypeError(f"the tool ran, but did not return a list with one result for each of its {count} calls")
        return [values if isinstance(values, BaseException) else wrong] * count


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

"""One remote task, seen through to its end. After any doubt it is looked for, and never blindly sent again."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress

from a2a.client import A2AClientError
from a2a.types import a2a_pb2 as pb
from a2a.utils import errors
from google.protobuf.json_format import ParseError

from agentctl_core.effects import Execute
from agentctl_core.messages import ToolResult
from agentctl_core.util.text import derive
from agentctl_shell.errors import UsageError
from agentctl_shell.ports import CallContext
from agentctl_shell.tools.a2a.connection import REQUEST_S, Remote
from agentctl_shell.tools.a2a.marker import Marker
from agentctl_shell.tools.a2a.report import Report

PATIENCE_S = 60.0  # for an agent that has the task and can't be reached, as while it restarts
POLL_S = 0.5
CANCEL_S = 0.8  # a stopped tool has a second to return
COLD_CANCEL_S = 5.0  # after a crash, when the card has yet to be read

_FAULTS = (errors.A2AError, TimeoutError, ParseError, ValueError)
# The agent turned the message away. Any other error may have come after it began.
_REFUSALS = (
    *(errors.InvalidParamsError, errors.InvalidRequestError, errors.MethodNotFoundError),
    *(errors.ContentTypeNotSupportedError, errors.VersionNotSupportedError, errors.ExtensionSupportRequiredError),
)


class _UnknownOutcome(Exception):
    """Nobody can tell what became of the task."""


class Delegation:
    def __init__(self, remote: Remote, call: Execute, context: CallContext, marker: Marker) -> None:
        self._remote, self._call, self._context, self._marker = remote, call, context, marker
        self._context_id = derive(call.key, "context")
        self._report, self._told = Report(), ""
        self._in_touch_at = time.monotonic()

    async def run(self, timeout: float) -> ToolResult:
        """If this coroutine is cancelled, the process is leaving: the remote task goes on, to be found again."""
        work, stop = asyncio.create_task(self._see_through()), asyncio.create_task(self._context.stop.wait())
        try:
            done, _ = await asyncio.wait((work, stop), timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel()
            stop.cancel()
            await asyncio.wait((work, stop))
        if work in done:
            return work.result()
        fate = await self._cancel()
        if stop in done:
            return ToolResult(f"The call was cancelled. {fate}", "cancelled")
        return ToolResult(f"The remote agent took longer than {timeout:g} s. {fate}", "timeout")

    async def _see_through(self) -> ToolResult:
        try:
            while not self._report.is_settled:
                try:
                    await self._advance()
                except _FAULTS as error:
                    self._bear(error)
                if not self._report.is_settled:
                    await asyncio.sleep(POLL_S)
        except _UnknownOutcome as why:
            self._context.progress(str(why))
            return ToolResult(str(why), "unknown")
        return self._report.result(self._remote.url)

    def _bear(self, error: Exception) -> None:
        url, cause = self._remote.url, str(error) or type(error).__name__
        if not self._marker.may_be_sent:
            raise UsageError(f"The agent at {url} can't be used: {cause}")
        if isinstance(error, errors.TaskNotFoundError) or time.monotonic() - self._in_touch_at > PATIENCE_S:
            raise _UnknownOutcome(f"The task at {url} can't be followed: {cause}")
        self._tell(f"trying again: {cause}")

    async def _advance(self) -> None:
        remote, marker = self._remote, self._marker
        await remote.discover()
        if not marker.task and (marker.may_be_sent or self._call.attempt > 1) and (found := await self._find()):
            await marker.keep(task=found)
        if marker.task:
            await self._attach()
        elif not marker.may_be_sent or remote.is_repeatable:
            await self._send()
        else:
            raise _UnknownOutcome(f"The task may have reached {remote.url}, which lists no such task.")

    async def _find(self) -> str:
        """Not finding the task proves nothing: an agent may forget tasks, or rename contexts."""
        try:
            async with asyncio.timeout(REQUEST_S):
                listed = await self._remote.client.list_tasks(pb.ListTasksRequest(context_id=self._context_id))
        except A2AClientError:
            raise
        except (errors.A2AError, NotImplementedError):
            return ""
        return next((task.id for task in listed.tasks if task.context_id == self._context_id), "")

    async def _send(self) -> None:
        message = pb.Message(
            message_id=derive(self._call.key, "message"),
            context_id=self._context_id,
            role=pb.ROLE_USER,
            parts=[pb.Part(text=self._call.input["task"])],
        )
        is_first = not self._marker.may_be_sent
        await self._marker.keep()
        try:
            await self._follow(self._remote.client.send_message(pb.SendMessageRequest(message=message)))
        except _FAULTS as error:
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
            if is_first and not self._marker.task and (isinstance(error, _REFUSALS) or status in (401, 403, 413)):
                await self._marker.keep(may_be_sent=False)
            raise

    async def _attach(self) -> None:
        client, id = self._remote.client, self._marker.task
        async with asyncio.timeout(REQUEST_S):
            await self._note(pb.StreamResponse(task=await client.get_task(pb.GetTaskRequest(id=id))))
        if self._remote.streams and not self._report.is_settled:
            with suppress(errors.UnsupportedOperationError):  # it has ended just now
                await self._follow(client.subscribe(pb.SubscribeToTaskRequest(id=id)))

    async def _follow(self, items: AsyncIterator[pb.StreamResponse]) -> None:
        try:
            async for item in items:
                await self._note(item)
                if self._report.is_settled:
                    return
        finally:
            if self._report.task:  # a stream that was quiet was still in touch
                self._in_touch_at = time.monotonic()
            await items.aclose()  # type: ignore[attr-defined]

    async def _note(self, item: pb.StreamResponse) -> None:
        self._in_touch_at = time.monotonic()
        self._report.add(item)
        if self._report.task and not self._marker.task:
            await self._marker.keep(task=self._report.task)
        if not self._report.is_settled:
            self._tell(self._report.news)

    def _tell(self, news: str) -> None:
        if news != self._told:
            self._told = news
            self._context.progress(news)

    async def _cancel(self) -> str:
        if not self._marker.may_be_sent:
            return "Its task was never sent."
        with suppress(*_FAULTS, UsageError):
            async with asyncio.timeout(CANCEL_S if self._remote.is_discovered else COLD_CANCEL_S):
                await self._remote.discover()
                if id := self._marker.task or await self._find():
                    await self._remote.client.cancel_task(pb.CancelTaskRequest(id=id))
                    return "Its task was told to stop."
        return f"Its task may still be running at {self._remote.url}."

"""The A2A methods, as the official SDK's transports call them."""

from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from typing import Any, NoReturn

from a2a.server.context import ServerCallContext
from a2a.server.events.event_queue import Event
from a2a.server.request_handlers.request_handler import RequestHandler
from a2a.types import a2a_pb2 as pb
from a2a.utils import errors
from a2a.utils import task as paging
from a2a.utils.proto_utils import validate_proto_required_fields
from google.protobuf.json_format import MessageToDict, ParseDict, SerializeToJsonError

from agentctl.server.a2a.card import card
from agentctl.server.a2a.messages import UnsupportedPart
from agentctl.server.a2a.tasks import Tasks, UnknownTask, WrongState
from agentctl.views.formats.a2a import TaskView
from agentctl_core.util.json import Json
from agentctl_shell.errors import AgentctlError, StoreError, UsageError
from agentctl_shell.telemetry.variables import traceparent

DEFAULT_PAGE_SIZE = 50


def base_url(headers: Mapping[str, str]) -> str:
    """Where the client found this server, which behind a proxy or a tunnel is not where it listens."""
    return f"{'https' if headers.get('x-forwarded-proto') == 'https' else 'http'}://{headers.get('host', '')}"


@contextmanager
def _as_a2a_errors(wrong_state: type[errors.A2AError] = errors.UnsupportedOperationError) -> Iterator[None]:
    kinds: dict[type[AgentctlError], type[errors.A2AError]] = {
        UnknownTask: errors.TaskNotFoundError,
        WrongState: wrong_state,
        UnsupportedPart: errors.ContentTypeNotSupportedError,
        UsageError: errors.InvalidParamsError,
        AgentctlError: errors.InternalError,
    }
    try:
        yield
    except AgentctlError as error:
        raise next(theirs for ours, theirs in kinds.items() if isinstance(error, ours))(str(error)) from None


def _task(view: TaskView, history: Any = None) -> pb.Task:
    paging.validate_history_length(history)
    return paging.apply_history_length(ParseDict(view.task(), pb.Task()), history)


def _update(item: Json) -> Event:
    if "statusUpdate" in item:
        return ParseDict(item["statusUpdate"], pb.TaskStatusUpdateEvent())
    return ParseDict(item["artifactUpdate"], pb.TaskArtifactUpdateEvent())


class Handler(RequestHandler):
    def __init__(self, name: str, tasks: Tasks) -> None:
        self._name, self._tasks = name, tasks

    async def _send(self, params: pb.SendMessageRequest, context: ServerCallContext) -> TaskView:
        validate_proto_required_fields(params)
        paging.validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        try:
            request = MessageToDict(params)
        except (SerializeToJsonError, ValueError):
            raise UsageError("The message holds a number that is not finite. Send it as a string.") from None
        skill = (request.get("metadata", {}) | request["message"].get("metadata", {})).get("skill")
        headers = context.state["headers"]
        trace = traceparent({"TRACEPARENT": headers.get("traceparent", "")})
        return await self._tasks.send(request["message"], skill, base_url(headers), trace)

    async def on_message_send(self, params: pb.SendMessageRequest, context: ServerCallContext) -> pb.Task:
        with _as_a2a_errors():
            view = await self._send(params, context)
            if not params.configuration.return_immediately:
                async for _ in self._tasks.updates(view):
                    pass
            return _task(view, params.configuration)

    async def on_message_send_stream(
        self, params: pb.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _as_a2a_errors():
            view = await self._send(params, context)
            yield _task(view, params.configuration)
            async with aclosing(self._tasks.updates(view)) as items:
                async for item in items:
                    yield _update(item)

    async def on_subscribe_to_task(
        self, params: pb.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with _as_a2a_errors():
            view = await self._tasks.view(params.id, base_url(context.state["headers"]))
            if view.is_over:
                raise WrongState(f"Task {view.id} has ended. GetTask gives its result.")
            yield _task(view)
            async with aclosing(self._tasks.updates(view)) as items:
                async for item in items:
                    yield _update(item)

    async def on_get_task(self, params: pb.GetTaskRequest, context: ServerCallContext) -> pb.Task:
        with _as_a2a_errors():
            return _task(await self._tasks.get(params.id, base_url(context.state["headers"])), params)

    async def on_cancel_task(self, params: pb.CancelTaskRequest, context: ServerCallContext) -> pb.Task:
        with _as_a2a_errors(errors.TaskNotCancelableError):
            return _task(await self._tasks.cancel(params.id, base_url(context.state["headers"])))

    async def on_list_tasks(self, params: pb.ListTasksRequest, context: ServerCallContext) -> pb.ListTasksResponse:
        size = params.page_size if params.HasField("page_size") else DEFAULT_PAGE_SIZE
        paging.validate_page_size(size)
        with _as_a2a_errors():
            places = [_place(each) for each in await self._tasks.summaries() if _matches(each, params)]
        page = pb.ListTasksResponse(page_size=size, total_size=len(places))
        if params.page_token:
            if not (last := paging.decode_list_tasks_cursor(params.page_token)):
                raise errors.InvalidParamsError("That is not a pageToken of this server.")
            places = [each for each in places if each.sort_key() < last.sort_key()]
        for place in places[:size]:
            with suppress(UnknownTask, StoreError):  # one damaged journal doesn't hide the rest
                page.tasks.append(
                    _task(await self._tasks.view(place.task_id, base_url(context.state["headers"])), params)
                )
                if not params.include_artifacts:
                    page.tasks[-1].ClearField("artifacts")
        if len(places) > size:
            page.next_page_token = paging.encode_list_tasks_cursor(places[size - 1])
        return page

    async def _no_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> pb.AgentCard:
        return card(self._name, self._tasks.skills, base_url(context.state["headers"]))


def _place(summary: Json) -> paging.ListTasksCursor:
    return paging.ListTasksCursor(summary["updated"] * 1_000_000, summary["session"])


def _matches(summary: Json, params: pb.ListTasksRequest) -> bool:
    return (
        params.context_id in ("", summary["name"].context)
        and (not params.status or pb.TaskState.Name(params.status) == summary["state"])
        and summary["updated"] >= params.status_timestamp_after.ToMilliseconds()
    )

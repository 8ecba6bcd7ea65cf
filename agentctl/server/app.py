"""The HTTP application: the card, both bindings of A2A 1.0 and 0.3, and a session's events and blobs."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from email.utils import formatdate
from hashlib import sha256

from a2a.server.request_handlers.response_helpers import agent_card_to_dict, build_error_response
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from a2a.utils.errors import ContentTypeNotSupportedError
from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from agentctl.server.a2a.card import card
from agentctl.server.a2a.handler import Handler, base_url
from agentctl.server.a2a.tasks import Tasks
from agentctl.server.auth import refusal
from agentctl.views.formats import sse
from agentctl.views.formats.a2a import TEXT_SO_FAR
from agentctl_shell.errors import AgentctlError, StoreError, UsageError

CARD_MAX_AGE_S = 300


def application(name: str, tasks: Tasks) -> Starlette:
    started = formatdate(usegmt=True)

    async def get_card(request: Request) -> Response:
        shown = card(name, tasks.skills if request.auth else None, base_url(request.headers))
        response: Response = JSONResponse(agent_card_to_dict(shown))  # That adds the fields which 0.3 has.
        tag = f'"{sha256(response.body).hexdigest()[:32]}"'
        if tag in request.headers.get("if-none-match", ""):
            response = Response(status_code=304)
        caching = {"cache-control": f"private, max-age={CARD_MAX_AGE_S}", "vary": "Authorization"}
        response.headers.update(caching | {"etag": tag, "last-modified": started})
        return response

    async def call_method(request: Request) -> Response:
        """JSON without its Content-Type is still taken, since the token already shuts out a browser's forms."""
        if "json" not in request.headers.get("content-type", "json").lower():
            try:
                await request.json()
            except (ValueError, RecursionError):
                error = ContentTypeNotSupportedError("Send JSON, with `Content-Type: application/json`.")
                return JSONResponse(build_error_response(None, error))
        response: Response = await json_rpc.endpoint(request)
        return response

    async def get_events(request: Request) -> Response:
        last = request.headers.get("last-event-id") or request.query_params.get("after") or "0"
        if not re.fullmatch("[0-9]{1,18}", last):
            return refusal(400, "Last-Event-ID and `after` take the seq of an event.")
        view = await tasks.get(request.path_params["id"])
        if view.is_over and int(last) >= view.seq:
            return Response(status_code=204)  # which tells an EventSource to stop coming back
        return EventSourceResponse(_frames(tasks, view.id, int(last)), sep="\n")

    async def get_blob(request: Request) -> Response:
        try:
            data = await tasks.sessions.blob(str(tasks.name(request.path_params["id"])), request.path_params["digest"])
        except StoreError:
            return refusal(404, "The task has no such blob, or it can't be read.")
        return Response(data, media_type="application/octet-stream", headers={"x-content-type-options": "nosniff"})

    handler = Handler(name, tasks)
    [json_rpc] = create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True)
    routes = [
        Route(AGENT_CARD_WELL_KNOWN_PATH, get_card),
        Route("/sessions/{id}/events", get_events),
        Route("/sessions/{id}/blobs/{digest}", get_blob),
        Route("/", call_method, methods=["POST"]),
        *create_rest_routes(handler, enable_v0_3_compat=True),
    ]
    return Starlette(routes=routes, exception_handlers={AgentctlError: _refuse})


async def _refuse(request: Request, error: Exception) -> Response:
    return refusal(404 if isinstance(error, UsageError) else 500, str(error))


async def _frames(tasks: Tasks, session: str, after: int) -> AsyncGenerator[bytes, None]:
    async with aclosing(tasks.runs.follow(session, after)) as events:
        async for event in events:
            if event["type"] != TEXT_SO_FAR and event["seq"] >= after:  # not a delta that the journal has overtaken
                after = event["seq"]
                yield sse.encode([event])

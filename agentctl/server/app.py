"""The HTTP application: the card, both A2A bindings, and a session's events and blobs."""

import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from agentctl._version import __version__
from agentctl.server.a2a.card import CardSkill
from agentctl.server.a2a.handler import Handler, base_url
from agentctl.server.a2a.tasks import Tasks
from agentctl.server.auth import refusal
from agentctl.views.formats import sse
from agentctl.views.formats.a2a import TEXT_SO_FAR
from agentctl_core.util.json import Json
from agentctl_shell.errors import AgentctlError, StoreError, UsageError
from agentctl_shell.tools.a2a.protocol import REPEATABLE


def card(name: str, skills: Sequence[CardSkill], url: str) -> Json:
    repeatable = {"uri": REPEATABLE, "description": "A message that is sent again starts no second task."}
    return {
        "name": name,
        "description": f"{skills[0].description}. A message chooses a skill by its id, in metadata.skill.",
        "version": __version__,
        "supportedInterfaces": [
            {"url": url, "protocolBinding": binding, "protocolVersion": "1.0"} for binding in ("JSONRPC", "HTTP+JSON")
        ],
        "capabilities": {"streaming": True, "pushNotifications": False, "extensions": [repeatable]},
        "securitySchemes": {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
        "securityRequirements": [{"schemes": {"bearer": {}}}],
        "defaultInputModes": ["text/plain", "application/json", "image/png", "image/jpeg", "image/gif", "image/webp"],
        "defaultOutputModes": ["text/plain", "application/json"],
        "skills": [{"id": s.name, "name": s.name, "description": s.description, "tags": [s.name]} for s in skills],
    }


def application(name: str, tasks: Tasks) -> Starlette:
    async def get_card(request: Request) -> Response:
        return JSONResponse(card(name, tasks.skills, base_url(request.headers)))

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

    handler = Handler(tasks)
    routes = [
        Route(AGENT_CARD_WELL_KNOWN_PATH, get_card),
        Route("/sessions/{id}/events", get_events),
        Route("/sessions/{id}/blobs/{digest}", get_blob),
        *create_jsonrpc_routes(handler, "/"),
        *create_rest_routes(handler),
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

"""What every request passes first: the token, then the limit on its size. Only the card needs no token."""

from hmac import compare_digest

from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_REQUEST_BYTES = 8 * 2**20


def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": {"code": status, "message": message}}, status, headers)


class Authenticator:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        scope["auth"] = compare_digest(token.strip().encode(), self._token) and scheme.lower() == "bearer"
        if not scheme and (scope["method"], scope["path"]) == ("GET", AGENT_CARD_WELL_KNOWN_PATH):
            return await self._app(scope, receive, send)
        if not scope["auth"]:
            advice = "Send the server's token as `Authorization: Bearer TOKEN`."
            return await refusal(401, advice, {"www-authenticate": "Bearer"})(scope, receive, send)
        body, has_more = bytearray(), True
        while has_more:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            body += message.get("body", b"")
            has_more = message.get("more_body", False)
            if len(body) > MAX_REQUEST_BYTES:
                return await refusal(413, f"A request has up to {MAX_REQUEST_BYTES >> 20} MiB.")(scope, receive, send)
        unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]
        body.clear()

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, receive_again, send)

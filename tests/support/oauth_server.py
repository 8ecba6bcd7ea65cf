"""An MCP server behind its own authorization server, both built with the official SDK, in a thread on loopback."""

import secrets
import socket
import threading
import time
from contextlib import contextmanager

import uvicorn
from mcp.server.auth import provider as auth
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken
from starlette.requests import Request
from starlette.responses import JSONResponse

from support.user import until

ASSERTION = "a.signed.assertion"
MACHINE = {"client_id": "machine", "client_secret": "the-machines-own-secret"}


class Issuer:
    """Each refresh token works once."""

    def __init__(self, origin):
        self.origin, self.url = origin, f"{origin}/mcp"
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued, self.refreshes, self.sign_ins = [], 0, 0
        self.wanted_scope = None  # Calls of tools need this one too.

    def issue(self, client_id, scopes):
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        self.access[access] = auth.AccessToken(token=access, client_id=client_id, scopes=scopes, resource=self.url)
        self.refresh[refresh] = auth.RefreshToken(token=refresh, client_id=client_id, scopes=scopes)
        self.issued += [access, refresh]
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600, scope=" ".join(scopes))

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client.model_copy(update={"scope": "read write"})

    async def authorize(self, client, params):
        self.sign_ins += 1
        code, kept = secrets.token_hex(16), params.model_dump(exclude={"state"})
        self.codes[code] = auth.AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 300, **kept
        )
        return auth.construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return self.issue(client.client_id, code.scopes)

    async def load_refresh_token(self, client, token):
        return self.refresh.get(token)

    async def exchange_refresh_token(self, client, token, scopes):
        self.refreshes += 1
        return self.issue(client.client_id, self.refresh.pop(token.token).scopes)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    async def answer_first(self, request):
        """What the SDK's server lacks: the grants for machines, and a scope for some requests only."""
        body = await request.body()
        if request.url.path == "/token" and b"grant_type=client_credentials" in body:
            if not MACHINE.items() <= dict(await request.form()).items():
                return JSONResponse({"error": "invalid_client"}, 401)
            return JSONResponse(self.issue("machine", ["read"]).model_dump())
        if request.url.path == "/token" and b"jwt-bearer" in body and ASSERTION.encode() in body:
            return JSONResponse(self.issue("machine", ["read"]).model_dump())
        token = self.access.get(request.headers.get("authorization", "").removeprefix("Bearer "))
        if token and self.wanted_scope not in (None, *token.scopes) and b"tools/call" in body:
            challenge = f'Bearer error="insufficient_scope", scope="{self.wanted_scope}"'
            return JSONResponse({}, 403, {"www-authenticate": challenge})
        return None


def _application(issuer):
    settings = AuthSettings(
        issuer_url=issuer.origin,
        resource_server_url=issuer.url,
        validate_token_resource=True,
        required_scopes=["read"],
        client_registration_options=ClientRegistrationOptions(enabled=True),
        revocation_options=RevocationOptions(enabled=True),
    )
    server = MCPServer("vault", auth=settings, auth_server_provider=issuer, log_level="ERROR")

    @server.tool()
    def whoami() -> str:
        return f"You hold {get_access_token().token}"

    inner = server.streamable_http_app()

    async def application(scope, receive, send):
        if scope["type"] != "http":
            return await inner(scope, receive, send)
        request = Request(scope, receive)
        answer, unread = await issuer.answer_first(request), [{"type": "http.request", "body": await request.body()}]

        async def receive_again():
            return unread.pop() if unread else await receive()

        await (answer or inner)(scope, receive_again, send)

    return application


@contextmanager
def protected_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        issuer = Issuer(f"http://127.0.0.1:{listener.getsockname()[1]}")
        server = uvicorn.Server(uvicorn.Config(_application(issuer), log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        until(lambda: server.started)
        try:
            yield issuer
        finally:
            server.should_exit = True
            thread.join()

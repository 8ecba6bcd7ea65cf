"""Signing in to a server in a browser, and signing out."""

from collections.abc import Callable, Mapping, Sequence

from mcp.client import oauth

from agentctl_shell.config import Options
from agentctl_shell.config.validators import advice, quoted
from agentctl_shell.errors import AgentctlError, UsageError
from agentctl_shell.redaction import Redactor
from agentctl_shell.tools.mcp.connection import Server
from agentctl_shell.tools.mcp.oauth import Account
from agentctl_shell.tools.mcp.variables import keys_of

BROWSER_S = 300.0


class Login:
    def __init__(
        self, name: str, options: Options, env: Mapping[str, str], notify: Callable[[str], None], scopes: Sequence[str]
    ) -> None:
        if name not in options.mcp_servers:
            known = f"{advice(name, list(options.mcp_servers))} " if options.mcp_servers else ""
            raise UsageError(f"No MCP server is named {quoted(name)}. {known}Give its --mcp-config or its --url.")
        self._scopes, self._has_signed_in = scopes, False
        self._redactor = Redactor([*options.secrets, *keys_of(options.mcp_servers, env)])
        self._server = Server(name, options, env, self._redactor, notify, self._in_browser)
        if not self._server.account:
            raise UsageError(f"The MCP server `{name}` has no sign-in: it is a program, or has its key in its config.")
        self._account: Account = self._server.account

    async def _in_browser(self, auth: oauth.UserAuth, challenge: oauth.Challenge | None) -> None:
        if self._scopes:
            asked = challenge or oauth.Challenge(server_url=auth.server_url)
            more = {"error": "insufficient_scope", "scope": " ".join((*asked.scopes, *self._scopes))}
            challenge = oauth.Challenge(server_url=auth.server_url, params=asked.params | more)
        await oauth.authorize_in_browser(auth, challenge, timeout=BROWSER_S)
        self._has_signed_in = True

    async def sign_in(self) -> int:
        """Returns the number of the server's tools. It connects first, since a refusal says which scopes are needed."""
        try:
            link = self._server.link(BROWSER_S)
            await link.ready()
            if not self._has_signed_in and not self._account.is_machine:
                await self._account.auth.authorize()
        except (AgentctlError, oauth.OAuthError) as error:
            raise self._told(error) from None
        finally:
            await self._server.close()
        return len(link.tools)

    async def sign_out(self) -> bool | None:
        """Whether the tokens were revoked as well as deleted, or None if there were none."""
        try:
            return await self._account.auth.delete_tokens() if await self._account.auth.get_tokens() else None
        except oauth.OAuthError as error:
            raise self._told(error) from None

    def _told(self, error: Exception) -> AgentctlError:
        told = self._account.explain(error) or error
        assert isinstance(told, AgentctlError)
        return type(told)(self._redactor.text(told.notice.text), told.notice.hint)

"""OAuth for a server over HTTP. The SDK speaks it, and shares a refresh between processes under a lock in its store.

A run never opens a browser: it uses and refreshes what `login` has stored, or fails with the command to type.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import httpx2
from mcp.client import oauth

from agentctl_core.util.json import Json
from agentctl_shell import paths
from agentctl_shell.config.validators import printable
from agentctl_shell.errors import AgentctlError, Hint, Unavailable, UsageError
from agentctl_shell.redaction import Redactor
from agentctl_shell.tools.mcp.transports import http_client
from agentctl_shell.tools.mcp.variables import OAUTH_KEYS

_MACHINE_GRANTS = ("client_credentials", "jwt_bearer")
_CURVE_ALGORITHMS = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}


class _TokenStore:
    """Every token passes through here before it is used, so this is where the redactor learns of it."""

    def __init__(self, env: Mapping[str, str], redactor: Redactor, *, is_shared: bool) -> None:
        self._folder, self._redactor, self._is_shared = paths.state_dir(env) / "oauth", redactor, is_shared
        self._store: oauth.OAuthStore = (
            oauth.FileOAuthStore(self._folder, encryption_key=None) if is_shared else oauth.InMemoryOAuthStore()
        )

    async def get(self, key: oauth.StoreKey, /) -> str | None:
        if self._is_shared and not self._folder.exists():  # A server that wants no token needs no writable home.
            return None
        return self._learn(key, await self._store.get(key))

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        return await self._store.compare_and_set(key, expected, self._learn(key, value), ttl)

    def _learn(self, key: oauth.StoreKey, value: str | None) -> str | None:
        if value and key.kind.endswith("tokens") and (tokens := oauth.StoredTokens.model_validate_json(value).tokens):
            secret = tokens.client.client_secret if tokens.client else None
            keys = (tokens.access_token, tokens.refresh_token, tokens.extra.get("id_token"), secret)
            self._redactor.add(*(each for each in keys if isinstance(each, str)))
        return value


class Account:
    """The tokens of one server. `login_options` are those with which `login` finds that server."""

    def __init__(
        self,
        name: str,
        table: Json,
        env: Mapping[str, str],
        redactor: Redactor,
        login_options: Sequence[str] = (),
        browser: oauth.AuthorizationHandler | None = None,
    ) -> None:
        self._name, self._table, self._login_options = name, table, login_options
        self.is_machine, url = table.get("grant") in _MACHINE_GRANTS, table["url"].strip()
        try:
            app = oauth.OAuthApp(
                "agentctl",
                store=_TokenStore(env, redactor, is_shared=not self.is_machine),
                authorization_handler=browser,
                client_metadata_url=table.get("client_metadata_url"),
                server_settings={url: self._settings()},
                http_client_factory=partial(http_client, env),
            )
            self.auth = app.auth(url, user_id="local")
        except (ValueError, oauth.OAuthError) as error:
            raise UsageError(f"The MCP server `{name}` did not start: {printable(str(error))}.") from None

    def _settings(self) -> oauth.ServerSettings:
        table = self._table
        return oauth.ServerSettings(
            client=self._client(),
            issuer=table.get("issuer"),
            grant=self._grant(),
            scopes=table.get("scopes", [] if self.is_machine else None),
            redirect_uri=table.get("redirect_uri"),
            # An address that the user has registered can't vary with the issuer.
            allow_fixed_redirect_uri="redirect_uri" in table,
            skip_issuer_metadata_validation=table.get("skip_issuer_check", False),
        )

    def _grant(self) -> oauth.Grant | None:
        if self._table.get("grant") != "jwt_bearer":
            return oauth.client_credentials if self.is_machine else None
        token: str = self._table.get("assertion_token", "").strip()
        if not token or "issuer" not in self._table:
            raise ValueError("its `grant` needs an `assertion_token`, and the `issuer` that is to get it")

        async def assertion(context: oauth.GrantContext) -> str:
            return token

        return oauth.jwt_bearer(assertion)

    def _client(self) -> oauth.RegisteredClient | None:
        table, needs_credentials = self._table, self._table.get("grant") == "client_credentials"
        if "client_id" not in table:
            if needs_credentials or table.keys() & {"client_secret", "private_key"}:
                raise ValueError("its credentials need a `client_id`")
            return None
        if "issuer" not in table:
            raise ValueError("its `client_id` needs an `issuer`, the only authorization server that is to get it")
        secret, key = table.get("client_secret", "").strip(), table.get("private_key", "").strip()
        if (secret and key) or (needs_credentials and not (secret or key)):
            raise ValueError("give it either a `client_secret` or a `private_key`")
        return oauth.RegisteredClient(
            issuer=table["issuer"],
            client_id=table["client_id"].strip(),
            client_secret=secret or None,
            assertion_provider=_signer(table["client_id"].strip(), key) if key else None,
        )

    def answers(self, response: httpx2.Response) -> bool:
        """Whether this is a refusal that another token may mend."""
        return oauth.Challenge.from_response(response, self.auth.server_url) is not None

    def explain(self, error: BaseException) -> AgentctlError | None:
        """For an error of OAuth, after which the server has not acted on the request."""
        if not isinstance(error, oauth.OAuthError):
            error = error.__cause__ or error
        # What follows the first sentence is advice for the SDK's programmers.
        server, cause = f"The MCP server `{self._name}`", printable(str(error)).partition(". ")[0].rstrip(".")
        match error:
            case oauth.OAuthUnavailableError():
                return Unavailable(f"{server} can't be signed in to just now. {cause}.")
            case oauth.AuthorizationRequiredError(challenge=challenge) if not self.is_machine:
                scopes = challenge.scopes if challenge and challenge.insufficient_scope else ()
                more = [f"--scope={printable(scope)}" for scope in scopes]
                need = "more permissions" if scopes else "a sign-in, or a key in its `headers` (HTTP 401)"
                hint = Hint("To sign in", "login", self._name, *self._login_options, *more)
                return UsageError(f"{server} needs {need}.", hint)
            case oauth.PreRegistrationRequiredError():
                return UsageError(
                    f"{server} takes only clients that are registered by hand. Register one at "
                    f"{printable(error.issuer)}, and give the server its `issuer`, `client_id` and `redirect_uri`."
                )
            case oauth.OAuthError(reason="issuer_mismatch") if not isinstance(error, oauth.AuthorizationFailedError):
                return UsageError(
                    f"{server} could not be signed in to. {cause}. If you trust it, set `skip_issuer_check`."
                )
            case oauth.OAuthError():
                keys = ", ".join(f"`{key}`" for key in ("url", *OAUTH_KEYS) if key in self._table)
                remedy = "Try again." if isinstance(error, oauth.AuthorizationFailedError) else f"Check its {keys}."
                return UsageError(f"{server} could not be signed in to. {cause}. {remedy}")
        return None


def _signer(client_id: str, pem: str) -> oauth.AssertionProvider:
    from cryptography.hazmat.primitives.asymmetric import ec, rsa
    from cryptography.hazmat.primitives.serialization import load_pem_private_key
    from mcp.client.auth.extensions.client_credentials import SignedJWTParameters

    try:
        key = load_pem_private_key(pem.encode(), None)
    except (ValueError, TypeError):
        key = None
    curve = key.curve.name if isinstance(key, ec.EllipticCurvePrivateKey) else ""
    if not (algorithm := "RS256" if isinstance(key, rsa.RSAPrivateKey) else _CURVE_ALGORITHMS.get(curve)):
        raise ValueError("its `private_key` must be the text of an RSA or EC key in PEM form, without a password")
    signed = SignedJWTParameters(issuer=client_id, subject=client_id, signing_key=pem, signing_algorithm=algorithm)
    return signed.create_assertion_provider()

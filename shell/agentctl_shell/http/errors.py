"""Faults of the network as failures that name the URL, the cause and the remedy."""

import ssl
from collections.abc import Iterator

import attrs
import httpx

from agentctl_core.pieces import ErrorKind, Failure
from agentctl_shell.http.client import BadSetting

FAULTS = (httpx.RequestError, OSError)  # TimeoutError is an OSError


def shown_url(url: str) -> str:
    """Without the query, which may hold a token."""
    return url.partition("?")[0][:300]


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _cause(error: Exception) -> str:
    if any(isinstance(each, ConnectionRefusedError) for each in _chain(error)):
        return "the connection was refused"
    return next((str(each) for each in _chain(error) if str(each)), type(error).__name__).rstrip(".")


def network_failure(error: Exception, url: str, *, idle_timeout: float, streaming: bool = False) -> Failure:
    """`streaming` says that a 2xx stream had begun."""
    url, cause = shown_url(url), _cause(error)
    if isinstance(error, TimeoutError):
        message = f"{url} sent nothing of its reply for {idle_timeout:g} s. If the model is slow, raise --idle-timeout."
        return Failure("timeout", message, retryable=True, broke_stream=streaming)
    if isinstance(error, BadSetting | httpx.LocalProtocolError):
        return Failure("invalid_request", f"Can't send a request to {url}: {cause}.")
    if untrusted := next((each for each in _chain(error) if isinstance(each, ssl.SSLCertVerificationError)), None):
        remedy = "Check the URL; for a private certificate authority, set SSL_CERT_FILE to its PEM file."
        return Failure("network", f"The certificate of {url} is not trusted: {untrusted.verify_message}. {remedy}")
    if isinstance(error, httpx.ProxyError):
        message = f"The proxy refused to reach {url}: {cause}. Check HTTPS_PROXY, or list the host in NO_PROXY."
        return Failure("network", message, retryable=not cause.startswith("4"))
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        message = f"Can't connect to {url}: {cause}. Check the URL, any proxy, and that the server is running."
        return Failure("timeout" if isinstance(error, httpx.ConnectTimeout) else "network", message, retryable=True)
    message = f"The reply from {url} broke off: {cause}. If this goes on, check the server and any proxy before it."
    kind: ErrorKind = "protocol" if isinstance(error, httpx.DecodingError) else "network"
    return Failure(kind, message, retryable=True, broke_stream=streaming)


def with_remedy(failure: Failure, remedy: str) -> Failure:
    return attrs.evolve(failure, message=f"{failure.message.rstrip('.')}. {remedy}")


def not_found_failure(failure: Failure, url: str) -> Failure:
    return with_remedy(failure, f"Check the model's name and the base URL: the request went to {shown_url(url)}")


def redirect_failure(response: httpx.Response, url: str) -> Failure:
    target = shown_url(response.headers.get("location", "")) or "nowhere"
    return Failure(
        "invalid_request",
        f"{shown_url(url)} redirects to {target!r} (HTTP {response.status_code}). Redirects are not followed, because "
        "the key would go along. If you trust that address, use it in the base URL.",
    )

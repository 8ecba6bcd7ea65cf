"""Patterns for hosts, as in `fetch(*.python.org)`.

A name says nothing of where it leads, so a private address must be spelt out by a pattern of its own.
"""

import ipaddress
from collections.abc import Iterable
from urllib.parse import urlsplit

from agentctl_core.permissions.patterns import binding
from agentctl_core.settings import Rules
from agentctl_core.util import globs


def host_of(url: str) -> str | None:
    """In lower case and ASCII, without port or final dot. None if there is none, or if readers could disagree."""
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").rstrip(".")
    except ValueError:
        return None
    is_plain = host.isascii() and not any(char in "\\%" or char <= " " for char in parts.netloc.rpartition("@")[2])
    return host if host and is_plain and "\\" not in parts.netloc else None


def matches(patterns: Iterable[str], host: str) -> bool:
    return any(globs.matches_text(pattern.lower().strip("[]").rstrip("."), host) for pattern in patterns)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        return None
    if isinstance(address, ipaddress.IPv6Address):
        return address.ipv4_mapped or address.sixtofour or address
    return address


def is_unspelt(allowed: Iterable[str | None], host: str, address: str) -> bool:
    """Whether the address is private, and no allow pattern spells it out. `localhost` spells a loopback address."""
    found = _address(address)
    if found is None or (found.is_global and not found.is_multicast):
        return False
    spelt = [pattern for pattern in allowed if pattern and not pattern.startswith("*")]
    return not matches(spelt, str(found)) and not (found.is_loopback and host == "localhost" and matches(spelt, host))


def objection(rules: Rules, tool: str, asked_host: str, host: str, address: str) -> str | None:
    """Why the tool may not connect to `host` at this address. The call for `asked_host` itself has been admitted."""
    deny, ask, allow = (binding(each, tool) for each in (rules.deny, rules.ask, rules.allow))
    if any(matches(filter(None, deny), each) for each in (host, address)):
        return f"A permission rule denies {host}."
    is_asked = None in ask or matches(filter(None, ask), host)
    if host != asked_host and (is_asked or not (None in allow or matches(filter(None, allow), host))):
        return f"It leads to {host}, which no rule allows. Call {tool} with that address to ask for it."
    is_approved_as_written = host == asked_host and (host == "localhost" or _address(host) is not None)
    if is_unspelt(allow, host, address) and not is_approved_as_written:
        return f"{host} is at the private address {address}, which needs the rule `{tool}({address})`."
    return None

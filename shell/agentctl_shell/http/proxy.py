"""Which proxy a request goes through, if any."""

import ipaddress
import socket
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit


def is_loopback(host: str) -> bool:
    """Whether the host is this machine. A proxy would read such a request, and could not even deliver it."""
    host = host.lower().strip("[]").removesuffix(".")
    with suppress(OSError, ValueError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # The resolver also takes short forms such as 127.1.
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host}".endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def proxy_for(url: str, env: Mapping[str, str]) -> str | None:
    def setting(name: str) -> str:
        return env.get(name, env.get(name.upper(), "")).strip()

    parts = urlsplit(url)
    proxy, host = setting(f"{parts.scheme}_proxy") or setting("all_proxy"), parts.hostname or ""
    if not proxy or is_loopback(host):
        return None
    port = parts.port or (443 if parts.scheme == "https" else 80)
    exempt = setting("no_proxy").lower().replace(",", " ").split()
    return None if any(_covers(entry, host, port) for entry in exempt) else proxy


def _covers(entry: str, host: str, port: int) -> bool:
    """Whether an entry of NO_PROXY (*, a domain, an address or a range, perhaps with a port) covers the host."""
    entry = entry.removesuffix(f":{port}").strip("[]")
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        return entry == "*" or f".{host}".endswith("." + entry.lstrip("*."))

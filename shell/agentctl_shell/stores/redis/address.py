"""What a redis:// URL says."""

import os
import re
from collections.abc import Mapping
from urllib.parse import parse_qsl, urlsplit

from attrs import frozen

from agentctl_shell.errors import UsageError
from agentctl_shell.stores.base import LEASE_S

LEASE_BOUNDS_S = (1, 3600)
_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_OWN = ("prefix", "lease", "expire", "blobs", "durable")


@frozen
class Address:
    url: str  # for redis-py alone: it may hold a password
    shown: str  # for messages
    tls_files: dict[str, str]
    prefix: str
    lease_s: float
    expire_s: float  # 0 for never
    blobs: str  # a folder, an s3:// URL, or nothing
    is_vouched_for: bool  # the user says that the server keeps its writes in some way that it doesn't show


def parse(url: str, env: Mapping[str, str]) -> Address:
    """No error repeats a part of the URL: in one that is badly escaped, any part may be a password."""
    try:
        parts = urlsplit(url)
        port = 6379 if parts.port is None else parts.port
    except ValueError:
        raise _malformed() from None
    host = parts.hostname
    if not host or not port or not re.fullmatch(r"/?[0-9]{0,5}", parts.path) or "@" in parts.query or "#" in url:
        raise _malformed()
    query = dict(parse_qsl(parts.query.replace("+", "%2B"), keep_blank_values=True))  # in a path, + is no space
    known = (*_OWN, *(_TLS_FILES if parts.scheme == "rediss" else ()))
    if query.keys() - set(known):
        raise UsageError(f"The store's URL has a setting that is not known. These are: {', '.join(known)}.")
    if not re.fullmatch(r"(?!\.+$)[A-Za-z0-9._-]{1,64}", prefix := query.get("prefix", "agentctl")):
        raise UsageError("The `prefix` in the store's URL takes up to 64 letters, digits, '.', '_' and '-'.")
    lease_s, (shortest, longest) = _seconds(query, "lease", LEASE_S), LEASE_BOUNDS_S
    if not shortest <= lease_s <= longest:
        raise UsageError(f"The `lease` in the store's URL must be from {shortest} to {longest} seconds.")
    if "expire" in query and not _seconds(query, "expire", 0):
        raise UsageError("The `expire` in the store's URL must be more than 0. To keep sessions, leave it out.")
    if query.get("durable", "yes") != "yes":
        raise UsageError("The `durable` in the store's URL can only be `yes`. Otherwise, leave it out.")
    for name in _TLS_FILES:
        if name in query and not os.path.isfile(query[name]):
            raise UsageError(f"The `{name}` in the store's URL names no file. Check its path.")
    return Address(
        url=url.partition("?")[0],
        shown=f"{parts.scheme}://{f'[{host}]' if ':' in host else host}:{port}/{int(parts.path.lstrip('/') or 0)}",
        tls_files={name: query[name] for name in _TLS_FILES if name in query},
        prefix=prefix,
        lease_s=lease_s,
        expire_s=_seconds(query, "expire", 0),
        blobs=_blobs(query.get("blobs") or env.get("AGENTCTL_BLOBS", "")),
        is_vouched_for="durable" in query,
    )


def _malformed() -> UsageError:
    return UsageError(
        "The store's URL is malformed. Write redis://[USER:PASSWORD@]HOST[:PORT][/DB], and percent-encode any "
        "'/', '?', '#' or '@' in the password or a setting."
    )


def _seconds(query: Mapping[str, str], name: str, default: float) -> float:
    if name not in query:
        return default
    if not (found := re.fullmatch(r"(\d{1,6}(?:\.\d+)?)([smhdw]?)", query[name])):
        raise UsageError(f"The `{name}` in the store's URL takes a number and a unit (s, m, h, d or w), such as 30s.")
    return float(found[1]) * _UNIT_SECONDS[found[2]]


def _blobs(location: str) -> str:
    location = location.removeprefix("file://")
    if location and not re.fullmatch(r"/+[^/].*|s3://[\w.-]+(/[^?#@]*)?", location):
        raise UsageError("Blobs go to a folder, given by its absolute path, or to s3://BUCKET/PREFIX.")
    return location.rstrip("/")

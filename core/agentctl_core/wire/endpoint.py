"""Where a request goes, and how that server bends its dialect."""

from collections.abc import Mapping
from typing import Any

from attrs import frozen

from agentctl_core.util.mappings import EMPTY


@frozen(repr=False)  # A repr would show the key.
class Endpoint:
    dialect: str
    base_url: str
    key: str | None = None
    headers: Mapping[str, str] = EMPTY  # override the dialect's, whatever their case; "" removes one
    query: Mapping[str, str] = EMPTY
    extra_body: Mapping[str, Any] = EMPTY  # merged into the body; None removes a field, and `tools` are added
    key_header: str | None = None  # such as "api-key": the bare key goes there instead, or to each of several
    quirks: frozenset[str] = frozenset()
    on_vertex: bool = False  # Google's cloud takes a bearer token, and the model's name in the path


@frozen(repr=False)  # A repr would show the key.
class HttpRequest:
    method: str
    url: str
    headers: dict[str, str]  # with lower-case names
    body: bytes

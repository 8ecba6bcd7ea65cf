"""The providers' dialects, without I/O: requests become bytes, and bytes become pieces.

Each dialect has a `request` module with a `Writer` and a `reply` module with a `Reader`.
Only those of the dialect in use are imported.
"""

from agentctl_core.wire.decoder import Decoder
from agentctl_core.wire.encoder import Encoder, models_request, parse_models
from agentctl_core.wire.endpoint import DIALECTS, QUIRKS, Endpoint, HttpRequest
from agentctl_core.wire.errors import classify

__all__ = [
    "DIALECTS",
    "QUIRKS",
    "Decoder",
    "Encoder",
    "Endpoint",
    "HttpRequest",
    "classify",
    "models_request",
    "parse_models",
]

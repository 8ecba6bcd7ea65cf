"""The providers' dialects, without I/O: requests become bytes, and bytes become pieces.

It may import `effects` and all below that. Read `dialect` first, then `encoder` and `decoder`.
"""

from agentctl_core.wire.decoder import Decoder
from agentctl_core.wire.dialect import DIALECTS
from agentctl_core.wire.endpoint import QUIRKS

__all__ = ["DIALECTS", "QUIRKS", "Decoder"]

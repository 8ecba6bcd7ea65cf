"""Events as JSON lines."""

import re
from collections.abc import Iterable

from agentctl_core.util.json import Json, dumps

# JSON allows these raw, but terminals obey DEL and C1 controls, and some readers split lines at U+0085, U+2028, U+2029.
_UNSAFE = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]")


def encode(events: Iterable[Json]) -> bytes:
    # One at a time, since each result of orjson holds on to 4 KB.
    buffer = bytearray()
    for event in events:
        buffer += dumps(event)
        buffer += b"\n"
    lines = bytes(buffer)
    if lines.isascii() and b"\x7f" not in lines:
        return lines
    return _UNSAFE.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), lines)

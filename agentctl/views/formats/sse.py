"""Events as server-sent events."""

from collections.abc import Iterable

from agentctl.views.formats import jsonl
from agentctl_core.events import DELTA_TYPES
from agentctl_core.util.json import Json


def encode(events: Iterable[Json]) -> bytes:
    """Only a durable event has an id, so Last-Event-ID always names a place in the journal."""
    return b"".join(map(_frame, events))


def _frame(event: Json) -> bytes:
    id = b"" if event["type"] in DELTA_TYPES else b"id: %d\n" % event["seq"]
    return b"%bevent: %b\ndata: %b\n" % (id, event["type"].encode(), jsonl.encode([event]))

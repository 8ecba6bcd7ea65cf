"""The public events. Each is declared once, in `run`, `turn` or `tool`.

That declaration gives its payload, its JSON Schema, its part of docs/events.md, the fields that replay ignores, and a
line for views. It may import `facts` and all below that. Read `fields` first.
"""

from agentctl_core.events.envelope import (
    DELTA_TYPES,
    TYPES,
    VERSION,
    durable,
    ephemeral,
    is_run_open,
    payload,
    timestamp,
)

__all__ = ["DELTA_TYPES", "TYPES", "VERSION", "durable", "ephemeral", "is_run_open", "payload", "timestamp"]

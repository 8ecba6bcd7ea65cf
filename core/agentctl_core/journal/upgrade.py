"""Brings what an earlier release stored up to what today's would have stored. The files themselves never change."""

from agentctl_core.util.json import Json

# The first release knew these traits by a tool's name.
_TRAITS: dict[str, Json] = {"grep": {"searches": True}, "find": {"searches": True}, "delegate": {"subject": "agent"}}


def upgraded_settings(stored: Json) -> Json:
    if "policy" in stored:
        return stored
    return stored | {"tools": [spec | _TRAITS.get(spec["name"], {}) for spec in stored.get("tools", ())]}

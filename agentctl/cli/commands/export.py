"""`agentctl export`."""

from agentctl.cli.context import Given, SessionId, with_sessions, with_store_options
from agentctl.terminal.console import put


@with_store_options
def export(session: SessionId, *, given: Given) -> None:
    """Print a session as a fixture, for `replay`."""
    with_sessions(given, lambda sessions: sessions.export(session, put))

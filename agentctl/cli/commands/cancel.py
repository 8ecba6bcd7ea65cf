"""`agentctl cancel`."""

from agentctl.cli.context import Given, SessionId, with_sessions, with_store_options
from agentctl.terminal.console import tell


@with_store_options
def cancel(session: SessionId, *, given: Given) -> None:
    """Stop a session and its commands. It can be resumed."""
    if (status := with_sessions(given, lambda sessions: sessions.cancel(session))) != "cancelled":
        tell(f"Session {session} had ended already: {status}.")

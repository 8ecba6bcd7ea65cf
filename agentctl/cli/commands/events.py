"""`agentctl events`."""

from typing import Annotated, Literal

import typer

from agentctl.cli.context import Given, SessionId, with_sessions, with_store_options
from agentctl.server.a2a import task_ids
from agentctl.terminal.console import put
from agentctl.views.formats import jsonl, sse
from agentctl.views.formats.a2a import TaskView
from agentctl_shell.sessions.service import Sessions


@with_store_options
def events(
    session: SessionId,
    *,
    after: Annotated[int, typer.Option(metavar="SEQ", min=0, help="Only the events after this one.")] = 0,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on for as long as the session runs.")] = False,
    depth: Annotated[Literal["self", "tree"], typer.Option(help="Without or with sub-agents' events.")] = "tree",
    format: Annotated[
        Literal["jsonl", "sse", "a2a"], typer.Option(help="JSON lines, server-sent events, or A2A stream items.")
    ] = "jsonl",
    given: Given,
) -> None:
    """Print a session's stored events."""

    async def print_events(sessions: Sessions) -> None:
        encode = sse.encode if format == "sse" else jsonl.encode
        async for event in sessions.events(session, after=after, follow=follow):
            if depth == "tree" or "lineage" not in event:
                put(encode([event]))

    async def print_task(sessions: Sessions) -> None:
        name = task_ids.parse(session)
        view, has_begun = TaskView(session, name.context if name else session), False
        async for event in sessions.events(session, follow=follow):
            if event["seq"] > after and not has_begun:
                put(jsonl.encode([{"task": view.task()}]))
                has_begun = True
            items = view.add(event) if depth == "tree" or "lineage" not in event else []
            if has_begun:
                put(jsonl.encode([{"task": view.task()}] if event["type"] == "session_forked" else items))

    with_sessions(given, print_task if format == "a2a" else print_events)

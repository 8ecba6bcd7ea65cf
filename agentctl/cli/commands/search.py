"""`agentctl search`."""

from typing import Annotated

import typer

from agentctl.cli.context import Given, with_sessions
from agentctl.cli.options import with_run_options
from agentctl.terminal.console import put, tell
from agentctl.terminal.progress_bar import progress_bar
from agentctl.views.formats import jsonl
from agentctl.views.text.escape import loggable


@with_run_options(only=("label", "embedder", "store", "config"))
def search(
    query: Annotated[list[str], typer.Argument(metavar="QUERY", help="Words or a question.", show_default=False)],
    *,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=10_000, help="The best N sessions.")] = 10,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
    given: Given,
) -> None:
    """Find past sessions by what was said and done in them, best first."""
    text, labels = " ".join(query), tuple(given.get("label", ()))
    with progress_bar() as progress:
        hits = with_sessions(given, lambda sessions: sessions.memory(given, progress).search(text, labels, limit))
    if json:
        put(jsonl.encode(hits))
    elif hits:
        width = max(len(hit["session"]) for hit in hits)
        put(loggable("".join(f"{hit['session']:{width}}  {hit['ts'][:10]}  {hit['snippet']}\n" for hit in hits)))
    else:
        tell("No session matches.")

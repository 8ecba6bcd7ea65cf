"""`agentctl memory`."""

import os
from typing import Annotated

import typer

from agentctl.cli.context import Given, with_sessions
from agentctl.cli.message import text_of
from agentctl.cli.options import with_run_options
from agentctl.terminal.console import put, tell
from agentctl.views.formats import jsonl
from agentctl.views.text.escape import loggable
from agentctl_core.util.json import Json
from agentctl_shell.errors import UsageError
from agentctl_shell.sessions.service import Sessions


@with_run_options(only=("memory", "workspace", "agent", "store", "config"))
def memory(
    action: Annotated[str, typer.Argument(metavar="[list|add|forget]", help="What to do.")] = "list",
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TEXT|ID]...", help="The note to add, where - is stdin, or the notes to forget."),
    ] = None,
    *,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
    given: Given,
) -> None:
    """List, add or forget the notes that agents keep: this workspace's, or those of --memory NAME."""
    if action == "add" and words == ["-"]:
        words = [text_of("-")]

    async def act(sessions: Sessions) -> None:
        kept = sessions.memory(given)
        match action, words:
            case "list", None | []:
                _show([note.as_json() for note in await kept.notes.read()], kept.scope, json)
            case "add", [_, *_] as text:
                note = await kept.notes.add(" ".join(text), os.urandom(16).hex())
                put(jsonl.encode([note.as_json()]) if json else f"{note.id}\n")
            case "forget", [_, *_] as ids:
                await kept.forget(ids)
            case _:
                raise UsageError("Give `memory list`, `memory add TEXT` or `memory forget ID`.")

    with_sessions(given, act)


def _show(notes: list[Json], scope: str, json: bool) -> None:
    if json:
        put(jsonl.encode(notes))
    elif notes:
        put(
            loggable(
                "".join(f"{each['id']}  {each['created'][:10]}  {' '.join(each['text'].split())}\n" for each in notes)
            )
        )
    else:
        tell(f"There are no notes for the {scope.replace(':', ' ', 1)}.")

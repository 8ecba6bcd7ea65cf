"""`agentctl artifacts`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from agentctl.cli.context import Given, SessionId, with_sessions, with_store_options
from agentctl.terminal.console import put
from agentctl.views.formats import jsonl
from agentctl.views.text.escape import one_line, printable
from agentctl_core.state.artifacts import find, fold
from agentctl_core.util.json import Json
from agentctl_shell.config import output_folder, validators
from agentctl_shell.errors import UsageError
from agentctl_shell.sessions.service import Sessions


@with_store_options
def artifacts(
    session: SessionId,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Print this one; its id will do too.")] = None,
    *,
    version: Annotated[int | None, typer.Option(metavar="N", min=1, help="An earlier version of it.")] = None,
    output_dir: Annotated[str | None, typer.Option(metavar="DIR", help="Save as files, and print their paths.")] = None,
    json: Annotated[bool, typer.Option("--json", help="One JSON object for each, with its parts.")] = False,
    given: Given,
) -> None:
    """List, print or save a session's artifacts."""
    if version and name is None:
        raise UsageError("--version needs an artifact's name.")

    async def fetch(sessions: Sessions) -> None:
        chosen = _choose(await sessions.artifact_updates(session), name, version)
        if output_dir is not None:
            folder = output_folder(Path(os.path.expanduser(validators.path(output_dir, "--output-dir"))))
            put("".join(f"{path}\n" for path in await sessions.save_artifacts(session, chosen, folder)))
        elif json:
            put(jsonl.encode(chosen))
        elif name is None:
            put("".join(map(_row, chosen)))
        else:
            async for data in sessions.artifact_content(session, chosen[0]):
                put(printable(data.decode(errors="replace")) if os.isatty(1) else data)

    with_sessions(given, fetch)


def _choose(updates: list[Json], name: str | None, version: int | None) -> list[Json]:
    latest = fold(updates)
    if name is None:
        return list(latest.values())
    if not (artifact := find(latest, name)):
        names = ", ".join(each["name"] for each in latest.values()) or "none"
        raise UsageError(f"There is no artifact {name!r}. The session has: {names}.")
    if version is None:
        return [artifact]
    if version > artifact["version"]:
        raise UsageError(f"The artifact {name!r} has the versions 1 to {artifact['version']}.")
    return [fold(each for each in updates if each["version"] <= version)[artifact["artifact_id"]]]


def _row(artifact: Json) -> str:
    size = sum(part["size"] for part in artifact["parts"])
    figures = f"v{artifact['version']:<4} {artifact['state']:<8} {len(artifact['parts']):>4} parts {size:>12,} B"
    return f"{artifact['artifact_id']:<5} {figures}  {one_line(artifact['name'], 200)}\n"

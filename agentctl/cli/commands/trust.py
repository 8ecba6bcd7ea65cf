"""`agentctl trust`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from agentctl_core.util.json import Json, dumps
from agentctl_shell.config import named_workspace, secrets
from agentctl_shell.config import trust as projects
from agentctl_shell.config.sources import absolute
from agentctl_shell.config.validators import printable
from agentctl_shell.errors import Hint, Notice, UsageError
from agentctl_shell.paths import PROJECT_FILE


def trust(
    flow: Annotated[
        str | None, typer.Argument(metavar="[FLOW]", help="A flow file, in place of the project's file.")
    ] = None,
    workspace: Annotated[
        Path | None,
        typer.Option("--workspace", "-C", metavar="DIR", help="The project's folder, if not the current one."),
    ] = None,
    revoke: Annotated[bool, typer.Option("--revoke", help="Stop trusting it.")] = False,
) -> None:
    """Let this project's .agentctl.toml, or a flow file, run code and widen permissions, until it changes."""
    if flow is not None:
        return _trust_flow(flow, revoke)
    folder = named_workspace(str(workspace) if workspace else None, os.environ, Path())
    file = projects.project_file(folder)
    if revoke:
        file = projects.once_trusted(folder, os.environ) or file or folder / PROJECT_FILE
        return _revoke(file)
    if file is None:
        raise UsageError(f"There is no {PROJECT_FILE} in {printable(folder)} or above it in its repository.")
    project = projects.read_project(file)
    values = project.values()
    _grant(project, *(("-C", str(workspace)) if workspace else ()))
    _show_grants(values)


def _trust_flow(name: str, revoke: bool) -> None:
    from agentctl.flows.file import read_flow

    if revoke:
        return _revoke(absolute(name, Path(), os.environ))
    flow = read_flow(name, os.environ, Path())
    _grant(flow.source, str(flow.source.file))
    for step in flow.steps:
        _show_grants(step.options, f"{step.id}: ")


def _grant(project: projects.Project, *finding: str) -> None:
    """`finding` is what `--revoke` needs to find the same file."""
    projects.grant(project, os.environ)
    undo = Hint("To undo", "trust", "--revoke", *finding)
    print(printable(Notice(f"Trusted {project.file}, until it changes.", undo)))


def _revoke(file: Path) -> None:
    print(f"{printable(file)} {'is no longer' if projects.revoke(file, os.environ) else 'was not'} trusted.")


def _show_grants(values: Json, lead: str = "") -> None:
    shown = secrets.masked(values)
    for name in projects.needing_trust(values, {}):
        print(f"  {lead}{projects.spelt([name])} = {printable(dumps(shown[name]).decode())}")

"""`agentctl trust`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from agentctl_core.util.json import dumps
from agentctl_shell.config import named_workspace, secrets
from agentctl_shell.config import trust as projects
from agentctl_shell.config.sources import absolute
from agentctl_shell.config.validators import printable
from agentctl_shell.errors import UsageError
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
        print(f"{printable(file)} {'is no longer' if projects.revoke(file, os.environ) else 'was not'} trusted.")
        return
    if file is None:
        raise UsageError(f"There is no {PROJECT_FILE} in {printable(folder)} or above it in its repository.")
    project = projects.read_project(file)
    values = project.values()
    projects.grant(project, os.environ)
    print(f"Trusted {printable(file)}, until it changes. To undo: agentctl trust --revoke")
    shown = secrets.masked(values)
    for name in projects.needing_trust(values, {}):
        print(f"  {projects.spelt([name])} = {printable(dumps(shown[name]).decode())}")


def _trust_flow(name: str, revoke: bool) -> None:
    from agentctl.flows.file import read_flow

    if revoke:
        file = absolute(name, Path(), os.environ)
        print(f"{printable(file)} {'is no longer' if projects.revoke(file, os.environ) else 'was not'} trusted.")
        return
    flow = read_flow(name, os.environ, Path())
    projects.grant(flow.source, os.environ)
    undo = printable(shlex.join(("agentctl", "trust", "--revoke", str(flow.source.file))))
    print(f"Trusted {printable(flow.source.file)}, until it changes. To undo: {undo}")
    for step in flow.steps:
        shown = secrets.masked(step.options)
        for key in projects.needing_trust(step.options, {}):
            print(f"  {step.id}: {projects.spelt([key])} = {printable(dumps(shown[key]).decode())}")

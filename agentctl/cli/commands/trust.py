"""`agentctl trust`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from agentctl_core.util.json import dumps
from agentctl_shell.config import named_workspace, secrets
from agentctl_shell.config import trust as projects
from agentctl_shell.config.validators import printable
from agentctl_shell.errors import UsageError
from agentctl_shell.paths import PROJECT_FILE


def trust(
    workspace: Annotated[
        Path | None,
        typer.Option("--workspace", "-C", metavar="DIR", help="The project's folder, if not the current one."),
    ] = None,
    revoke: Annotated[bool, typer.Option("--revoke", help="Stop trusting it.")] = False,
) -> None:
    """Let this project's .agentctl.toml run code and widen permissions, until the file changes."""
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

"""`agentctl serve`."""

import os
import re
from typing import Annotated

import typer
from attrs import evolve

from agentctl.cli.context import Given, stop_on_signal, with_sessions
from agentctl.cli.options import with_run_options
from agentctl_shell.errors import UsageError, import_extra
from agentctl_shell.sessions.service import Sessions

TOKEN_VARIABLE = "AGENTCTL_SERVE_TOKEN"
MIN_TOKEN_CHARS = 8  # the shortest that is redacted
MAX_NAME_CHARS = 100


@with_run_options(without=("ephemeral", "one_turn", "reset_rules"))
def serve(
    *,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65_535, help="On 127.0.0.1; 0 takes any free one.")],
    name: Annotated[
        str,
        typer.Option("--name", metavar="NAME", help="On the card. With the workspace, it says whose tasks are whose."),
    ] = "agentctl",
    max_runs: Annotated[int, typer.Option(metavar="N", min=1, max=10_000, help="The most that run at once.")] = 256,
    given: Given,
) -> None:
    """Serve this agent over A2A, and its events over SSE. SIGTERM or Ctrl-C leaves tasks for the next start."""
    if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME_CHARS):
        raise UsageError(f"--name takes 1 to {MAX_NAME_CHARS} printable characters.")
    for module in ("a2a", "sse_starlette", "uvicorn"):
        import_extra(module, "a2a")
    from agentctl.server import process

    chosen = os.environ.pop(TOKEN_VARIABLE, "").strip()  # out of sight of Python tools too
    if chosen and not re.fullmatch(f"[!-~]{{{MIN_TOKEN_CHARS},}}", chosen):
        raise UsageError(
            f"{TOKEN_VARIABLE} needs {MIN_TOKEN_CHARS} or more ASCII characters, and no space. Or unset it."
        )
    token = chosen or os.urandom(24).hex()

    async def serve_until_signal(sessions: Sessions) -> None:
        environment, stop = sessions.environment, stop_on_signal()
        if not chosen:
            environment.notify(f"Bearer token: {token}")
        environment = evolve(environment, env={**environment.env, TOKEN_VARIABLE: token})  # for the redactor
        await process.serve(
            Sessions(environment), given, port=port, name=name, token=token, max_runs=max_runs, stop=stop
        )

    with_sessions(given, serve_until_signal)

"""What every command that touches sessions starts from."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from agentctl.cli.options import with_run_options
from agentctl.terminal.console import divert_prints, tell
from agentctl_shell.environment import Environment
from agentctl_shell.errors import UsageError
from agentctl_shell.stores import open_store_for

Returned = TypeVar("Returned")
Given = Mapping[str, Any]

SessionId = Annotated[str, typer.Argument(metavar="ID", help="The session.", show_default=False)]
with_store_options = with_run_options(only=("store", "config"))


def working_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise UsageError("The current folder no longer exists. Change to another.") from None


def with_environment(
    given: Given, job: Callable[[Environment], Awaitable[Returned]], *, to_start: bool = False
) -> Returned:
    """Run the job in an event loop, with the store that the options name."""

    async def hosted() -> Returned:
        cwd = working_folder()
        store = open_store_for(given, os.environ, cwd, to_start=to_start)
        try:
            return await job(Environment(store, os.environ, cwd, tell, divert_stdout=divert_prints))
        finally:
            await store.close()

    return asyncio.run(hosted())


def stop_on_signal() -> asyncio.Event:
    """For a command that runs until SIGTERM or Ctrl-C."""
    stop = asyncio.Event()

    def on_signal() -> None:
        signal.signal(signal.SIGINT, lambda *_: os._exit(130))  # the second one leaves at once
        stop.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    return stop

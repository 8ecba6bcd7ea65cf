"""What every command that touches sessions starts from."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable, Mapping
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from agentctl.cli.options import with_run_options
from agentctl.terminal.console import divert_prints, tell
from agentctl_shell.config import locate_store
from agentctl_shell.errors import AgentctlError, Hint, Notice, UnknownSession, UsageError
from agentctl_shell.ports import Environment
from agentctl_shell.sessions.service import Sessions, store_for

Returned = TypeVar("Returned")
Given = Mapping[str, Any]

SessionId = Annotated[str, typer.Argument(metavar="ID", help="The session.", show_default=False)]
with_store_options = with_run_options(only=("store", "config"))

_WITHOUT_STORE = ("models", "schema", "tools", "trust")


def working_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise UsageError("The current folder no longer exists. Change to another.") from None


def with_sessions(given: Given, job: Callable[[Sessions], Awaitable[Returned]], *, to_start: bool = False) -> Returned:
    """Run the job in an event loop, with the store that the options name."""

    def notify(line: str) -> None:
        tell(rendered(line, given))

    async def opened() -> Returned:
        cwd = working_folder()
        store = store_for(given, os.environ, cwd, to_start=to_start)
        async with Sessions.open(Environment(store, os.environ, cwd, notify, divert_stdout=divert_prints)) as sessions:
            try:
                return await job(sessions)
            except UnknownSession as error:
                raise await _as_group(sessions, error.session) or error from None

    try:
        return asyncio.run(opened())
    except AgentctlError as error:
        error.args = (rendered(error.notice, given),)
        raise


async def _as_group(sessions: Sessions, id: str) -> UsageError | None:
    """The id that a user gave a flow or a batch is easily taken for a session's."""
    inside = [each for each in await sessions.summaries() if each["session"].startswith(f"{id}.")]
    for kind in ("flow", "batch"):
        if members := [each for each in inside if each.get("labels", {}).get(kind) == id]:
            example = next((each for each in members if each["status"] != "completed"), members[0])["session"]
            hint = Hint("To list them", "sessions", "--label", f"{kind}={id}")
            return UsageError(f"{id} is a {kind}. Name one of its sessions, such as {example}.", hint)
    return None


def rendered(line: str, given: Given) -> str:
    """The line, with its hint as a command that works as it is printed."""
    if not isinstance(line, Notice) or not line.hint or line.hint.words[0] in _WITHOUT_STORE:
        return line
    options = _config_options(given) if line.hint.words[0] == "login" else store_options(given)
    return f"{line.text} {line.hint.render(options)}".lstrip()


def _config_options(given: Given) -> list[str]:
    """What the next command needs to read the same config."""
    named = [
        (flag, str(given[name])) for name, flag in (("config", "--config"), ("workspace", "-C")) if given.get(name)
    ]
    return [*chain.from_iterable(named), *(["--trust"] if given.get("trust") else [])]


def store_options(given: Given) -> list[str]:
    """What the next command needs to find the same store."""
    store = given.get("store")
    if not store and given.keys() & {"workspace", "trust"}:  # A project's own file may have named it.
        found, usual = (
            locate_store(each, env=os.environ, cwd=working_folder())
            for each in (given, {"config": given.get("config")})
        )
        store = found if found != usual else None
    if store:
        scheme, separator, rest = store.partition("://")
        return ["--store", scheme + separator + rest.rpartition("@")[2]]  # A password is never printed.
    return ["--config", str(given["config"])] if given.get("config") else []


def has_run_options(given: Given) -> bool:
    """Whether there are any beyond what it takes to find the session."""
    return bool(given.keys() - {"store", "config"})


def stop_on_signal() -> asyncio.Event:
    """For a command that runs until SIGTERM or Ctrl-C."""
    stop = asyncio.Event()

    def on_signal() -> None:
        signal.signal(signal.SIGINT, lambda *_: os._exit(130))  # the second one leaves at once
        stop.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    return stop

"""Starting and stopping the server."""

import asyncio
import logging
import resource
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import uvicorn

from agentctl.server.a2a.card import skills_of
from agentctl.server.a2a.tasks import Tasks
from agentctl.server.app import application
from agentctl.server.auth import Authenticator
from agentctl_shell.config import load_options
from agentctl_shell.errors import UsageError
from agentctl_shell.sessions.service import Sessions

LOOPBACK = "127.0.0.1"
SPARE_CONNECTIONS = 1024  # beside one for each run
FILES_PER_RUN = 16
PARTING_S = 1  # for clients to take the last of their streams


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the runs must be left in good order first


async def serve(
    sessions: Sessions,
    given: Mapping[str, Any],
    *,
    port: int,
    name: str,
    token: str,
    max_runs: int,
    stop: asyncio.Event,
) -> None:
    environment = sessions.environment
    options = load_options(given, env=environment.env, cwd=environment.cwd, notify=environment.notify)
    if options.ephemeral:
        raise UsageError("A server keeps its tasks in journals, so it can't be ephemeral. Remove that setting.")
    with _listen(port) as listener:
        tasks = Tasks(sessions, options, await skills_of(sessions, given, options), name, max_runs)
        unfinished = await tasks.open()
        _allow_open_files(max_runs * FILES_PER_RUN + SPARE_CONNECTIONS)
        # What these log is a client's mistake, which the client is told of, and may quote what it sent.
        for library in ("a2a", "uvicorn"):
            logging.getLogger(library).addHandler(logging.NullHandler())
        config = uvicorn.Config(
            Authenticator(application(name, tasks), token),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            limit_concurrency=max_runs + SPARE_CONNECTIONS,
            timeout_graceful_shutdown=PARTING_S,
        )
        server = _Server(config)
        environment.notify(f"Serving on http://{LOOPBACK}:{listener.getsockname()[1]}")
        async with asyncio.TaskGroup() as group:
            group.create_task(server.serve([listener]))
            group.create_task(tasks.take_up(unfinished))
            await stop.wait()
            await tasks.runs.close()
            server.should_exit = True


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((LOOPBACK, port), backlog=SPARE_CONNECTIONS)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise UsageError(f"Can't listen on port {port}: {cause}. Give another --port, or 0 for any.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # inherited, so that a delta is sent at once
    return listener


def _allow_open_files(wanted: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))

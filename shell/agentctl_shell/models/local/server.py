"""Start llama-server on a private port and wait until it answers."""

import asyncio
import secrets
import socket
import tempfile
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

import httpx
from attrs import frozen

from agentctl_shell.errors import AgentctlError
from agentctl_shell.models.local import processes

HOST = "127.0.0.1"
START_SECONDS = 600
POLL_SECONDS = 0.02
PORT_ATTEMPTS = 3

# With one slot, requests queue and each has the whole context.
_OPTIONS = ["--host", HOST, "--jinja", "--parallel", "1", "--no-warmup", "--no-webui"]


@frozen
class LocalServer:
    base_url: str
    key: str
    context_window: int


@asynccontextmanager
async def running(command: Sequence[str], env: Mapping[str, str]) -> AsyncIterator[LocalServer]:
    key = secrets.token_hex(24)
    env = {**env, "LLAMA_API_KEY": key}  # any user can read a command line
    for _ in range(PORT_ATTEMPTS):
        port = _free_port()
        with tempfile.TemporaryFile() as log:
            async with processes.tethered([*command, *_OPTIONS, "--port", str(port)], env, log, log) as process:
                context = await _context_once_ready(process, f"http://{HOST}:{port}", key)
                if context is not None:
                    yield LocalServer(f"http://{HOST}:{port}/v1", key, context)
                    return
                outcome = _outcome(process.returncode)
            ending = processes.tail(log).replace(key, "[key]")
        if "couldn't bind" not in ending:  # else another program took the port first
            break
    raise AgentctlError(
        f"{command[0]} {outcome}. The model may be damaged, too new for this llama.cpp, or too large for the memory "
        f"(a lower AGENTCTL_LOCAL_CONTEXT needs less). Its log ends:\n{ending}"
    )


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


async def _context_once_ready(process: asyncio.subprocess.Process, origin: str, key: str) -> int | None:
    """Ask /props rather than /health: it needs the key, so another run's server can't pass for this one."""
    deadline = time.monotonic() + START_SECONDS
    # Plain HTTP on loopback needs no proxy, nor the time that loading certificates takes.
    async with httpx.AsyncClient(headers={"authorization": f"Bearer {key}"}, trust_env=False, verify=False) as client:
        while process.returncode is None and time.monotonic() < deadline:
            with suppress(httpx.HTTPError, ValueError, LookupError, TypeError):
                response = (await client.get(f"{origin}/props")).raise_for_status()
                return int(response.json()["default_generation_settings"]["n_ctx"])
            await asyncio.sleep(POLL_SECONDS)
    return None


def _outcome(status: int | None) -> str:
    if status is None:
        return f"was not ready after {START_SECONDS} seconds"
    return (
        f"was ended by signal {-status} while starting" if status < 0 else f"exited with status {status} while starting"
    )

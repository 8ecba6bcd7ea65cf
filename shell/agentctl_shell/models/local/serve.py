"""From the name of a local model to a server that runs it."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from agentctl_shell.errors import AgentctlError, UsageError
from agentctl_shell.models.local import models, program, server, starter
from agentctl_shell.models.local.server import LocalServer

STARTER_CONTEXT = 8192
DEFAULT_CONTEXT = 32768
MIN_CONTEXT = 256
MAX_CONTEXT = 2**24


@asynccontextmanager
async def serve(model: str, env: Mapping[str, str], notify: Callable[[str], None]) -> AsyncIterator[LocalServer]:
    """Serve the starter (""), `PATH.gguf` or `REPO:FILE` in the OpenAI Chat dialect, fetching what is missing."""
    context = _context(env, DEFAULT_CONTEXT if model else STARTER_CONTEXT)
    async with AsyncExitStack() as stack:
        try:
            source = models.parse(model) if model else None
            program.check_obtainable(env)
            weights = await (models.obtain(source, env, notify) if source else starter.obtain(env, notify))
            command = [await program.obtain(env, notify), "--model", str(weights), "--ctx-size", str(context)]
            if not model:
                command, env = command + starter.OPTIONS, {**starter.SETTINGS, **env}
            started = await stack.enter_async_context(server.running(command, env))
        except OSError as error:
            raise AgentctlError(
                f"Could not set up the local model: {error}. If the cache is at fault, XDG_CACHE_HOME moves it."
            ) from None
        yield started


def _context(env: Mapping[str, str], default: int) -> int:
    text = env.get("AGENTCTL_LOCAL_CONTEXT", "").strip()
    try:
        tokens = int(text) if text else default
    except ValueError:
        tokens = 0
    if not MIN_CONTEXT <= tokens <= MAX_CONTEXT:
        raise UsageError(
            f"AGENTCTL_LOCAL_CONTEXT is {text!r}. Give a whole number of tokens from {MIN_CONTEXT} to {MAX_CONTEXT}."
        )
    return tokens

"""A key that a program prints, such as a cloud's token, which expires during a long run."""

import asyncio
import re
import tempfile
import time
from collections.abc import Mapping, Sequence

from agentctl_shell.errors import AgentctlError, Unavailable
from agentctl_shell.models.local.processes import tail, tethered
from agentctl_shell.redaction import Redactor
from agentctl_shell.timeouts import awake_timeout

KEPT_SECONDS = 300.0
RUN_SECONDS = 60.0
MAX_KEY_BYTES = 64 * 1024


class KeyCommand:
    def __init__(self, provider: str, command: Sequence[str], env: Mapping[str, str], redactor: Redactor) -> None:
        self._title = f"The key_command of {provider}, {command[0]},"
        self._remedy = f"Run it by hand, or change key_command in [providers.{provider}]."
        self._command, self._env, self._redactor = command, env, redactor
        self._running = asyncio.Lock()
        self._key, self._made_at = "", 0.0

    async def key(self, refused: str | None = None) -> str:
        """Requests that need a new key at the same time share one run. Raises AgentctlError."""
        async with self._running:
            # The wall clock goes on during a suspension, as the key's life does.
            if self._key in ("", refused) or abs(time.time() - self._made_at) >= KEPT_SECONDS:
                self._key, self._made_at = await self._run(), time.time()
            return self._key

    async def _run(self) -> str:
        output = b""
        with tempfile.TemporaryFile() as log:
            try:
                async with (
                    tethered(self._command, self._env, asyncio.subprocess.PIPE, log) as process,
                    awake_timeout(RUN_SECONDS),
                ):
                    assert process.stdout
                    while more := await process.stdout.read(MAX_KEY_BYTES):
                        if len(output := output + more) > MAX_KEY_BYTES:
                            raise AgentctlError(f"{self._title} printed more than a key. {self._remedy}")
                    status = await process.wait()
            except TimeoutError:
                raise Unavailable(f"{self._title} did not end within {RUN_SECONDS:g} s. {self._remedy}") from None
            except OSError as error:
                raise AgentctlError(f"{self._title} could not be started: {error}. {self._remedy}") from None
            key = output.decode("utf-8-sig", "replace").strip()
            self._redactor.add(key)
            if status:
                said = self._redactor.text(tail(log))
                raise AgentctlError(f"{self._title} exited with status {status}. {self._remedy} It said:\n{said}")
        if not re.fullmatch(r"[ -~]+", key):
            raise AgentctlError(f"{self._title} must print the key alone, as one line of ASCII. {self._remedy}")
        return key

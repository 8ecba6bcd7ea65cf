"""The connection: it rides out a restart or a failover, and turns every failure into one of ours."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from agentctl_shell.errors import Hint, RemovedSession, SessionBusy, StoreError, UnknownSession
from agentctl_shell.stores.base import InboxFull, check_id
from agentctl_shell.stores.redis.address import Address

FIRST_PATIENCE_S = 2.0  # for a server that has never answered
PATIENCE_S = 15.0  # for one that has, unless the lease is longer
REPLY_S = 10.0
PAUSE_S = 0.1
MAX_CONNECTIONS = 256

_SCRIPT = Path(__file__).with_name("session.lua").read_text()
_Reply = TypeVar("_Reply")


class LeaseLost(StoreError):
    """This process may no longer write the session."""


class _Refused(StoreError):
    """The server answered, and will not do it."""


class _Unconfirmed(exceptions.TimeoutError):
    """Redis has the write, but its disk or its replica has not. The message says which."""


def _lost(session: str) -> LeaseLost:
    return LeaseLost(
        f"This process lost its lease on session {session!r}: it stalled, or Redis was away for too long. "
        "Another may have taken over.",
        Hint("If not", "resume", session),
    )


REFUSALS: dict[bytes, Callable[[str], Exception]] = {
    b"unknown": UnknownSession,
    b"removed": RemovedSession,
    b"full": InboxFull,
    b"lost": _lost,
    b"busy": lambda session: SessionBusy(
        f"Another process holds session {session!r}, or held it until just now.",
        Hint("Try later, or stop it", "cancel", session),
    ),
    b"short": lambda session: LeaseLost(
        f"Redis has lost the end of the journal of session {session!r}, so a resume could repeat a call. "
        "Check what the run did.",
        Hint("For the settings that prevent this", "doctor"),
    ),
}


class Link:
    def __init__(self, address: Address) -> None:
        self.address = address
        pool = BlockingConnectionPool.from_url(
            address.url,
            max_connections=MAX_CONNECTIONS,
            socket_timeout=REPLY_S,
            socket_connect_timeout=REPLY_S,
            retry=Retry(NoBackoff(), 0),
            protocol=2,
            **address.tls_files,
        )
        self.client: Any = Redis.from_pool(pool)  # redis-py's annotations don't tell its two clients apart
        self.index = f"{address.prefix}:sessions"
        self._script = self.client.register_script(_SCRIPT)
        self._patience_s = FIRST_PATIENCE_S

    def key(self, session: str, part: str) -> str:
        return f"{self.address.prefix}:session:{check_id(session)}:{part}"

    def _keys(self, session: str) -> list[str]:
        own = (self.key(session, part) for part in ("meta", "journal", "inbox", "blobs", "lease"))
        return [*own, self.index, f"{self.address.prefix}:used"]

    async def ask(self, request: Callable[[], Awaitable[_Reply]]) -> _Reply:
        """The request must be safe to repeat."""
        give_up, shown = time.monotonic() + self._patience_s, self.address.shown
        while True:
            try:
                reply = await request()
            except exceptions.AuthenticationError:
                raise StoreError(f"Redis at {shown} refused the login. Check the URL's user and password.") from None
            except (exceptions.ConnectionError, exceptions.TimeoutError, OSError) as error:
                if time.monotonic() > give_up:
                    raise _given_up(shown, error) from None
                await asyncio.sleep(PAUSE_S)
            except exceptions.OutOfMemoryError:
                raise StoreError(f"Redis at {shown} is full. Run `agentctl gc`, or raise its maxmemory.") from None
            except exceptions.RedisError as error:
                if not _is_demoted(error):
                    raise _Refused(f"Redis at {shown} refused a command: {error}") from None
                if time.monotonic() > give_up:
                    raise StoreError(f"Redis at {shown} is a replica. Give the address of its primary.") from None
                # After a failover, open connections still lead to the old primary. New ones lead to its successor.
                await self.client.connection_pool.disconnect(inuse_connections=False)
                await asyncio.sleep(PAUSE_S)
            else:
                self._patience_s = max(PATIENCE_S, self.address.lease_s)
                return reply

    async def do(self, operation: str, session: str, *arguments: Any) -> list[Any]:
        """One operation of session.lua."""
        keys = self._keys(session)
        return _accepted(session, await self.ask(lambda: self._script(keys, [operation, session, *arguments])))

    async def info(self) -> dict[str, Any]:
        """What the server says of itself. It is empty if this user may not ask."""
        try:
            return dict(await self.ask(self.client.info))
        except _Refused:
            return {}

    async def do_durably(self, operation: str, session: str, *arguments: Any) -> list[Any]:
        keys = self._keys(session)
        reply = await self.write_durably("EVAL", _SCRIPT, len(keys), *keys, operation, session, *arguments)
        return _accepted(session, reply)

    async def write_durably(self, *command: Any) -> Any:
        """Send a command, and wait until that write, and so every one before it, is on Redis's disk and on a replica.

        It waits for whichever of the two the server has. A wait speaks only for its own connection, so all goes down
        one pipeline.
        """
        patience_ms = int(REPLY_S * 400)

        async def request() -> Any:
            has_replica = bool(replicas(await self.info()))
            pipeline = self.client.pipeline(transaction=False)
            pipeline.execute_command(*command)
            pipeline.execute_command("WAITAOF", 1, 0, patience_ms)
            if has_replica:
                pipeline.execute_command("WAIT", 1, patience_ms)
            reply, synced, *copied = answers = await pipeline.execute(raise_on_error=False)
            for answer in answers:
                if isinstance(answer, Exception) and not _cannot_wait(answer):
                    raise answer
            if isinstance(reply, Exception):
                raise reply
            if not isinstance(synced, Exception) and not synced[0]:
                raise _Unconfirmed("doesn't sync its writes. Set appendfsync always, and check its disk.")
            if copied == [0]:
                raise _Unconfirmed("has a replica that doesn't confirm its writes. Mend or detach that replica.")
            return reply

        return await self.ask(request)


def replicas(info: dict[str, Any]) -> int:
    """How many are following the server now. One that is still loading its first copy doesn't count."""
    return sum(each.get("state") == "online" for name, each in info.items() if re.fullmatch(r"slave\d+", name))


def _given_up(shown: str, error: Exception) -> StoreError:
    if isinstance(error, _Unconfirmed):
        return StoreError(f"Redis at {shown} {error}")
    return StoreError(f"Can't reach Redis at {shown} ({error}). Start it, or mend the URL.")


def _is_demoted(error: Exception) -> bool:
    """A wait, unlike a write, has no error class of its own for this."""
    is_typed = isinstance(error, exceptions.ReadOnlyError | exceptions.MasterDownError)
    return is_typed or "with replica instances" in str(error) or str(error).startswith("UNBLOCKED")


def _cannot_wait(error: Exception) -> bool:
    return "appendonly is disabled" in str(error) or "unknown command" in str(error)


def _accepted(session: str, reply: list[Any]) -> list[Any]:
    if reply[0] != b"ok":
        raise REFUSALS[reply[0]](session)
    return reply[1:]

"""The store. session.lua holds whatever must be atomic."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path

from agentctl_core.util.json import Json, loads
from agentctl_core.util.text import derive
from agentctl_shell import disk
from agentctl_shell.errors import AgentctlError, StoreError, UsageError
from agentctl_shell.paths import state_dir
from agentctl_shell.ports import StoreCheck
from agentctl_shell.stores.base import MAX_LETTERS, check_id, is_id, store_errors
from agentctl_shell.stores.redis.address import parse
from agentctl_shell.stores.redis.blobs import open_blobs
from agentctl_shell.stores.redis.lease import RedisLease
from agentctl_shell.stores.redis.link import Link
from agentctl_shell.stores.redis.persistence import persistence_report

PAGE = 500  # appends, or sessions, in one reply
MAX_INLINE_BLOB_BYTES = 64 * 2**20


class RedisCursor:
    def __init__(self, link: Link, session: str) -> None:
        self._link, self._key, self._count = link, link.key(session, "journal"), 0
        self.tail = b""

    async def read(self) -> Sequence[bytes]:
        entries = await self._link.ask(lambda: self._link.client.xrange(self._key, self._count + 1, "+", PAGE))
        self._count += len(entries)
        return b"".join(fields[b"lines"] for _, fields in entries).split(b"\n")[:-1]


def _summary(data: bytes | None) -> Json | None:
    """Only a cache: without it, the journal is read."""
    with suppress(ValueError):
        if isinstance(summary := loads(data or b""), dict):
            return summary
    return None


class RedisStore:
    durable = True
    folder: Path | None = None

    def __init__(self, url: str, env: Mapping[str, str]) -> None:
        address = parse(url, env)
        self.location, self.lease_s = address.shown, address.lease_s
        self._link, self._env = Link(address), env
        self._client, self._ask, self._key = self._link.client, self._link.ask, self._link.key
        self._scratch = state_dir(env) / "scratch" / derive(address.shown, address.prefix)[:16]
        self.index_folder: Path | None = self._scratch / ".index"  # No session has such an id.
        self.own_folders: tuple[Path, ...] = (self._scratch,)

    def session_folder(self, session: str) -> Path:
        return self._scratch / check_id(session)

    async def acquire(self, session: str, *, create: bool = False) -> RedisLease:
        nonce, ms = os.urandom(8).hex(), int(self.lease_s * 1000)
        token, length = await self._link.do("acquire", session, nonce, ms, int(create))
        try:
            return RedisLease(
                self._link, session, token, length, self.session_folder(session), partial(self._clear, session)
            )
        except StoreError:
            with suppress(AgentctlError):
                await self._link.do("release", session, token)
            raise

    async def is_held(self, session: str) -> bool:
        return bool(await self._ask(lambda: self._client.exists(self._key(session, "lease"))))

    async def open(self, session: str) -> RedisCursor:
        await self._link.do("exists", session)
        return RedisCursor(self._link, session)

    async def summaries(self) -> dict[str, Json | None]:
        listed = await self._listed()
        return {name: _summary(summary) for name, (fence, summary) in listed.items() if fence}

    async def _listed(self) -> dict[str, list[bytes | None]]:
        """Each session's fence and summary. One that is gone has neither, and is listed until it is cleared."""

        async def read(names: list[str]) -> list[list[bytes | None]]:
            pipeline = self._client.pipeline(transaction=False)
            for name in names:
                pipeline.hmget(self._key(name, "meta"), "fence", "summary")
            return list(await pipeline.execute())

        listed: dict[str, list[bytes | None]] = {}
        cursor = None
        while cursor != 0:
            cursor, page = await self._ask(partial(self._client.hscan, self._link.index, cursor or 0, count=PAGE))
            names = [name.decode() for name in page]
            listed.update(zip(names, await self._ask(partial(read, names)), strict=True))
        return listed

    async def order(self, session: str) -> bytes | None:
        order: bytes | None = await self._ask(lambda: self._client.hget(self._key(session, "meta"), "order"))
        return order

    async def post(self, session: str, letter: bytes) -> str:
        name = os.urandom(12).hex()
        await self._link.do_durably("post", session, name, letter, MAX_LETTERS)
        return name

    async def letters(self, session: str) -> list[tuple[str, bytes]]:
        inbox = await self._ask(lambda: self._client.hgetall(self._key(session, "inbox")))
        numbered = [(name.decode(), *value.split(b":", 1)) for name, value in inbox.items()]
        return [(name, letter) for name, _, letter in sorted(numbered, key=lambda each: int(each[1]))]

    async def discard(self, session: str, letter: str) -> None:
        await self._ask(lambda: self._client.hdel(self._key(session, "inbox"), letter))

    async def put_blob(self, session: str, data: bytes) -> str:
        digest, address = sha256(data).hexdigest(), self._link.address
        if address.blobs:
            # Another store may have the same place for blobs, and a session with the same id.
            wanted = f"{address.blobs}/{address.prefix}/{session}-{os.urandom(8).hex()}"
            [location] = await self._link.do_durably("place_blobs", session, wanted)
            await open_blobs(location.decode(), self._env).put(digest, data)
        elif len(data) > MAX_INLINE_BLOB_BYTES:
            raise StoreError(
                f"A blob of over {MAX_INLINE_BLOB_BYTES >> 20} MiB doesn't go in Redis. "
                "Set AGENTCTL_BLOBS to a folder or an s3:// URL."
            )
        else:
            await self._link.do_durably("put_blob", session, digest, data)
        return digest

    async def get_blob(self, session: str, digest: str) -> bytes:
        await self._link.do("exists", session)
        data: bytes | None = await self._ask(lambda: self._client.hget(self._key(session, "blobs"), digest))
        if data is None:
            if not (location := await self._blob_location(session)):
                raise StoreError(f"Session {session!r} has no blob {digest}.")
            data = await open_blobs(location, self._env).get(check_id(digest))
        if sha256(data).hexdigest() != digest:
            raise StoreError(f"The blob {digest} of session {session!r} is damaged: it no longer matches its name.")
        return data

    async def _blob_location(self, session: str) -> str:
        return (await self._ask(lambda: self._client.hget(self._link.index, session)) or b"").decode()

    async def notes(self, scope: str) -> dict[str, bytes]:
        found = await self._ask(lambda: self._client.hgetall(self._notes_key(scope)))
        return {name.decode(): note for name, note in found.items()}

    async def put_note(self, scope: str, name: str, note: bytes) -> None:
        await self._link.write_durably("HSET", self._notes_key(scope), check_id(name), note)

    async def drop_note(self, scope: str, name: str) -> None:
        await self._link.write_durably("HDEL", self._notes_key(scope), name)

    def _notes_key(self, scope: str) -> str:
        return f"{self._link.address.prefix}:notes:{check_id(scope)}"

    async def sweep(self) -> None:
        with store_errors("list", self._scratch):
            here = set(filter(is_id, os.listdir(self._scratch))) if self._scratch.exists() else set()
        listed = await self._listed()
        for session in here - listed.keys() | {name for name, (fence, _) in listed.items() if not fence}:
            try:
                await self._link.do("exists", session)
            except UsageError:
                await self._clear(session)

    async def _clear(self, session: str) -> None:
        """Delete what a session that is gone has left outside Redis."""
        with suppress(OSError):  # The next sweep tries again.
            disk.remove_tree(self.session_folder(session))
        if location := await self._blob_location(session):
            await open_blobs(location, self._env).clear()
        await self._link.do("forget", session)

    async def checks(self) -> list[StoreCheck]:
        found: list[StoreCheck] = [("persistence", *await persistence_report(self._link))]
        if blobs := self._link.address.blobs:
            try:
                probe = open_blobs(f"{blobs}/{self._link.address.prefix}/doctor-{os.urandom(8).hex()}", self._env)
                await probe.put("probe", b"")
                await probe.get("probe")
                await probe.clear()
            except AgentctlError as error:
                return [*found, ("blobs", "fail", str(error), "Mend it, or name another place with AGENTCTL_BLOBS.")]
            found.append(("blobs", "pass", f"{blobs} stores, returns and deletes", ""))
        return found

    async def close(self) -> None:
        await self._client.aclose()

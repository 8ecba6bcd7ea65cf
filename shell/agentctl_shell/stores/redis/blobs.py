"""Blobs outside Redis. A location is one session's own folder, or its own prefix in S3."""

import asyncio
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from agentctl_shell import disk
from agentctl_shell.errors import StoreError, import_extra
from agentctl_shell.stores.base import store_errors

S3_RETRIES = 4
S3_PATIENCE = timedelta(seconds=30)
ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")  # The first that is set counts.


class Folder:
    def __init__(self, location: str) -> None:
        self._folder = Path(location)

    async def put(self, digest: str, data: bytes) -> None:
        with store_errors("write in", self._folder):
            await asyncio.to_thread(disk.put_file, self._folder / digest, data, durably=True)

    async def get(self, digest: str) -> bytes:
        with store_errors("read", self._folder / digest):
            return await asyncio.to_thread((self._folder / digest).read_bytes)

    async def clear(self) -> None:
        with store_errors("remove", self._folder), suppress(FileNotFoundError):
            await asyncio.to_thread(shutil.rmtree, self._folder)


class Bucket:
    """obstore takes its credentials and region from the usual AWS_* variables."""

    def __init__(self, location: str, env: Mapping[str, str]) -> None:
        self._location = location
        stores = import_extra("obstore.store", "s3")
        endpoint = next((env[name] for name in ENDPOINT_VARIABLES if env.get(name)), "")
        with self._errors("open"):
            self._store: Any = stores.S3Store.from_url(
                location,
                config={"endpoint": endpoint} if endpoint else {},
                client_options={"allow_http": endpoint.startswith("http://")},
                retry_config={"max_retries": S3_RETRIES, "retry_timeout": S3_PATIENCE},
            )

    @contextmanager
    def _errors(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (import_extra("obstore.exceptions", "s3").BaseError, OSError, ValueError) as error:
            cause = str(error).partition("\n")[0][:300]
            raise StoreError(
                f"Can't {doing} {self._location}: {cause}. Check the bucket and AWS_* variables."
            ) from None

    async def put(self, digest: str, data: bytes) -> None:
        with self._errors("write in"):
            await self._store.put_async(digest, data)

    async def get(self, digest: str) -> bytes:
        with self._errors("read in"):
            return bytes(await (await self._store.get_async(digest)).bytes_async())

    async def clear(self) -> None:
        with self._errors("remove"):
            async for page in self._store.list():
                await self._store.delete_async([each["path"] for each in page])


def open_blobs(location: str, env: Mapping[str, str]) -> Folder | Bucket:
    return Bucket(location, env) if location.startswith("s3://") else Folder(location)

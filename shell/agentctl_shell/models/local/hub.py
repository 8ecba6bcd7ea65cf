"""Resumable, verified downloads from Hugging Face."""

import asyncio
import glob
import hashlib
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from urllib.parse import quote

import httpx
from attrs import frozen

from agentctl_shell.errors import Unavailable, UsageError
from agentctl_shell.models.local import cache
from agentctl_shell.models.local.progress import Progress, megabytes

DEFAULT_ENDPOINT = "https://huggingface.co"
ATTEMPTS = 4
RETRY_SECONDS = 1.0
TIMEOUT = httpx.Timeout(300, connect=15)  # a mirror may fetch a whole file before it answers
HASH_BLOCK_BYTES = 16 * 2**20


@frozen
class HubFile:
    repo: str
    name: str
    revision: str = "main"
    sha256: str = ""

    def __str__(self) -> str:
        return f"{self.repo}:{self.name}"


async def download(file: HubFile, target: Path, env: Mapping[str, str], notify: Callable[[str], None]) -> None:
    """Make `target` exist, going on from where an earlier try stopped. The caller holds the lock."""
    if target.exists():
        return None
    async with _client(env) as client:
        for attempt in range(1, ATTEMPTS + 1):
            try:
                return await _try_download(client, file, target, notify)
            except httpx.HTTPError as error:
                cause = _cause(error, file)
            if attempt < ATTEMPTS:
                await asyncio.sleep(RETRY_SECONDS * attempt)
    raise Unavailable(
        f"Could not download {file} from {client.base_url.host} ({cause}). "
        "Check the network and run again: the download goes on from where it stopped."
    )


def _client(env: Mapping[str, str]) -> httpx.AsyncClient:
    headers = {"accept-encoding": "identity"}  # so that sizes and ranges count the file's own bytes
    if token := env.get("HF_TOKEN", "").strip():
        if not re.fullmatch(r"[!-~]+", token):
            raise UsageError("HF_TOKEN has characters that no token has. Copy it again, or unset it.")
        headers["authorization"] = f"Bearer {token}"  # httpx drops it on a redirect to another host
    endpoint = env.get("HF_ENDPOINT") or DEFAULT_ENDPOINT
    try:
        if httpx.URL(endpoint).scheme in ("http", "https"):
            return httpx.AsyncClient(base_url=endpoint, headers=headers, timeout=TIMEOUT, follow_redirects=True)
    except httpx.InvalidURL:
        pass
    raise UsageError(f"HF_ENDPOINT is not a URL such as {DEFAULT_ENDPOINT}. Correct it, or unset it.")


def _cause(error: httpx.HTTPError, file: HubFile) -> str:
    """Name a failure that may pass, and raise for one that will not."""
    if not isinstance(error, httpx.HTTPStatusError):
        return str(error) or type(error).__name__
    status = error.response.status_code
    if status in (400, 401, 403, 404):
        raise UsageError(
            f"Hugging Face does not offer {file} (HTTP {status}). Check both names on the repository's Files tab. "
            "A private or gated repository needs HF_TOKEN."
        ) from None
    return f"HTTP {status}"


async def _try_download(client: httpx.AsyncClient, file: HubFile, target: Path, notify: Callable[[str], None]) -> None:
    url = quote(f"{file.repo}/resolve/{file.revision}/{file.name}")
    head = (await client.head(url)).raise_for_status()
    size = int(head.headers.get("content-length", 0))
    sha256 = file.sha256 or _published_sha256(head)
    partial = _partial(target, version=sha256 or f"{head.headers.get('etag')} {size}")
    have = partial.stat().st_size
    if not size or have < size:
        if size >= 1e6 or not size:
            notify(f"{'Resuming' if have else 'Downloading'} {file}" + (f" ({megabytes(size)})" if size else ""))
        await _append(client, url, partial, size, Progress(notify))
    if (size and partial.stat().st_size != size) or (sha256 and await _sha256(partial) != sha256):
        partial.unlink()
        raise Unavailable(f"The download of {file} was damaged, and has been removed. Run again.")
    await cache.publish(partial, target)


def _published_sha256(head: httpx.Response) -> str:
    """The hub gives a large file's hash on the redirect to its storage."""
    tags = (response.headers.get("x-linked-etag", "").strip('"') for response in [*head.history, head])
    return next((tag for tag in tags if re.fullmatch(r"[0-9a-f]{64}", tag)), "")


def _partial(target: Path, version: str) -> Path:
    """Named for its version, so that a file replaced upstream is never spliced onto the start of the old one."""
    partial = target.with_name(f"{target.name}.{hashlib.sha256(version.encode()).hexdigest()[:12]}.part")
    target.parent.mkdir(parents=True, exist_ok=True)
    for stale in set(target.parent.glob(f"{glob.escape(target.name)}.{'?' * 12}.part")) - {partial}:
        stale.unlink()
    partial.touch()
    return partial


async def _append(client: httpx.AsyncClient, url: str, partial: Path, size: int, progress: Progress) -> None:
    have = partial.stat().st_size if size else 0
    async with client.stream("GET", url, headers={"range": f"bytes={have}-"} if have else {}) as response:
        resumed = response.raise_for_status().status_code == httpx.codes.PARTIAL_CONTENT
        with partial.open("ab" if resumed else "wb") as output:
            async for chunk in response.aiter_bytes():
                output.write(chunk)
                progress(output.tell(), size)


async def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(HASH_BLOCK_BYTES):
            await asyncio.to_thread(digest.update, block)
    return digest.hexdigest()

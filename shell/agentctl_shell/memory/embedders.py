"""Texts to vectors: by a small model on this machine, or by a provider that the user has named."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from agentctl_core.util.json import loads
from agentctl_shell.config import Options
from agentctl_shell.errors import AgentctlError, Unavailable, UsageError, import_extra
from agentctl_shell.redaction import Redactor

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from agentctl_shell.models.client import ModelClient

    Vectors = NDArray[np.float32]

REPO = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
TOKENIZER, WEIGHTS = "tokenizer.json", "onnx/model_quantized.onnx"
SHA256 = {
    TOKENIZER: "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
    WEIGHTS: "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
}
MAX_TOKENS = 256  # The model reads no more of a text.
RETRY_SECONDS = 3600
_LIBRARIES = ("onnxruntime", "tokenizers", "numpy", "huggingface_hub", "filelock")


class Embedder(Protocol):
    name: str  # Vectors can be compared only if they come from embedders of one name.

    async def embed(self, texts: Sequence[str]) -> "Vectors":
        """One row of length 1 for each text. Raises AgentctlError."""


@asynccontextmanager
async def open_embedder(
    options: Options, env: Mapping[str, str], redactor: Redactor, notify: Callable[[str], None]
) -> AsyncIterator[Embedder | None]:
    """Unless the user names a provider, no text leaves the machine."""
    name = options.embedder or ("local" if all(map(find_spec, _LIBRARIES)) else "none")
    if name == "none":
        yield None
    elif name == "local":
        for library in filter(lambda each: not find_spec(each), _LIBRARIES):
            import_extra(library, "memory")
        yield LocalEmbedder(env, notify, is_named=bool(options.embedder))
    elif name.startswith("local/"):
        raise UsageError("--embedder takes `local` with no model after it, `none`, or a provider's PROVIDER/MODEL.")
    else:
        import_extra("numpy", "memory")
        from agentctl_shell.models.client import ModelClient

        client = ModelClient(
            model=options.model or name,
            base_url=options.base_url,
            providers=options.providers,
            prices={},
            env=env,
            redactor=redactor,
            notify=notify,
        )
        async with client:
            client.check(name)
            yield HostedEmbedder(name, client)


class LocalEmbedder:
    """all-MiniLM-L6-v2 with 8-bit weights. It is downloaded when it is first needed."""

    name = f"{REPO}@{REVISION[:8]}"

    def __init__(self, env: Mapping[str, str], notify: Callable[[str], None], *, is_named: bool = True) -> None:
        self._env, self._notify, self._is_named = env, notify, is_named

    async def embed(self, texts: Sequence[str]) -> "Vectors":
        return await asyncio.to_thread(_embed_locally, await self._obtain(), texts)

    async def _obtain(self) -> Path:
        from agentctl_shell.models.local import cache

        folder = cache.root(self._env) / "embedder" / REVISION[:8]
        targets = {name: folder / Path(name).name for name in SHA256}
        if all(map(Path.exists, targets.values())):
            return folder
        async with cache.locked(REPO, self._env, self._notify):
            self._mark_attempt(marker := folder / "attempted")
            for name, target in targets.items():
                await cache.download(cache.HubFile(REPO, name, REVISION, SHA256[name]), target, self._env, self._notify)
            marker.unlink()
        return folder

    def _mark_attempt(self, marker: Path) -> None:
        """With no network a download takes half a minute to fail, which not every search should pay."""
        if not self._is_named and marker.exists() and abs(time.time() - marker.stat().st_mtime) < RETRY_SECONDS:
            raise Unavailable("The model's last download did not finish. --embedder local tries it again now.")
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


@cache
def _load(folder: Path) -> tuple[Any, Any]:
    runtime, tokenizers = import_extra("onnxruntime", "memory"), import_extra("tokenizers", "memory")
    runtime.disable_telemetry_events()
    settings = runtime.SessionOptions()
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Idle threads would keep cores busy.
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
        model = runtime.InferenceSession(folder / Path(WEIGHTS).name, settings, ["CPUExecutionProvider"])
    except Exception as error:  # The two libraries' errors share no other base.
        raise AgentctlError(f"Can't load the embedding model ({error}). Remove {folder} to fetch it again.") from None
    tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(max_length=MAX_TOKENS)
    return tokenizer.compile(), model


def _embed_locally(folder: Path, texts: Sequence[str]) -> "Vectors":
    """One text at a time: padding would waste work, and the 8-bit scale would depend on a text's neighbours."""
    tokenizer, model = _load(folder)
    import numpy as np

    def embed(text: str) -> Any:
        ids = np.array([tokenizer.encode(text).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return model.run(None, inputs)[0][0].mean(axis=0)

    return _normalised([embed(text) for text in texts])


class HostedEmbedder:
    """A provider's `/embeddings`."""

    def __init__(self, name: str, client: "ModelClient") -> None:
        self.name, self._client = name, client
        self._size: int | None = None

    async def embed(self, texts: Sequence[str]) -> "Vectors":
        from agentctl_shell.models.client import NoModelList

        try:
            rows = loads(await self._client.embeddings(self.name, texts))["data"]
            by_index = {dict(row).get("index", number): row["embedding"] for number, row in enumerate(rows)}
            vectors = _normalised([by_index[number] for number in range(len(texts))])
            self._size = self._size or vectors.shape[1]
            return vectors.reshape(len(texts), self._size)
        except (NoModelList, ValueError, LookupError, TypeError):
            remedy = "Check that it is an embedding model, and that its server has /embeddings."
            raise AgentctlError(f"{self.name} did not give a vector for each text. {remedy}") from None


def _normalised(rows: Sequence[Any]) -> "Vectors":
    import numpy as np

    vectors = np.array(rows, np.float32)
    if vectors.ndim != 2 or not vectors.size or not np.isfinite(vectors).all():
        raise ValueError("these are not vectors")
    unit: Vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    return unit

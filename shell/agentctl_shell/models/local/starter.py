"""The model behind a plain `-m local`, built once from its publisher's own weights."""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from agentctl_shell.errors import import_extra
from agentctl_shell.models.local import cache, processes

REPO = "ibm-granite/granite-4.0-350m"
REVISION = "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2"
SHA256 = {
    "config.json": "089690e22b9eafadcdd385afa5b6f3ea2446674ff5398c71df23be059d7c795d",
    "chat_template.jinja": "9524df67b77a7b25a2dfee898f75b316a157eb9d855b51e32aeac79d7c8a83ce",
    "tokenizer.json": "e2bad66439538cb4d5a7580680932432ed9ece9d3b8577e675512bdf11599253",
    "model.safetensors": "21bc1ccaf0eb6a8a503addd93cb7422df71129de0a641a5525e4a665813b6dfc",
}
MAX_REPLY_TOKENS = 1024

# Defaults, given as variables: a user can override them, and an older server ignores those that it doesn't know.
SETTINGS = {
    "LLAMA_ARG_N_PREDICT": str(MAX_REPLY_TOKENS),  # else a reply that loops goes on for the whole context
    "LLAMA_ARG_FIT": "off",  # it fits anywhere, and finding that out is a third of the start
}
OPTIONS = ["--temp", "0"]  # so small a model has no accuracy to spare for sampling


async def obtain(env: Mapping[str, str], notify: Callable[[str], None]) -> Path:
    target = cache.root(env) / "starter" / f"granite-4.0-350m-{REVISION[:8]}-Q8_0.gguf"
    if not target.exists():
        import_extra("gguf", "local")
        async with cache.locked(REPO, env, notify):
            if not target.exists():
                await _build(target, env, notify)
    return target


async def _build(target: Path, env: Mapping[str, str], notify: Callable[[str], None]) -> None:
    notify(f"Setting up the starter model, once, in {target.parent}")
    sources = target.with_suffix(".sources")
    for name, sha256 in SHA256.items():
        await cache.download(cache.HubFile(REPO, name, REVISION, sha256), sources / name, env, notify)
    notify("Converting it for llama.cpp")
    converted = sources / "converted.gguf"
    failure = f"Could not convert the starter model. Check that the disk has room, or remove {sources}, and run again."
    await processes.work("convert", [str(sources), str(converted)], env, notify, failure)
    await cache.publish(converted, target)
    shutil.rmtree(sources)

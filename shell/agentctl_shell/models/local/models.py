"""The user's own choice of GGUF: a file here, or one on Hugging Face."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from agentctl_shell.errors import UsageError
from agentctl_shell.models.local import cache

MAX_NAME_CHARACTERS = 200

_FORMS = (
    "Use -m local for the starter, -m local/PATH.gguf for a file, or -m local/OWNER/REPO:FILE.gguf to download one."
)
_PART = rf"[A-Za-z0-9_][A-Za-z0-9_.+=@() -]{{0,{MAX_NAME_CHARACTERS - 1}}}"  # never "..", so never outside the cache


def parse(model: str) -> Path | cache.HubFile:
    path = os.path.expanduser(model)
    if os.path.isfile(path):
        return _checked(Path(path).absolute())
    repo, colon, name = model.partition(":")
    if not colon:
        raise UsageError(f"There is no model file at {os.path.abspath(path)!r}. {_FORMS}")
    if not (re.fullmatch(f"{_PART}/{_PART}", repo) and re.fullmatch(f"({_PART}/)*{_PART}", name)):
        raise UsageError(f"{model!r} names neither a file here nor one on Hugging Face. {_FORMS}")
    if not name.lower().endswith(".gguf"):
        raise UsageError(f"{name!r} is not the name of a .gguf file. Copy the whole name from the Files tab of {repo}.")
    return cache.HubFile(repo, name)


async def obtain(source: Path | cache.HubFile, env: Mapping[str, str], notify: Callable[[str], None]) -> Path:
    if isinstance(source, Path):
        return source
    folder = cache.root(env) / "models" / source.repo
    names = _shards(source.name)
    for name in names:
        if not (folder / name).exists():
            file = cache.HubFile(source.repo, name)
            async with cache.locked(str(file), env, notify):
                await cache.download(file, folder / name, env, notify)
    return _checked(folder / names[0])


def _shards(name: str) -> list[str]:
    """A large model comes as NAME-00001-of-00003.gguf and so on. llama.cpp takes the first and finds the rest."""
    split = re.fullmatch(r"(.+)-\d{5}-of-((?!00000)\d{5})\.gguf", name)
    if not split:
        return [name]
    return [f"{split[1]}-{number:05}-of-{split[2]}.gguf" for number in range(1, int(split[2]) + 1)]


def _checked(path: Path) -> Path:
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise UsageError(f"Cannot read the model {str(path)!r}: {error.strerror}.") from None
    if start.startswith(b"version https://git-lfs"):
        raise UsageError(f"{str(path)!r} is a Git LFS pointer, not the model. Fetch the model with `git lfs pull`.")
    if not start.startswith(b"GGUF"):
        raise UsageError(f"{str(path)!r} is not a GGUF file. Download it again, or choose another.")
    return path

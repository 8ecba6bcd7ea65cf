"""Whether any installed package has a plugin. importlib.metadata would take a large share of a cold start to say no."""

import os
import sys
from functools import lru_cache

GROUP = "agentctl.plugins"


def has_plugins() -> bool:
    return _any_declared(tuple(sys.path))


@lru_cache(maxsize=1)
def _any_declared(folders: tuple[str, ...]) -> bool:
    return any(_declares(package) for folder in folders for package in _packages(folder or "."))


def _packages(folder: str) -> list[str]:
    try:
        return [f"{folder}/{name}" for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info"))]
    except OSError:
        return []


def _declares(package: str) -> bool:
    path = f"{package}/entry_points.txt"
    if not os.access(path, os.R_OK):  # most have none, and this is cheaper than an exception
        return False
    with open(path, "rb", buffering=0) as file:
        return GROUP.encode() in file.readall()

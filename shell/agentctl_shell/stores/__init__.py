"""Sessions as bytes: journals, letters and blobs, behind the protocols `Store` and `Lease` of `ports`.

A store knows nothing of what they mean, and imports only `ports` and what lies below it. Read `memory` first, which is
the contract at its shortest, then `files`. `registry` finds a store by its URL.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agentctl_shell.config import is_ephemeral, locate_store
from agentctl_shell.ports import Store
from agentctl_shell.stores.registry import open_store as open_store


def open_store_for(given: Mapping[str, Any], env: Mapping[str, str], cwd: Path, *, to_start: bool = False) -> Store:
    """The store that these options name, through every layer of config. Only a new session can be ephemeral."""
    if to_start and is_ephemeral(given, env=env, cwd=cwd):
        from agentctl_shell.stores.memory import MemoryStore

        return MemoryStore()
    return open_store(locate_store(given, env=env, cwd=cwd), env)

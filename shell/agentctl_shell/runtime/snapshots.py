"""Snapshots of state, so that opening a long session doesn't fold all of its journal.

One is only a cache. It is used if this very code wrote it and the journal's checksums lead up to it.
"""

import io
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from pathlib import Path
from types import MappingProxyType
from typing import Any

from attrs import frozen, has

import agentctl_core
from agentctl_core.journal.format import Position
from agentctl_core.lifecycle import Outline
from agentctl_core.state import State
from agentctl_shell.disk import put_file

EVERY_LINES = 1500


@frozen(eq=False, repr=False)
class Snapshot:
    state: State
    created: int
    position: Position  # of the line after which it was taken
    values: dict[int, str]  # the large strings that later lines may refer to
    outline: Outline


@cache
def _code() -> bytes:
    """A digest of the whole core, so that a changed fold never reads a stale state."""
    core = Path(agentctl_core.__file__).parent
    return blake2b(b"".join(path.read_bytes() for path in sorted(core.rglob("*.py")))).digest()


def _seal(data: bytes) -> bytes:
    return blake2b(data, key=_code(), digest_size=16).digest()


def save(path: Path, snapshot: Snapshot) -> None:
    import pickle

    pickler = pickle.Pickler(buffer := io.BytesIO())
    pickler.dispatch_table = {MappingProxyType: lambda mapping: (dict, (dict(mapping),))}
    pickler.dump((snapshot.state, snapshot.created, snapshot.position, snapshot.values, snapshot.outline))
    with suppress(OSError):
        put_file(path, _seal(buffer.getvalue()) + buffer.getvalue(), durably=False)


def read(path: Path) -> Snapshot | None:
    try:
        data = path.read_bytes()
    except OSError:
        return None
    import pickle

    class ValuesOnly(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            """Nothing but the core's value classes, so that a file can't run code."""
            if (module, name) == ("builtins", "dict"):
                return dict
            found = super().find_class(module, name) if module.startswith("agentctl_core.") else None
            if not isinstance(found, type) or found.__module__ != module or not has(found):
                raise pickle.UnpicklingError(f"{module}.{name} is no value of the core")
            return found

    with suppress(pickle.UnpicklingError):
        if data[:16] == _seal(data[16:]):
            return Snapshot(*ValuesOnly(io.BytesIO(data[16:])).load())
    return None

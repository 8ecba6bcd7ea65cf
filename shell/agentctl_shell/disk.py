"""Private, durable files.

A command's supervisor shares this module and must start quickly, so loading it loads nothing but `os`.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    AnyPath = str | os.PathLike[str]

PRIVATE = 0o600
START_LOG = "starts"  # Only a scratch folder that still has this file can prove that a call did not start.


def sync(path: AnyPath | int) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk. It also takes an open descriptor."""
    import fcntl

    descriptor = os.dup(path) if isinstance(path, int) else os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if full_sync := getattr(fcntl, "F_FULLFSYNC", None):  # On macOS, fsync stops at the drive's cache.
            try:  # noqa: SIM105 (contextlib is slow to import)
                fcntl.fcntl(descriptor, full_sync)
            except OSError:  # Not every file system has it.
                pass
    finally:
        os.close(descriptor)


def make_private(folder: AnyPath) -> list[str]:
    """Create the folder and its parents for the owner alone. Returns those that were new."""
    folder = os.path.abspath(folder)
    if os.path.isdir(folder):
        return []
    created = make_private(os.path.dirname(folder))
    os.makedirs(folder, 0o700, exist_ok=True)
    return [*created, folder]


def replace(path: AnyPath, chunks: Iterable[bytes], *, mode: int | None = PRIVATE) -> None:
    """Give a file this content in one step, or leave it as it was. Its folder must exist, and is not synced.

    With no `mode`, a file keeps its permissions, and a new one follows the umask.
    """
    from boltons.fileutils import atomic_save  # type: ignore[import-untyped]

    saver = atomic_save(os.fspath(path), part_file=f".{os.urandom(8).hex()}.part", file_perms=mode)
    try:
        with saver as file:
            file.writelines(chunks)
    finally:
        # boltons leaves its part file behind when the last flush or the sync fails, as on a full disk.
        if os.path.lexists(saver.part_path):
            os.unlink(saver.part_path)
        if saver.part_file:
            saver.part_file.raw.close()


def put_file(path: AnyPath, data: bytes, *, durably: bool) -> None:
    """Replace a private file in one step, and make its folders. `durably`, its name also survives a power loss."""
    folder = os.path.dirname(os.path.abspath(path))
    created = make_private(folder)
    replace(path, [data])
    for each in {folder, *map(os.path.dirname, created)} if durably else ():
        sync(each)


def remove_tree(folder: AnyPath) -> None:
    """Also the read-only folders that a command may have left in it. No link is followed."""
    import shutil

    for parent, names, _ in os.walk(folder):
        for each in (os.path.join(parent, name) for name in names):
            if not os.path.islink(each) and not os.access(each, os.R_OK | os.W_OK | os.X_OK):
                os.chmod(each, 0o700)
    shutil.rmtree(folder)

"""Replaces a file so that, after a crash at any point, `recover` can tell whether it happened.

1. The new content goes durably into a temporary file beside the target, named after the attempt.
2. An intent goes durably into the attempt's folder.
3. The temporary file is renamed to the target, and their folder is synced.
4. A mark says that it is done, in case the file changes again before anyone looks.

So nothing has happened while the intent is missing or torn, or while the temporary file exists.
"""

import os
import stat
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from attrs import frozen

from agentctl_core.effects import Execute
from agentctl_core.inputs import Finding
from agentctl_core.messages import ToolResult
from agentctl_core.util.json import dumps, loads
from agentctl_shell.tools.files.content import open_regular
from agentctl_shell.tools.files.edit_text import MAX_FILE_BYTES
from agentctl_shell.tools.files.workspace import Refused

_INTENT = "change.json"
_DONE = "change.done"


@frozen
class FileVersion:
    data: bytes | None = None  # None if there is no file
    digest: str = ""
    status: os.stat_result | None = None


def snapshot(path: str, shown: str) -> FileVersion:
    try:
        file = open_regular(path, shown)
    except FileNotFoundError:
        return FileVersion()
    with file:
        status = os.fstat(file.fileno())
        if status.st_size > MAX_FILE_BYTES:
            raise Refused(f"{shown} is larger than {MAX_FILE_BYTES // 10**6} MB, the limit for a change.")
        data = file.read()
    return FileVersion(data, sha256(data).hexdigest(), status)


def replace(path: str, present: FileVersion, data: bytes, output: str, call: Execute, folder: Path) -> ToolResult:
    """Raises only if the file is as it was."""
    target = Path(path)
    temporary = _temporary(target, call)
    intent = {
        "target": os.fsencode(target).hex(),  # a path need not be valid Unicode
        "temporary": temporary.name,
        "before": present.digest,
        "after": sha256(data).hexdigest(),
        "output": output,
    }
    try:
        _make_folders(target.parent, 0o777)
        _create(temporary, data, 0o600 if present.status else 0o666, like=present.status)
        _make_folders(folder, 0o700)
        _create(folder / _INTENT, dumps(intent), 0o600)
        if _version(_status(target)) != _version(present.status):
            raise Refused("Another program changed the file just now, so it was left alone. Read it and try again.")
        os.replace(temporary, target)
    except (OSError, Refused):
        with suppress(OSError):
            _withdraw(temporary, folder)
        raise
    try:
        _sync(target.parent)
    except OSError as error:
        return ToolResult(f"{output} The disk did not confirm it ({error.strerror}), so a power loss may undo it.")
    with suppress(OSError):
        os.close(os.open(folder / _DONE, os.O_WRONLY | os.O_CREAT, 0o600))
    return ToolResult(output)


def recover(call: Execute, folder: Path) -> ToolResult | Finding:
    try:
        return _recover(call, folder)
    except (OSError, Refused):
        return "unknown"


def _recover(call: Execute, folder: Path) -> ToolResult | Finding:
    try:
        intent = loads((folder / _INTENT).read_bytes())
    except (FileNotFoundError, ValueError):
        if _status(folder / _DONE):
            return "unknown"
        if call.path:
            _withdraw(_temporary(Path(call.path), call), folder)
        return "not_started"
    target = Path(os.fsdecode(bytes.fromhex(intent["target"])))
    temporary = target.with_name(intent["temporary"])
    if _status(folder / _DONE):
        return ToolResult(intent["output"])
    if _status(temporary):
        _withdraw(temporary, folder)
        return "not_started"
    # The old content proves nothing here: the change may have been made and undone.
    if snapshot(str(target), target.name).digest != intent["after"]:
        return "unknown"
    _sync(target.parent)
    return ToolResult(intent["output"])


def _temporary(target: Path, call: Execute) -> Path:
    return target.with_name(f".agentctl-{call.key}-{call.attempt}.tmp")


def _withdraw(temporary: Path, folder: Path) -> None:
    """The intent goes first: as long as it stands, the temporary file is the proof that nothing happened."""
    with suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(folder / _INTENT)
        _sync(folder)
    with suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(temporary)


def _status(path: Path) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError:
        return None


def _version(status: os.stat_result | None) -> tuple[int, ...]:
    return (status.st_ino, status.st_size, status.st_mtime_ns) if status else ()


def _create(path: Path, data: bytes, mode: int, like: os.stat_result | None = None) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
        if like:
            for owner in (like.st_uid, -1):  # only root can give a file away, but the group may still be kept
                with suppress(OSError):
                    os.fchown(descriptor, owner, like.st_gid)
                    break
            os.fchmod(descriptor, stat.S_IMODE(like.st_mode))
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
    _sync(path.parent)


def _make_folders(folder: Path, mode: int) -> None:
    missing = []
    while not _status(folder):
        missing.append(folder)
        folder = folder.parent
    for each in reversed(missing):
        with suppress(FileExistsError):
            os.mkdir(each, mode)
        _sync(each.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

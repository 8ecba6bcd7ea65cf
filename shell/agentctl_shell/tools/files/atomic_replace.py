"""Replaces a file so that, after a crash at any point, `recover` can tell whether it happened.

1. The new content goes durably into a temporary file beside the target, named after the attempt.
2. An intent goes durably into the attempt's folder.
3. The temporary file is renamed to the target, and their folder is synced.
4. A marker says that it is done, in case the file changes again before anyone looks.

So nothing has happened while the intent is missing or torn, or while the temporary file exists.

Nothing can be renamed over a file that is a mount point, so that one alone is written in place. Its old content
waits in the attempt's folder meanwhile, and only the marker or the file's new digest proves what happened.
"""

import errno
import fcntl
import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from attrs import frozen

from agentctl_core.effects import Execute
from agentctl_core.inputs import Finding
from agentctl_core.messages import ToolResult
from agentctl_core.util.json import Json, dumps, loads
from agentctl_shell import disk
from agentctl_shell.tools.files.content import MAX_FILE_BYTES, Watch, open_regular
from agentctl_shell.tools.files.workspace import Refused

LOCK_PATIENCE_SECONDS = 5.0
LOCK_POLL_SECONDS = 0.002

_INTENT = "change.json"
_DONE = "change.done"
_OLD_CONTENT = "change.before"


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


@contextmanager
def locked(path: str, watch: Watch) -> Iterator[None]:
    """Keep other sessions from changing the file. The lock is on the file or, while there is none, on its folder.

    Other programs lock files and folders for their own reasons, and some file systems have no locks. Then the
    change goes on without one, and `replace` still compares versions just before its rename.
    """
    with ExitStack() as stack:
        while watch.spent < LOCK_PATIENCE_SECONDS:
            try:
                subject, status = _nearest(Path(path))
                if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
                    break
                descriptor = os.open(subject, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(descriptor), _nearest(Path(path))[1]):
                    break  # Otherwise the last holder has just replaced or created the file.
            except BlockingIOError:
                time.sleep(LOCK_POLL_SECONDS)
            except OSError:
                break
            stack.close()
            watch.check()
        yield


def _nearest(path: Path) -> tuple[Path, os.stat_result]:
    while not (status := _status(path)):
        path = path.parent
    return path, status


def replace(
    path: str, present: FileVersion, data: bytes, output: str, call: Execute, folder: Path, *, is_seen: bool
) -> ToolResult:
    """Raises only if the file is as it was. With `is_seen`, the agent knows all of the new content."""
    target = Path(path)
    temporary = _temporary(target, call)
    intent: Json = {
        "target": os.fsencode(target).hex(),  # A path need not be valid Unicode.
        "temporary": temporary.name,
        "before": present.digest,
        "after": sha256(data).hexdigest(),
        "output": output,
        "is_seen": is_seen,
    }
    try:
        _make_folders(target.parent, 0o777)
        _create(temporary, data, 0o600 if present.status else 0o666, like=target if present.status else None)
        _declare(intent, present, target, folder)
        os.replace(temporary, target)
    except (OSError, Refused) as error:
        with suppress(OSError):
            _withdraw(temporary, folder)
        if isinstance(error, OSError) and present.data is not None and _is_mount_point(target):
            return _write_in_place(target, present, data, intent, folder)
        raise
    try:
        disk.sync(target.parent)
    except OSError as error:
        doubt = f"The disk did not confirm it ({error.strerror}), so a power loss may undo it."
        return _result(intent | {"output": f"{output} {doubt}"}, target)
    return _done(intent, target, folder)


def _declare(intent: Json, present: FileVersion, target: Path, folder: Path) -> None:
    _make_folders(folder, 0o700)
    _create(folder / _INTENT, dumps(intent), 0o600)
    if _version(_status(target)) != _version(present.status):
        raise Refused("Another program changed the file just now, so it was left alone. Read it and try again.")


def _done(intent: Json, target: Path, folder: Path) -> ToolResult:
    with suppress(OSError):
        os.close(os.open(folder / _DONE, os.O_WRONLY | os.O_CREAT, 0o600))
    return _result(intent, target)


def _result(intent: Json, target: Path) -> ToolResult:
    return ToolResult(intent["output"], seen=(str(target), intent["after"]) if intent.get("is_seen") else None)


def _is_mount_point(target: Path) -> bool:
    """`os.path.ismount` misses a file that is mounted from the same file system."""
    escaped = re.sub(rb"[ \t\n\\]", lambda found: b"\\%03o" % ord(found[0]), os.fsencode(target))
    with suppress(OSError), open("/proc/self/mountinfo", "rb") as mounts:
        return any(line.split(b" ")[4] == escaped for line in mounts)
    return False


def _write_in_place(target: Path, present: FileVersion, data: bytes, intent: Json, folder: Path) -> ToolResult:
    assert present.data is not None
    copy = folder / _OLD_CONTENT
    try:
        _make_folders(folder, 0o700)
        _create(copy, present.data, 0o600)
        _declare(intent, present, target, folder)
        try:
            _overwrite(target, data)
        except OSError:
            try:
                _overwrite(target, present.data)
            except OSError as error:
                broken = (
                    f"Writing failed ({error.strerror}) and may have damaged the file. Its old content is in {copy}"
                )
                return ToolResult(broken, "error")
            raise
    except (OSError, Refused):
        with suppress(OSError):
            _withdraw(copy, folder)
        raise
    with suppress(OSError):
        os.unlink(copy)
    return _done(intent, target, folder)


def _overwrite(target: Path, data: bytes) -> None:
    with open(target, "r+b") as file:
        file.write(data)
        file.truncate()
        disk.sync(file.fileno())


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
        (folder / _OLD_CONTENT).unlink(missing_ok=True)
        return "not_started"
    target = Path(os.fsdecode(bytes.fromhex(intent["target"])))
    temporary = target.with_name(intent["temporary"])
    if _status(folder / _DONE):
        return _result(intent, target)
    if _status(temporary):
        _withdraw(temporary, folder)
        return "not_started"
    # The old content proves nothing here: the change may have been made and undone.
    if snapshot(str(target), target.name).digest != intent["after"]:
        return "unknown"
    disk.sync(target)
    disk.sync(target.parent)
    (folder / _OLD_CONTENT).unlink(missing_ok=True)
    return _result(intent, target)


def _temporary(target: Path, call: Execute) -> Path:
    return target.with_name(f".agentctl-{call.key}-{call.attempt}.tmp")


def _withdraw(temporary: Path, folder: Path) -> None:
    """The intent goes first: as long as it stands, the temporary file is the proof that nothing happened."""
    with suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(folder / _INTENT)
        disk.sync(folder)
    with suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(temporary)


def _status(path: Path) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError:
        return None


def _version(status: os.stat_result | None) -> tuple[int, ...]:
    return (status.st_ino, status.st_size, status.st_mtime_ns) if status else ()


def _create(path: Path, data: bytes, mode: int, like: Path | None = None) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(data)
        file.flush()
        if like:
            _copy_access(like, file.fileno())
        disk.sync(file.fileno())
    disk.sync(path.parent)


def _copy_access(source: Path, descriptor: int) -> None:
    status = os.lstat(source)
    for owner in (status.st_uid, -1):  # Only root can give a file away, but the group may still be kept.
        with suppress(OSError):
            os.fchown(descriptor, owner, status.st_gid)
            break
    if sys.platform == "linux":
        wanted = _attributes(source)
        for name in _attributes(descriptor) - wanted:  # The folder may have handed down an access list.
            os.removexattr(descriptor, name)
        for name in sorted(wanted, reverse=True):  # The access list comes last, as it may forbid setting the others.
            os.setxattr(descriptor, name, os.getxattr(source, name))
        with suppress(OSError):
            os.setxattr(descriptor, "security.selinux", os.getxattr(source, "security.selinux"))
    os.fchmod(descriptor, stat.S_IMODE(status.st_mode))


def _attributes(file: Path | int) -> set[str]:
    """The `security.` attributes are left out: they vouch for the old content, or are the kernel's to give."""
    try:
        return {name for name in os.listxattr(file) if not name.startswith("security.")}
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return set()


def _make_folders(folder: Path, mode: int) -> None:
    missing = []
    while not _status(folder):
        missing.append(folder)
        folder = folder.parent
    for each in reversed(missing):
        with suppress(FileExistsError):
            os.mkdir(each, mode)
        disk.sync(each.parent)

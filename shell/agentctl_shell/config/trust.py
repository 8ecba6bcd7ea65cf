"""A project's config arrives with a clone. Until the user trusts it, it may only restrict."""

import os
from collections.abc import Mapping
from pathlib import Path

from attrs import frozen

from agentctl_core.util.json import Json
from agentctl_shell import disk, paths
from agentctl_shell.config import files, sources
from agentctl_shell.config.options import OPTIONS
from agentctl_shell.config.validators import printable
from agentctl_shell.errors import Hint, Notice, UsageError


@frozen(eq=False, repr=False)
class Project:
    file: Path
    content: bytes

    def values(self) -> Json:
        return sources.checked(files.parse_toml(self.content, self.file), self.file)

    @property
    def digest(self) -> str:
        return _sha256(self.content)


def candidates(workspace: Path) -> list[Path]:
    """Where the project's file may be, from the workspace up to the repository's root."""
    return [folder / paths.PROJECT_FILE for folder in reversed(files.repository_folders(workspace))]


def project_file(workspace: Path) -> Path | None:
    return next(filter(os.path.isfile, candidates(workspace)), None)


def read_project(file: Path) -> Project:
    """Reads once, so that what is trusted is what is applied."""
    return Project(file, files.read_bytes(file))


def needing_trust(values: Json, below: Json) -> list[str]:
    """The keys that an untrusted file may not set, given the user's own values."""
    return [
        name
        for name, value in values.items()
        if name not in OPTIONS or not OPTIONS[name].only_restricts(value, below.get(name, OPTIONS[name].default))
    ]


def spelt(names: list[str]) -> str:
    """The keys as a file has them."""
    return ", ".join("[tools.*]" if name == "programs" else name for name in names)


def notice(project: Project, ignored: list[str]) -> str:
    text = f"{printable(project.file)} is not trusted, so these are ignored: {spelt(ignored)}."
    return Notice(text, _remedy(project.file))


def _remedy(file: Path) -> Hint:
    return Hint("Read it, then pass --trust for one session, or run", "trust", "-C", printable(file.parent))


def once_trusted(workspace: Path, env: Mapping[str, str]) -> Path | None:
    """The nearest file that has a record of trust, whatever has become of it since."""
    if not os.path.isdir(paths.state_dir(env) / "trust"):
        return None
    return next((file for file in candidates(workspace) if _trusted_digest(file, env)), None)


def lapse(workspace: Path, untrusted: Path | None, env: Mapping[str, str], *, by_session: bool) -> UsageError | None:
    """Why a run must not go on where no trusted file applies, if one did: its guards would be dropped unseen."""
    trusted = once_trusted(workspace, env)
    if untrusted and (by_session or trusted == untrusted):
        return UsageError(f"{printable(untrusted)} has changed since you trusted it.", _remedy(untrusted))
    if not trusted:
        return None
    if untrusted and os.path.isfile(trusted):
        text = f"{printable(untrusted)} is not trusted, and hides {printable(trusted)}, which is."
        return UsageError(text, _remedy(untrusted))
    hint = Hint("Restore it, or run", "trust", "--revoke", "-C", printable(trusted.parent))
    return UsageError(f"{printable(trusted)} was trusted, and is gone.", hint)


def is_trusted(project: Project, env: Mapping[str, str]) -> bool:
    return _trusted_digest(project.file, env) == project.digest


def grant(project: Project, env: Mapping[str, str]) -> None:
    record = _record_of(project.file, env)
    try:
        disk.put_file(record, project.digest.encode() + b"  " + os.fsencode(project.file) + b"\n", durably=True)
    except OSError as error:
        raise UsageError(f"Can't record the trust in {record.parent}: {error.strerror}.") from None


def revoke(file: Path, env: Mapping[str, str]) -> bool:
    """Whether the file was trusted."""
    record = _record_of(file, env)
    try:
        record.unlink()
    except FileNotFoundError:
        return False
    except OSError as error:
        raise UsageError(f"Can't remove {record}: {error.strerror}.") from None
    return True


def _trusted_digest(file: Path, env: Mapping[str, str]) -> str | None:
    try:
        return _record_of(file, env).read_bytes().partition(b" ")[0].decode(errors="replace")
    except OSError:
        return None


def _record_of(file: Path, env: Mapping[str, str]) -> Path:
    """A file for each project, so that two grants at once can't lose one."""
    return paths.state_dir(env) / "trust" / _sha256(os.fsencode(file))


def _sha256(data: bytes) -> str:
    import hashlib

    return hashlib.sha256(data).hexdigest()

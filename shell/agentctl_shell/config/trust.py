"""A project's config arrives with a clone. Until the user trusts it, it may only restrict."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import frozen

from agentctl_core.util.json import Json
from agentctl_shell import paths
from agentctl_shell.config import files, layers
from agentctl_shell.config.table import OPTIONS
from agentctl_shell.config.validators import printable
from agentctl_shell.errors import UsageError


@frozen
class Project:
    file: Path
    content: bytes

    def values(self) -> Json:
        return layers.checked(files.parse_toml(self.content, self.file), self.file)

    @property
    def digest(self) -> str:
        return _sha256(self.content)


def project_file(workspace: Path) -> Path | None:
    """The nearest one, up to the repository's root."""
    candidates = (folder / paths.PROJECT_FILE for folder in reversed(files.repository_folders(workspace)))
    return next((file for file in candidates if os.path.isfile(file)), None)


def read_project(file: Path) -> Project:
    """Reads once, so that what is trusted is what is applied."""
    return Project(file, files.read_bytes(file))


def needing_trust(values: Json, below: Json) -> list[str]:
    """The keys that an untrusted file may not set, given the user's own values."""
    return [name for name, value in values.items() if not _is_harmless(name, value, below)]


def _is_harmless(name: str, value: Any, below: Json) -> bool:
    option = OPTIONS.get(name)
    if option is None or option.trust == "always":
        return False
    current = below.get(name, option.default)
    if option.trust == "never" or current is None:
        return True
    if option.kind == "choice":  # listed from loosest to strictest
        return option.choices.index(value) >= option.choices.index(current)
    return bool(value >= current if option.kind == "bool" else value <= current)


def spelt(names: list[str]) -> str:
    """The keys as a file has them."""
    return ", ".join("[tools.*]" if name == "programs" else name for name in names)


def notice(project: Project, ignored: list[str], env: Mapping[str, str]) -> str:
    state = "has changed since you trusted it" if _trusted_digest(project.file, env) else "is not trusted"
    return (
        f"{printable(project.file)} {state}, so these are ignored: {spelt(ignored)}. "
        "Read it, then pass --trust for one session, or run `agentctl trust`."
    )


def is_trusted(project: Project, env: Mapping[str, str]) -> bool:
    return _trusted_digest(project.file, env) == project.digest


def grant(project: Project, env: Mapping[str, str]) -> None:
    import tempfile

    record = _record_of(project.file, env)
    try:
        paths.state_dir(env).mkdir(mode=0o700, parents=True, exist_ok=True)
        record.parent.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=record.parent, delete=False) as draft:
            draft.write(project.digest.encode() + b"  " + os.fsencode(project.file) + b"\n")
        os.replace(draft.name, record)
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

"""Real git, on a repository of our own, with nothing of the user's settings, hooks or filters."""

import asyncio
import os
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import PIPE

from attrs import evolve, frozen

from agentctl_shell import disk
from agentctl_shell.errors import AgentctlError, UsageError

LINK, EXECUTABLE = b"120000", b"100755"

_ISOLATED = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_NO_LAZY_FETCH": "1",
    **{f"GIT_{who}_{what}": "agentctl" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
}
_CONFIG = """
[core]
    fsync = loose-object,pack,index
    fsyncMethod = batch
    looseCompression = 1
    fileMode = true
    symlinks = true
[splitIndex]
    sharedIndexExpire = never
[index]
    version = 4
"""
# These beat a project's own attributes, so a file is stored byte for byte.
_ATTRIBUTES = "* -text -ident !filter !working-tree-encoding !diff\n"


class GitError(AgentctlError):
    pass


@frozen
class Version:
    """What a path holds. A path that holds nothing has None."""

    mode: bytes
    blob: bytes


Files = Mapping[bytes, Version | None]  # by their paths from the root


def joined(paths: Iterable[bytes]) -> bytes:
    return b"".join(path + b"\0" for path in paths)


def split(output: bytes) -> list[bytes]:
    return output.split(b"\0")[:-1]


@frozen
class Git:
    cwd: Path
    env: Mapping[str, str]

    async def __call__(self, *arguments: str | bytes | Path, input: bytes = b"", ok: Container[int] = (0,)) -> bytes:
        try:
            child = await asyncio.create_subprocess_exec(
                "git", *arguments, cwd=self.cwd, env=self.env, stdin=PIPE, stdout=PIPE, stderr=PIPE
            )
        except FileNotFoundError as error:
            if error.filename != "git":
                raise UsageError(f"The folder {self.cwd} is gone. Put it back, then try again.") from None
            raise UsageError("Snapshots need git, which is not on the PATH. Install it.") from None
        try:
            output, errors = await child.communicate(input)
        finally:
            if child.returncode is None:
                with suppress(ProcessLookupError):
                    child.kill()
                await child.wait()
        if child.returncode not in ok:
            said = " ".join(errors.decode(errors="replace").split())[-400:]
            raise GitError(f"git {arguments[0]!s} failed: {said or f'exit code {child.returncode}'}")
        return output

    async def line(self, *arguments: str | bytes | Path, input: bytes = b"") -> str:
        return os.fsdecode(await self(*arguments, input=input)).removesuffix("\n")

    def where(self, **variables: str | Path) -> "Git":
        return evolve(self, env={**self.env, **{name: str(value) for name, value in variables.items()}})


@frozen
class Project:
    """The user's side. Outside a work tree, or in a folder that it ignores, the workspace stands alone."""

    git: Git
    workspace: Path
    root: Path  # Paths count from here, as `git apply` expects.
    objects: Path | None = None
    exclude: Path | None = None
    hash: str = "sha1"

    @classmethod
    async def find(cls, workspace: Path, env: Mapping[str, str]) -> "Project":
        """A variable such as GIT_DIR, as in a hook of git's, would lead to another repository."""
        workspace = Path(os.path.realpath(workspace))
        kept = {name: value for name, value in env.items() if name[:4] != "GIT_" or name[:11] == "GIT_CONFIG_"}
        git = Git(workspace, kept | {"GIT_NO_LAZY_FETCH": "1"})
        asked = ("--show-toplevel", "--git-path", "objects", "--git-path", "info/exclude", "--show-object-format")
        with suppress(GitError, ValueError):
            root, objects, exclude, hash = (await git.line("rev-parse", *asked)).split("\n")
            if Path(root) == workspace or not await git("check-ignore", "--no-index", workspace, ok=(0, 1)):
                return cls(
                    evolve(git, cwd=Path(root)), workspace, Path(root), workspace / objects, workspace / exclude, hash
                )
        return cls(git, workspace, workspace)

    @property
    def prefix(self) -> bytes:
        """What the paths of the workspace begin with."""
        return b"" if self.root == self.workspace else os.fsencode(self.workspace.relative_to(self.root)) + b"/"


class Repository:
    """The session's own. Every use has an index to itself, so none waits for another or meets a dead one's lock."""

    def __init__(self, session_folder: Path, env: Mapping[str, str]) -> None:
        self.folder = session_folder / "checkpoints"
        plain = {name: env[name] for name in ("PATH", "HOME", "XDG_CONFIG_HOME", "TMPDIR") if name in env}
        self.git = Git(self.folder, plain | _ISOLATED).where(GIT_DIR=self.folder, GIT_INDEX_FILE=self.folder / "none")

    def exists(self) -> bool:
        return (self.folder / "info/attributes").exists()

    async def create(self, hash: str) -> None:
        self.folder.mkdir(0o700, exist_ok=True)
        await self.git("init", "--quiet", "--bare", "--template=", f"--object-format={hash}")
        with (self.folder / "config").open("a") as config:
            config.write(_CONFIG)
        disk.sync(self.folder / "config")
        disk.put_file(self.folder / "info/attributes", _ATTRIBUTES.encode(), durably=True)

    @contextmanager
    def temporary(self) -> Iterator[Path]:
        path = self.folder / f"temporary-{os.urandom(8).hex()}"
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def at(self, root: Path, index: Path) -> Git:
        return evolve(self.git, cwd=root).where(GIT_WORK_TREE=root, GIT_INDEX_FILE=index)

    async def tree_of(self, files: Files) -> str:
        lines = (b"%b %b\t%b" % (each.mode, each.blob, path) for path, each in files.items() if each)
        with self.temporary() as index:
            git = self.git.where(GIT_INDEX_FILE=index)
            await git("update-index", "-z", "--index-info", input=joined(lines))
            return await git.line("write-tree")

    async def compare(self, old: str, new: str) -> dict[bytes, tuple[Version | None, Version | None]]:
        words = split(await self.git("diff-tree", "-r", "-z", "--no-renames", old, new))
        found = {}
        for summary, path in zip(words[::2], words[1::2], strict=True):
            old_mode, new_mode, old_blob, new_blob, _ = summary[1:].split()
            found[path] = _version(old_mode, old_blob), _version(new_mode, new_blob)
        return found


def _version(mode: bytes, blob: bytes) -> Version | None:
    return Version(mode, blob) if int(mode) else None


async def indexed(git: Git) -> dict[bytes, Version]:
    rows = (row.split(b"\t", 1) for row in split(await git("ls-files", "--stage", "-z")))
    return {path: Version(*summary.split()[:2]) for summary, path in rows}

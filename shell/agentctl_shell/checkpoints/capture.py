"""Taking a snapshot, at about the cost of `git status`, and storing only what the user's last commit lacks.

A file that equals its committed version is borrowed: the tree names it, and its content stays in the user's repository.
If the run then changes it, the snapshot after copies the old content over, so `undo` needs nothing of that repository.
"""

import asyncio
import fcntl
import os
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Literal

from agentctl_shell import disk
from agentctl_shell.checkpoints.git import Git, GitError, Project, Repository, Version, indexed, joined, split
from agentctl_shell.errors import AgentctlError

MAX_COPIED_BYTES = 2**30
STAGE = ".agentctl-undo"  # where `undo` prepares its files, in the workspace

_STATUS = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")


async def capture(
    label: Literal["before", "after"],
    *,
    folder: Path,
    workspace: Path,
    env: Mapping[str, str],
    spared: Sequence[Path] = (),
) -> str:
    """The id of a tree of the workspace. The caller holds the session. `spared` are agentctl's own paths."""
    with file_errors("store a snapshot"):
        repository, project = Repository(folder, env), await Project.find(workspace, env)
        if not repository.exists():
            if label == "after":
                raise AgentctlError("The snapshot from before the run failed, or is on another machine.")
            await repository.create(project.hash)
        return await snapshot(repository, project, spared, begins=label == "before", keep=True)


async def snapshot(
    repository: Repository, project: Project, spared: Sequence[Path], *, begins: bool = False, keep: bool = False
) -> str:
    """If it `begins` a run, it notes what to leave out until the next. To `keep` it makes the next one quick."""
    kept_index, opening = repository.folder / "index", repository.folder / "opening"
    with repository.temporary() as index:
        git = repository.at(project.root, index)
        if begins:
            await _copy_ignore_rules(repository, project)
        if kept_index.exists():
            shutil.copy2(kept_index, index)  # git compares its time with those of the files.
        elif begins:
            await _borrow(git, project, spared)
        pending = split(await git(*_STATUS, *["--ignored=matching"] * begins, "--", *filter(None, [project.prefix])))
        first, *left_out = split(opening.read_bytes()) if opening.exists() else [b""]
        if begins:
            # A file that is ignored now, or is in another repository, must not later pass for one that the run made.
            left_out = [row[3:] for row in pending if row[:2] == b"!!" or row.endswith(b"/")]
        is_changed = await _update(git, project, pending, {*left_out, *_own_paths(project, spared)})
        tree = await git.line("write-tree", "--missing-ok")
        if first.decode() not in ("", tree):
            # Before a run this only makes up for an earlier one whose last snapshot failed.
            with suppress(GitError) if begins else nullcontext():
                await _copy_borrowed(repository, project, first.decode(), tree)
        if begins:
            disk.put_file(opening, joined([tree.encode(), *left_out]), durably=True)
        if keep and index.exists():
            if is_changed or any(row[:1] not in b" ?!" for row in pending):
                # `status` is quick only if the index equals a commit.
                disk.replace(repository.folder / "HEAD", [await git("commit-tree", "-m", "", tree)])
            os.replace(index, kept_index)
    return tree


@contextmanager
def file_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f" ({os.fsdecode(error.filename)})" if error.filename else ""
        raise AgentctlError(f"Can't {doing}: {error.strerror}{where}.") from None


async def _copy_ignore_rules(repository: Repository, project: Project) -> None:
    """Those that are in no `.gitignore`: the user's own, then the clone's, which beat them."""
    own = await project.git("config", "--path", "--null", "core.excludesFile", ok=(0, 1))
    files = [project.root / os.fsdecode(name) for name in split(own)] + [project.exclude]
    rules = b"\n".join(file.read_bytes() for file in files if file and file.is_file())
    exclude = repository.folder / "info/exclude"
    if not exclude.exists() or exclude.read_bytes() != rules:
        disk.replace(exclude, [rules])


async def _borrow(git: Git, project: Project, spared: Sequence[Path]) -> None:
    """Begin the index with the committed files. Each is hashed here, since a filter may have changed it on its way."""
    committed = {}
    with suppress(GitError):  # There may be no commit yet.
        listing = await project.git("ls-tree", "-r", "-z", "HEAD") if project.objects else b""
        for summary, path in (row.split(b"\t", 1) for row in split(listing)):
            committed[path] = Version(*summary.split()[::2])
    own, folders = _own_paths(project, spared), dict[bytes, bool]()

    def is_present(path: bytes) -> bool:
        return (
            path.startswith(project.prefix) and not _is_under(path, own) and bool(file_at(project.root, path, folders))
        )

    present = await asyncio.to_thread(lambda: list(filter(is_present, committed)))
    # A split index is quick to write, since only what has changed is written.
    await git("update-index", "--split-index", "--add", "--info-only", "-z", "--stdin", input=joined(present))
    if differing := [path for path, version in (await indexed(git)).items() if version != committed.get(path)]:
        await git("update-index", "--force-remove", "-z", "--stdin", input=joined(differing))
        await _add(git, project, differing)


async def _update(git: Git, project: Project, pending: list[bytes], left_out: set[bytes]) -> bool:
    """Bring the index up to date with what `status` found. Returns whether there was anything."""
    gone, present, folders = [], [], dict[bytes, bool]()
    streams = list(_own_logs()) if pending else []
    for row in pending:
        if row[1:2] in b" !" or _is_under(path := row[3:], left_out):
            continue
        if not (found := file_at(project.root, path, folders)):
            gone += [path] * (row[:2] != b"??")
        elif not any(os.path.samestat(found, each) for each in streams):  # A log of this very run is not its work.
            present.append(path)
    if gone:
        await git("update-index", "--force-remove", "-z", "--stdin", input=joined(gone))
    if present:
        await _add(git, project, present)
    return bool(gone or present)


def _own_logs() -> Iterator[os.stat_result]:
    """The files that this process writes as streams. Its stdout may have moved to another descriptor."""
    for number in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # It has been closed since.
            if number in (1, 2) or fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY:
                yield os.fstat(number)


async def _add(git: Git, project: Project, paths: list[bytes]) -> None:
    folders: dict[bytes, bool] = {}
    sizes = {path: found.st_size for path in paths if (found := file_at(project.root, path, folders))}
    if sum(sizes.values()) > MAX_COPIED_BYTES:
        largest = os.fsdecode(max(sizes, key=sizes.__getitem__))
        raise AgentctlError(
            f"Over {MAX_COPIED_BYTES >> 20:,} MiB of files are neither committed nor ignored, such as {largest}. "
            "Add them to .gitignore, or give --no-snapshot."
        )
    await git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", input=joined(paths))


async def _copy_borrowed(repository: Repository, project: Project, old: str, new: str) -> None:
    git = repository.git
    replaced = [before.blob + b"\n" for before, _ in (await repository.compare(old, new)).values() if before]
    answers = await git("cat-file", "--batch-check", "--buffer", input=b"".join(replaced)) if replaced else b""
    if lacking := [line.split()[0] + b"\n" for line in answers.splitlines() if line.endswith(b" missing")]:
        lender = str(project.objects or "").replace("\\", "\\\\").replace('"', '\\"')
        borrowing = git.where(GIT_ALTERNATE_OBJECT_DIRECTORIES=f'"{lender}"')
        try:
            await borrowing("pack-objects", "--quiet", "--window=0", "objects/pack/pack", input=b"".join(lacking))
        except GitError as error:
            raise GitError(f"Can't copy the committed versions of the changed files from .git: {error}") from None


def file_at(root: Path, path: bytes, folders: dict[bytes, bool]) -> os.stat_result | None:
    """A plain file or a link, with no link on the way to it. `folders` remembers which ways are plain."""
    whole = os.path.join(os.fsencode(root), path)
    if (parent := os.path.dirname(whole)) not in folders:
        folders[parent] = os.path.realpath(parent) == parent
    with suppress(FileNotFoundError, NotADirectoryError):
        if folders[parent] and stat.S_IFMT((found := os.lstat(whole)).st_mode) in (stat.S_IFREG, stat.S_IFLNK):
            return found
    return None


def _own_paths(project: Project, spared: Sequence[Path]) -> set[bytes]:
    paths = (Path(os.path.realpath(each)) for each in (*spared, project.workspace / STAGE))
    inside = (os.fsencode(each.relative_to(project.root)) for each in paths if project.workspace in each.parents)
    return {path + end for path in inside for end in (b"", b"/")}


def parents(path: bytes) -> Iterator[bytes]:
    """The nearest first."""
    while path := path.rpartition(b"/")[0]:
        yield path


def _is_under(path: bytes, paths: set[bytes]) -> bool:
    """A folder among the paths ends in a slash."""
    return path in paths or any(each + b"/" in paths for each in parents(path))

"""Putting files back: all of them or none.

Every file is first made in a folder of the workspace, so that only renames remain, and a failed rename takes back those
before it. A kill leaves each path either as it was or as it should be, so the same `undo` again finishes the work.
"""

import os
import shutil
import stat
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from agentctl_shell import disk
from agentctl_shell.checkpoints.capture import STAGE, file_at, parents
from agentctl_shell.checkpoints.git import EXECUTABLE, Files, Project, Repository, indexed, joined


async def present(repository: Repository, project: Project, paths: Collection[bytes]) -> Files:
    """What the paths hold now, ignored or not. It is stored, so that it can be got back."""
    folders: dict[bytes, bool] = {}
    existing = [path for path in paths if file_at(project.root, path, folders)]
    with repository.temporary() as index:
        git = repository.at(project.root, index)
        await git("update-index", "--add", "-z", "--stdin", input=joined(existing))
        return dict.fromkeys(paths) | await indexed(git)


def obstacles(project: Project, wanted: Files) -> list[bytes]:
    """What is not the session's, and stands where a file must go or where its folder must be."""
    root, found = os.fsencode(project.root), set[bytes]()
    for path in (path for path, version in wanted.items() if version):
        for parent in reversed(list(parents(path))):
            if _is_no_folder(os.path.join(root, parent)):
                found.add(parent)
                break
        else:
            found.update(os.path.relpath(each, root) for each in _files_under(os.path.join(root, path)))
    return sorted(found.difference(wanted))


def _is_no_folder(path: bytes) -> bool:
    return os.path.islink(path) or (os.path.exists(path) and not os.path.isdir(path))


def _files_under(path: bytes) -> Iterable[bytes]:
    for parent, folders, files in () if os.path.islink(path) else os.walk(path):
        yield from filter(_is_no_folder, (os.path.join(parent, name) for name in (*folders, *files)))


async def restore(repository: Repository, project: Project, now: Files, wanted: Files) -> None:
    stage, root = project.workspace / STAGE, project.root
    clear_stage(project)
    stage.mkdir(0o700)
    try:
        with repository.temporary() as index:
            git = repository.at(stage, index)
            await git("read-tree", await repository.tree_of(wanted))
            await git("checkout-index", "--all", "--prefix=new/")
        going = [root / os.fsdecode(path) for path, version in wanted.items() if not version]
        coming = {root / os.fsdecode(path): stage / "new" / os.fsdecode(path) for path, each in wanted.items() if each}
        copies = {}
        for number, (path, version) in enumerate(wanted.items()):
            if version and now[path]:
                target = root / os.fsdecode(path)
                copies[target] = stage / f"old-{number}"
                shutil.copy2(target, copies[target], follow_symlinks=False)
                _inherit(target, coming[target], is_executable=version.mode == EXECUTABLE)
        for file in coming.values():
            if not file.is_symlink():
                disk.sync(file)
        _swap(project, going, coming, copies)
    finally:
        with suppress(OSError):  # The next `undo` clears it.
            clear_stage(project)


def clear_stage(project: Project) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(project.workspace / STAGE)


def _inherit(old: Path, new: Path, *, is_executable: bool) -> None:
    """Git knows only whether a file is executable. Its other permissions and attributes stay as they are."""
    if old.is_symlink() or new.is_symlink():
        return
    shutil.copystat(old, new)
    os.utime(new)
    mode = stat.S_IMODE(new.stat().st_mode)
    if is_executable != bool(mode & stat.S_IXUSR):
        new.chmod(mode | (mode & 0o444) >> 2 if is_executable else mode & ~0o111)


def _swap(project: Project, going: list[Path], coming: dict[Path, Path], copies: dict[Path, Path]) -> None:
    with ExitStack() as way_back:

        def move(source: Path, target: Path) -> None:
            os.rename(source, target)
            way_back.callback(os.rename, target, source)

        for number, path in enumerate(going):
            move(path, project.workspace / STAGE / f"gone-{number}")
        for number, (path, new) in enumerate(coming.items()):
            if path in copies:
                os.rename(new, path)
                way_back.callback(os.rename, copies[path], path)
                continue
            for folder in reversed([each for each in path.parents if not each.exists()]):
                folder.mkdir()
                way_back.callback(folder.rmdir)
            if path.is_dir():  # Only empty folders are left in it.
                move(path, project.workspace / STAGE / f"folder-{number}")
            move(new, path)
        touched = {folder for path in (*going, *coming) for folder in path.parents if _is_inside(project, folder)}
        for folder in filter(Path.is_dir, {*touched, project.workspace}):
            disk.sync(folder)
        way_back.pop_all()
    for folder in sorted({each for path in going for each in path.parents if _is_inside(project, each)}, reverse=True):
        with suppress(OSError):  # It is not empty.
            folder.rmdir()


def _is_inside(project: Project, folder: Path) -> bool:
    return project.workspace in folder.parents

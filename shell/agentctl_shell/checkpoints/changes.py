"""What a session changed: the difference that each of its runs made, without what others did between them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import zip_longest
from typing import Literal

from attrs import evolve, frozen

from agentctl_core.decide.tools.builtin import may_change_workspace
from agentctl_core.facts import BackgroundStopped, Configured, Fact, Forked, RunStarted, ToolStarted, WorkspaceCaptured
from agentctl_shell.checkpoints.git import LINK, GitError, Repository, Version

Form = Literal["patch", "stat", "text"]  # for `git apply`; in figures; to read, without binary content

_FORMS = {"patch": ("--patch", "--binary", "--full-index"), "stat": ("--stat=100", "--summary"), "text": ("--patch",)}
_UNWATCHED = "A run of it was cut off, so what others changed before its next snapshot can't be told from its own work."
_LEFT_RUNNING = "A background command ran on while the session was paused, and no snapshot holds what it changed then."


@frozen
class Span:
    """The trees at the two ends of a run. Without `after`, it lasts until now."""

    before: str
    after: str = ""


@frozen
class History:
    spans: Sequence[Span] = ()
    gaps: Sequence[str] = ()  # why some changes of the session may be missing
    doubt: str = ""  # why some changes may not be the session's


@frozen
class Change:
    old: Version | None
    new: Version | None


# Each path's changes in order. It has more than one only where somebody else's edit lies between and can't be parted.
Changes = Mapping[bytes, Sequence[Change]]


def history(facts: Iterable[Fact]) -> History:
    spans: list[Span] = []
    gaps: list[str] = []
    doubt, is_open, has_background = "", False, False
    left_running: list[int] = []  # These spans ended while a background command ran.
    harmless: set[str] = set()  # These tools need no snapshot.
    for fact in facts:
        is_running = bool(spans) and not spans[-1].after
        has_background |= isinstance(fact, ToolStarted) and fact.name == "bash" and bool(fact.input.get("background"))
        match fact:
            case Configured(settings=settings):
                harmless = {spec.name for spec in settings.tools if not may_change_workspace(spec)}
            case Forked():  # The parent's snapshots, and its changes, stay with the parent.
                spans, gaps, doubt, is_open, has_background, left_running = [], [], "", False, False, []
            case BackgroundStopped():
                has_background = False
            case RunStarted() if is_running:
                doubt = _UNWATCHED
            case WorkspaceCaptured(label=label, tree=tree, error=error):
                is_open = label == "before"
                if error and not is_running:
                    gaps.append(f"A snapshot failed. {error}")
                elif error:
                    doubt = f"A snapshot failed, so the run's own work can't be told from later changes. {error}"
                elif is_running:
                    spans[-1] = evolve(spans[-1], after=tree)
                    left_running += [len(spans) - 1] * has_background
                if is_open and tree:
                    spans.append(Span(tree))
            case ToolStarted() if fact.effect != "read" and fact.name not in harmless and not (is_open or is_running):
                gaps.append("A run that could change files took no snapshots.")
    if any(at + 1 == len(spans) or spans[at].after != spans[at + 1].before for at in left_running):
        gaps.append(_LEFT_RUNNING)
    is_running = bool(spans) and not spans[-1].after
    return History(spans, list(dict.fromkeys(gaps)), doubt or (_UNWATCHED if is_running else ""))


async def changes_of(repository: Repository, spans: Iterable[Span]) -> Changes:
    found: dict[bytes, list[Change]] = {}
    for span in spans:
        for path, (old, new) in (await repository.compare(span.before, span.after)).items():
            earlier, change = found.setdefault(path, []), Change(old, new)
            while earlier and (both := await _combined(repository, earlier[-1], change)):
                earlier.pop()
                change = both
            earlier += [change] * (change.old != change.new)
    return {path: each for path, each in sorted(found.items()) if each}


async def _combined(repository: Repository, first: Change, second: Change) -> Change | None:
    """One change that does what both did, to the file as it would be with only the edits of others."""
    if second.old in (first.new, first.old):  # Nobody came between, or somebody took the first change back.
        return Change(first.old, second.new)
    versions = [each for each in (second.old, first.new, first.old) if each and each.mode != LINK]
    if len(versions) < 3:
        return None
    with ExitStack() as stack:
        files = [stack.enter_context(repository.temporary()) for _ in versions]
        for file, version in zip(files, versions, strict=True):
            file.write_bytes(await repository.git("cat-file", "blob", version.blob))
        try:
            merged = await repository.git("merge-file", "--stdout", "--quiet", *files)
        except GitError:  # The edits overlap, or the file is not text.
            return None
    theirs, ours, original = (each.mode for each in versions)
    blob = await repository.git("hash-object", "-w", "--stdin", input=merged)
    return Change(Version(original if theirs == ours else theirs, blob.strip()), second.new)


async def patch(repository: Repository, changes: Changes, form: Form = "patch") -> bytes:
    """A path with several changes comes up several times."""
    git = repository.git if form == "patch" else repository.git.where(GIT_CONFIG_PARAMETERS="'core.quotePath=false'")
    parts = []
    for layer in zip_longest(*changes.values()):
        present = {path: change for path, change in zip(changes, layer, strict=True) if change}
        old = await repository.tree_of({path: change.old for path, change in present.items()})
        new = await repository.tree_of({path: change.new for path, change in present.items()})
        parts.append(await git("diff-tree", "-r", "--find-renames", *_FORMS[form], old, new))
    return b"".join(parts)

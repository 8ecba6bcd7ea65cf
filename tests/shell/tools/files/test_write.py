import asyncio
import itertools
import os

import pytest

from agentctl_core.messages import ToolResult
from agentctl_shell.tools.files import atomic_replace
from support.file_tools import KEY, Files


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\nb", "1\n2\n3", b"\xef\xbb\xbf1\r\n2\r\n3\r\n"),
        (b"a\nb\n", "a\r\nb", "1\r\n2", b"1\n2\n"),
        (b"a\r\nb\nc\r\n", "a\nb\nc\n", "a\nx\nb\nc\n", b"a\r\nx\nb\nc\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\rb\r", "a\nb", "1\n2", b"1\r2\r"),
        (b"caf\xe9 a", " a", " é", b"caf\xe9 \xc3\xa9"),
        ("a\r\nb".encode("utf-16"), "a\nb", "é\n2", "é\r\n2".encode("utf-16")),
    ],
)
def test_an_edit_keeps_the_rest(files, before, old, new, after):
    path = files.put("a", before)
    path.chmod(0o751)
    assert files("edit", path="a", old=old, new=new) == ToolResult("Edited a: 1 replacement.")
    assert (path.read_bytes(), path.stat().st_mode & 0o777, os.listdir(files.root)) == (after, 0o751, ["a"])


def test_an_edit_wants_one_match(files):
    path = files.put("a", "xxx\r\ny\r\ny\r\n")
    assert all(files("edit", path="a", old=old, new="z").outcome == "error" for old in ("", "q", "y", "xx"))
    assert files("edit", path="a", old="y", new="1\n2", replace_all=True).output == "Edited a: 2 replacements."
    assert path.read_bytes() == b"xxx\r\n1\r\n2\r\n1\r\n2\r\n"


def test_write(files):
    assert files("write", path="a/b/c", content="x\r\n") == ToolResult("Created a/b/c.")
    assert (files.root / "a/b/c").read_bytes() == b"x\r\n"
    assert (files.base / "calls/1").stat().st_mode & 0o777 == 0o700
    path = files.put("mixed", b"\xef\xbb\xbfa\r\nb\nc\r\n")
    files("write", path="mixed", content="new\nb\nc\n")
    assert path.read_bytes() == b"\xef\xbb\xbfnew\r\nb\nc\r\n"
    assert all(files("write", path=path, content="").outcome == "error" for path in ("a", "mixed/a", "new/"))


@pytest.mark.parametrize("content", [f"key={KEY}\n".encode(), b"caf\xe9\n"])
def test_what_read_could_not_show_is_not_written_back(files, content):
    path = files.put("a", content)
    assert files("write", path="a", content=files("read", path="a").output + "more").is_error
    assert path.read_bytes() == content


def test_previews(files):
    files.put("a", "".join(f"{number}\n" for number in range(1, 5000)))
    preview = files.prepare("edit", path="a", old="\n3000\n", new=f"\n{KEY}\n").preview
    assert (
        preview == "--- a\n+++ a\n@@ -2997,7 +2997,7 @@\n 2997\n 2998\n 2999\n-3000\n+[redacted]\n 3001\n 3002\n 3003\n"
    )
    big = files.prepare("write", path="a", content="x\n" * 128_000).preview
    assert len(big) < 8200 and big.count("\n") <= 201 and "is cut" in big
    early = files.prepare("edit", path="later", old="a", new="b")
    assert (early.refusal, early.digest) == (None, "") and "-a\n+b\n" in early.preview


def test_an_approval_is_bound_to_the_content(files):
    input = {"path": "a", "content": "mine"}
    digest = files.prepare("write", **input).digest
    path = files.put("a", "theirs")
    assert files.run(*files.attempt("write", input, digest=digest)).is_error and path.read_text() == "theirs"


def test_parallel_edits_lose_nothing(files):
    path = files.put("a", "".join(f"<{n}>" for n in range(20)))
    attempts = [files.attempt("edit", {"path": "a", "old": f"<{n}>", "new": f"[{n}]"}) for n in range(20)]

    async def together():
        await asyncio.gather(*(files.tools["edit"].run(*attempt) for attempt in attempts))

    asyncio.run(together())
    assert path.read_text() == "".join(f"[{n}]" for n in range(20))


class Killed(BaseException):
    pass


class FailingOs:
    """`os`, whose Nth I/O fails. A write that fails is torn."""

    def __init__(self, countdown, fault):
        self.countdown, self.fault = countdown, fault

    def __getattr__(self, name):
        real = getattr(os, name)
        if name not in ("open", "write", "fsync", "fchmod", "mkdir", "replace", "unlink", "lstat"):
            return real

        def failing(*arguments):
            self.countdown -= 1
            if self.countdown != -1:
                return real(*arguments)
            if name == "write":
                real(arguments[0], arguments[1][:2])
            raise self.fault

        return failing


def failing(monkeypatch, step, fault, work, attempt):
    """The outcome, and whether the fault was reached."""
    with monkeypatch.context() as patch:
        patch.setattr(atomic_replace, "os", fake := FailingOs(step, fault))
        try:
            return work(*attempt), fake.countdown < 0
        except Killed:
            return None, True


def growing_edit(base):
    files = Files(base)
    path = files.put("a", "one")
    return files, path, files.attempt("edit", {"path": "a", "old": "one", "new": "one more"}, path=str(path))


def test_a_kill_at_any_step_and_again_in_recovery_edits_once(tmp_path, monkeypatch):
    findings = set()
    for step in itertools.count():
        files, path, attempt = growing_edit(tmp_path / str(step))
        _, was_killed = failing(monkeypatch, step, Killed(), files.run, attempt)
        for again in itertools.count():
            found, was_killed_again = failing(monkeypatch, again, Killed(), files.recover, attempt)
            if not was_killed_again:
                break
        findings.add(found)
        assert os.listdir(files.root) == ["a"]
        if found == "not_started":
            files.run(*attempt)
        assert path.read_text() == "one more"
        if not was_killed:
            break
    assert findings == {"not_started", ToolResult("Edited a: 1 replacement.")}


def test_a_failure_at_any_step_is_reported_truly(tmp_path, monkeypatch):
    for step in itertools.count():
        files, path, attempt = growing_edit(tmp_path / str(step))
        result, has_failed = failing(monkeypatch, step, OSError(28, "No space left"), files.run, attempt)
        assert (path.read_text(), os.listdir(files.root)) == ("one" if result.is_error else "one more", ["a"])
        if not has_failed:
            break
    assert step > 15


def test_recovery_after_someone_undid_the_change(tmp_path):
    files, path, attempt = growing_edit(tmp_path)
    result = files.run(*attempt)
    path.write_text("one")
    assert files.recover(*attempt) == result
    (attempt[1].folder / "change.done").unlink()
    assert files.recover(*attempt) == "unknown"

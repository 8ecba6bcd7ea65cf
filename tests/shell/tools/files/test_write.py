import asyncio
import itertools
import os
import stat
import struct
import threading
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentctl_shell import disk
from agentctl_shell.tools.files import atomic_replace, edit_text, write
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
        (b"caf\xe9 a", " a", " b", b"caf\xe9 b"),
        ("\ufeffa\nb".encode("utf-16-be"), "b", "😀", "\ufeffa\n😀".encode("utf-16-be")),
        ("a\r\nb".encode("utf-16"), "a\nb", "é\n2", "é\r\n2".encode("utf-16")),
    ],
)
def test_an_edit_keeps_the_rest(files, before, old, new, after):
    path = files.put("a", before)
    path.chmod(0o751)
    assert files("edit", path="a", old=old, new=new).output == "Edited a: 1 replacement."
    assert (path.read_bytes(), path.stat().st_mode & 0o777, os.listdir(files.root)) == (after, 0o751, ["a"])


def test_an_edit_wants_one_match(files):
    path = files.put("a", "xxx\r\ny\r\ny\r\n")
    assert all(files("edit", path="a", old=old, new="z").outcome == "error" for old in ("", "q", "y", "xx"))
    assert files("edit", path="a", old="y", new="1\n2", replace_all=True).output == "Edited a: 2 replacements."
    assert path.read_bytes() == b"xxx\r\n1\r\n2\r\n1\r\n2\r\n"


def test_write(files):
    assert files("write", path="a/b/c", content="x\r\n").output == "Created a/b/c."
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
    """`os`, whose Nth I/O fails. An intent whose sync fails is torn."""

    def __init__(self, countdown, fault):
        self.countdown, self.fault = countdown, fault

    def __getattr__(self, name):
        real = getattr(os, name)
        if name not in ("open", "fsync", "listxattr", "fchmod", "mkdir", "replace", "unlink", "lstat"):
            return real

        def failing(*arguments):
            self.countdown -= 1
            if self.countdown != -1:
                return real(*arguments)
            if name == "fsync" and stat.S_ISREG(os.fstat(arguments[0]).st_mode) and os.fstat(arguments[0]).st_size > 20:
                os.ftruncate(arguments[0], 2)
            raise self.fault

        return failing


def failing(monkeypatch, step, fault, work, attempt):
    """The outcome, and whether the fault was reached."""
    with monkeypatch.context() as patch:
        patch.setattr(atomic_replace, "os", fake := FailingOs(step, fault))
        patch.setattr(disk, "os", fake)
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
        findings.add(getattr(found, "output", found))
        assert os.listdir(files.root) == ["a"]
        if found == "not_started":
            files.run(*attempt)
        assert path.read_text() == "one more"
        if not was_killed:
            break
    assert findings == {"not_started", "Edited a: 1 replacement."}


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


@given(st.lists(st.tuples(st.sampled_from([b"", b"a", b"ab"]), st.sampled_from([b"\n", b"\r\n"])), min_size=1))
def test_line_ends_never_move_an_edit_and_never_change(lines):
    text = b"".join(line + end for line, end in lines) + b"ab"
    assert edit_text.edited(text, b"b", b"xy", True)[0] == text.replace(b"b", b"xy")
    flat = text.replace(b"\r\n", b"\n")
    assert edit_text.edited(text, flat, flat + b"!", False)[0] == text + b"!"
    assert edit_text.overwritten(edit_text.Document(text), flat) == text


def test_new_text_is_not_mixed_into_a_legacy_encoding(files):
    path = files.put("a", before := "Zoé\nLyon\n".encode("cp1252"))
    results = files("edit", path="a", old="Lyon", new="Orléans"), files("write", path="a", content="Zoé\n")
    assert all("not UTF-8" in each.output for each in results) and path.read_bytes() == before


def test_a_write_keeps_what_another_changed_since_the_file_was_seen(files):
    path = files.put("a", "one\n")
    name, seen = files("read", path="a").seen
    path.write_text("one\nby hand\n")
    assert name == str(path) and "since you last saw it" in files("write", path="a", content="mine", seen=seen).output
    assert files("edit", path="a", old="one", new="two", seen=seen).seen is None
    assert path.read_text() == "two\nby hand\n"
    edited = files("edit", path="a", old="two", new="three", seen=files("read", path="a").seen[1])
    written = files("write", path="a", content="mine", seen=edited.seen[1])
    assert path.read_text() == "mine" and written.seen == files("read", path="a").seen


def test_a_near_miss_shows_the_real_text_unless_it_may_not_be_read(files):
    files.put("a.py", f"import os\n\ndef total(rows):\n\treturn sum(row.price for row in rows)  # {KEY}\n")
    edit = {"path": "a.py", "old": "def total(rows):\n    return sum(r.price for r in rows)", "new": "x"}
    told = files("edit", **edit).output
    assert "line 3" in told and told.endswith("def total(rows):\n\treturn sum(row.price for row in rows)  # [redacted]")
    assert "price" not in files("edit", hidden=("*.py",), **edit).output
    assert 'Call again with the path "a.py".' in files("edit", **edit | {"path": "src/a.py"}).output


def access_list(user):
    nobody = 2**32 - 1
    entries = [(1, 6, nobody), (2, 4, user), (4, 0, nobody), (16, 4, nobody), (32, 0, nobody)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)


def test_a_file_keeps_its_attributes_and_gains_no_access_list(files):
    listed, plain = files.put("listed", "a"), files.put("plain", "a")
    wanted = {"system.posix_acl_access": access_list(os.getuid()), "user.origin": b"scanner"}
    for name, value in wanted.items():
        os.setxattr(listed, name, value)
    os.setxattr(files.root, "system.posix_acl_default", access_list(os.getuid()))
    assert not files("edit", path="listed", old="a", new="b").is_error
    assert not files("write", path="plain", content="b").is_error
    assert {name: os.getxattr(listed, name) for name in wanted} == wanted
    assert "system.posix_acl_access" not in os.listxattr(plain)


def test_a_change_waits_for_one_that_is_about_to_rename(files, monkeypatch):
    """The second change has a thread of its own, as it would have in another process."""
    path, rename, progress, results = files.put("a", "1 2"), os.replace, threading.Event(), []

    def change(old):
        attempt = files.attempt("edit", {"path": "a", "old": old, "new": f"<{old}>"})
        results.append(write.change(files.tools["edit"].bounds, str(path), "edit", *attempt))
        progress.set()

    other = threading.Thread(target=change, args=("2",))

    def late_rename(*paths):
        if threading.current_thread() is not other:
            other.start()
            assert progress.wait(60)
        rename(*paths)

    monkeypatch.setattr(os, "replace", late_rename)
    monkeypatch.setattr(atomic_replace.time, "sleep", lambda _: progress.set())
    change("1")
    other.join()
    assert (len(results), path.read_text()) == (2, "<1> <2>")


@pytest.mark.parametrize(("tool", "input"), [("write", {"content": "b"}), ("edit", {"old": "a", "new": "b"})])
def test_content_intent_and_folder_are_synced_in_order(files, monkeypatch, tool, input):
    files.put("a", "a")
    call, context = files.attempt(tool, {"path": "a", **input})
    context.folder.mkdir(parents=True)
    steps, sync, rename = [], os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda fd: steps.append(os.readlink(f"/proc/self/fd/{fd}")) or sync(fd))
    monkeypatch.setattr(os, "replace", lambda *paths: steps.append("rename") or rename(*paths))
    assert not files.run(call, context).is_error
    content, intent = files.root / f".agentctl-{call.key}-1.tmp", context.folder / "change.json"
    assert steps == list(map(str, [content, files.root, intent, context.folder, "rename", files.root]))


def test_a_mount_point_is_written_in_place_and_restored_if_that_fails(files, monkeypatch):
    path, overwrite = files.put("a", "port=1111"), atomic_replace._overwrite

    def busy(*_):
        raise OSError(16, "Device or resource busy")

    def full(target, data):
        overwrite(target, data[:6] if data == b"port=3" else data)
        if data == b"port=3":
            raise OSError(28, "No space left")

    monkeypatch.setattr(os, "replace", busy)
    assert files("write", path="a", content="port=2").is_error
    monkeypatch.setattr(atomic_replace, "_is_mount_point", lambda _: True)
    attempt = files.attempt("write", {"path": "a", "content": "port=2"})
    result = files.run(*attempt)
    (attempt[1].folder / "change.done").unlink()
    assert files.recover(*attempt) == result and not result.is_error
    monkeypatch.setattr(atomic_replace, "_overwrite", full)
    assert files("write", path="a", content="port=3").is_error
    assert (path.read_text(), os.listdir(files.root)) == ("port=2", ["a"])
    assert not list(files.base.rglob("change.before"))


@pytest.mark.parametrize(("line", "encoding"), [("1\n", "utf-8"), ("1\r\n", "utf-8-sig"), ("1\r\n", "utf-16")])
@pytest.mark.parametrize("tool", ["edit", "write"])
def test_a_change_and_its_preview_take_at_most_eight_times_the_content(files, tool, line, encoding):
    text = "😀" + line * 2_000_000 + "END"
    size = files.put("a", text.encode(encoding)).stat().st_size
    input = {"old": "END", "new": "énd"} if tool == "edit" else {"content": text[:-3] + "énd"}
    tracemalloc.start()
    try:
        preview, result = files.prepare(tool, path="a", **input).preview, files(tool, path="a", **input)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "@@ -1999998,4 +1999998,4 @@" in preview and not result.is_error and peak < 8 * size

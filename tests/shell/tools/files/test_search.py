import os
import random
import subprocess

import pytest

from agentctl_shell.tools.files import walk
from support.file_tools import KEY


def test_grep(files):
    files.put("b.py", "one\r\nTwo\r\n")
    files.put("a/c.txt", "two".encode("utf-16"))
    assert files("grep", pattern="two$", ignore_case=True).output == "a/c.txt:1:two\nb.py:2:Two"
    assert files("grep", pattern="wo", glob="*.{py,js}").output == "b.py:2:Two"
    assert files("grep", pattern="one", path="b.py").output == "b.py:1:one"
    assert files("grep", pattern="three").output == "No matches."
    assert files("grep", pattern="(").is_error and files("grep", pattern="a", path="no").is_error


def test_find(files):
    for name in ("a.py", "src/b.py", "src/deep/c.py", "src/d.txt"):
        files.put(name, "")
    assert files("find", pattern="*.py").output == "a.py\nsrc/b.py\nsrc/deep/c.py"
    assert files("find", pattern="src/*.py").output == "src/b.py"
    assert files("find", pattern="*/", path="src").output == "src/deep/"


def test_what_searches_leave_out(files):
    for name in ("seen", ".git/a", "state/a", "sub/.env", "../outside/a"):
        files.put(name, "word")
    files.put("binary", b"word\0")
    files.put("key", KEY)
    os.mkfifo(files.root / "pipe")
    (files.root / "folder").symlink_to(files.base / "outside")
    (files.root / "link").symlink_to(files.base / "outside/a")
    found = files("grep", pattern="word|sk-", hidden=(".env",)).output
    assert (
        found == "seen:1:word\n[Not searched: symbolic links: folder, link]\n[Left out: 1 hidden by permission rules.]"
    )
    assert files("find", pattern="a").output == "No matches.\n[Not searched: symbolic links: folder]"
    assert files("grep", pattern="word", path="sub", hidden=("sub",)).output == "sub/.env:1:word"


def test_limits_are_announced(files, monkeypatch):
    files.put("a", "x\n" * 300)
    files.put("b", "y" * 9000 + "needle" + "y" * 9000)
    assert files("grep", pattern="x").output.endswith("a:200:x\n[Cut after 200 results. Narrow `pattern` or `path`.]")
    assert files("grep", pattern="needle").output == f"b:1:…{'y' * 100}needle{'y' * 194}…"
    monkeypatch.setattr(walk, "MAX_ENTRIES", 1)
    assert "Stopped after 1 files" in files("find", pattern="*").output


def test_a_search_can_always_be_stopped(files):
    files.put("a", "a" * 80 + "!")
    assert "takes too long" in files("grep", pattern="(a|aa)+$").output
    assert "too large" in files("grep", pattern="((a{999}){999}){999}").output
    assert files.run(*files.attempt("grep", {"pattern": "a"}, timeout=0)).outcome == "timeout"
    call, context = files.attempt("find", {"pattern": "a"})
    context.stop.set()
    assert files.run(call, context).outcome == "cancelled"


def test_ignore_files_of_parents_count_and_a_named_folder_is_searched(files):
    files.put("../.git/HEAD", "")
    files.put("../.gitignore", "\ufeff*.log\r\nbuild/\r\n")
    for name in ("a.log", "b", "build/c"):
        files.put(name, "")
    assert files("find", pattern="*").output == "b"
    assert files("find", pattern="*", path="build").output == "build/c"


def test_ignores_what_git_ignores(files):
    env = {"PATH": os.environ["PATH"], "HOME": str(files.base)}
    subprocess.run(["git", "init", "-q"], cwd=files.root, env=env, check=True)
    for folder in ("", "a/", "a/b/", "b/", "b/a/"):
        for name in ("x.py", "y.log", "#z", "1 "):
            files.put(folder + name, "")
    patterns = (
        "*|*/|a|a/|/a|a/b|a/*|a/**|**/b|a/**/x.py|*.log|/*.py|?.p[x-z]|[!x].*|\\#z|#z|1\\ |b  |[[:digit:]]*|a/**/"
    )
    rng = random.Random(0)
    for _ in range(150):
        chosen = [[rng.choice(("", "", "!")) + each for each in rng.sample(patterns.split("|"), 3)] for _ in range(2)]
        files.put(".gitignore", "\n".join(chosen[0]))
        files.put("a/.gitignore", "\n".join(chosen[1]))
        listed = subprocess.check_output(["git", "ls-files", "-oz", "--exclude-standard"], cwd=files.root, env=env)
        found = files("find", pattern="*").output.replace("No matches.", "[]").splitlines()
        assert {each for each in found if each[-1] not in "/]"} == set(listed.decode().split("\0")[:-1]), chosen


@pytest.mark.parametrize(
    "pattern", ["[b]a/b", "b\\\\ ", "[b", "b\\", "a/***/b", "c/[a/!]", "a\\/b", "c/[[:punct:]]", "c/[a[:t:]]"]
)
def test_reads_an_odd_ignore_pattern_as_git_does(files, pattern):
    env = {"PATH": os.environ["PATH"], "HOME": str(files.base)}
    subprocess.run(["git", "init", "-q"], cwd=files.root, env=env, check=True)
    for name in ("[b]a/b", "ba/b", "b\\", "[b", "a/b", "a/x/y/b", "c/a", "c/!"):
        files.put(name, "")
    files.put(".gitignore", pattern)
    listed = subprocess.check_output(["git", "ls-files", "-oz", "--exclude-standard"], cwd=files.root, env=env)
    found = files("find", pattern="*").output.splitlines()
    assert {each for each in found if each[-1] not in "/]"} == set(listed.decode().split("\0")[:-1])


def test_context_lines_are_shown_once(files):
    files.put("a", "1\n2\nx\n4\nx\n6\n7\n8\nx\n")
    found = files("grep", pattern="x", context=1).output.split()
    assert found == ["a-2-2", "a:3:x", "a-4-4", "a:5:x", "a-6-6", "a-8-8", "a:9:x"]


def test_no_match_names_what_was_not_searched(files):
    files.put(".gitignore", "build/\nprivate/\n")
    for name in ("build/a", "private/a"):
        files.put(name, "café")
    files.put("legacy", "café".encode("cp1252"))
    files.put("binary", "café\0".encode() * 2)
    told = files("grep", pattern="café", hidden=("private",)).output
    assert told.startswith("No matches.") and "private" not in told
    assert all(part in told for part in ("to search it): build/]", "binary files: binary]", "can match: legacy]"))
    assert files("grep", pattern="café", path="build/").output == "build/a:1:café"

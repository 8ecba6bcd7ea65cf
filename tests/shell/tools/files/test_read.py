import base64
import os

import pytest

from agentctl_shell.errors import UsageError
from agentctl_shell.images import load_image
from support.file_tools import KEY
from support.programs import PNG


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_text_comes_back_as_it_is(files, encoding):
    files.put("a", "één\r\n二\u2028\nend".encode(encoding))
    assert files("read", path="a", extra=1).output == "één\r\n二\u2028\nend"


@pytest.mark.parametrize(("width", "per_page"), [(5, 2000), (99, 500)])
def test_pages_say_where_to_go_on(files, width, per_page):
    lines = [f"{number:{width}}\n" for number in range(per_page + 7)]
    files.put("a", "".join(lines))
    note = f"\n[Lines 1-{per_page} shown. Continue with offset={per_page + 1}.]"
    assert files("read", path="a").output == "".join(lines[:per_page]) + note
    assert files("read", path="a", offset=per_page + 1).output == "".join(lines[per_page:])
    assert "past the end" in files("read", path="a", offset=9999).output


@pytest.mark.parametrize("length", [49_990, 50_000, 100_001, 300_000])
def test_a_long_line_is_cut_and_counts_once(files, length):
    files.put("a", "x" * length + "\r\nnext\r\n")
    files.put("b", "x" * length + KEY * 9)
    assert files("read", path="a", offset=2).output == "next\r\n"
    cut = files("read", path="b").output
    assert "is cut" in cut and "sk-" not in cut and len(cut) < 50_200


def test_what_is_not_text(files):
    files.put("binary", b"a\0b")
    os.mkfifo(files.root / "pipe")
    for path, word in (
        ("binary", "binary file"),
        ("pipe", "pipe,"),
        (".", "folder"),
        ("no", "doesn't exist"),
        ("\0", "NUL"),
    ):
        result = files("read", path=path)
        assert result.outcome == "error" and word in result.output


def test_images(files):
    path = files.put("a.dat", PNG)
    (image,) = files("read", path="a.dat").images
    assert (image.media_type, base64.b64decode(image.data), image) == ("image/png", PNG, load_image(path))
    for bad in (
        files.put("big", PNG + bytes(4_000_000)),
        files.put("a.png", "text"),
        files.put("cut", PNG[:-9]),
        files.root / "no",
    ):
        with pytest.raises(UsageError):
            load_image(bad)
    assert "Scale it down" in files("read", path="big").output


def test_bounds(files):
    for name in ("../secret", "../work2/a", "../extra/a", "../skills/a"):
        files.put(name, "content")
    (files.root / "link").symlink_to(files.base / "secret")
    (files.root / "loop").symlink_to("loop")
    assert {files("read", path=path).outcome for path in ("../secret", "../work2/a", "link", "~/a")} == {"denied"}
    assert files("read", path="loop/../link").is_error
    assert [files("read", path=path).output for path in ("../extra/a", "../skills/a")] == ["content"] * 2
    assert files("grep", pattern="c", path="../skills").outcome == "denied"
    for path in ("../skills/a", "state/a", "STATE/a", ".agentctl.toml", "sub/.Agentctl.toml", "link"):
        assert files("write", path=path, content="x").outcome == "denied"


def test_a_path_that_moved_since_it_was_judged_is_refused(files):
    (files.root / "a").symlink_to(files.put(".env", "x"))
    assert files.run(*files.attempt("read", {"path": "a"}, path=str(files.root / "a"))).outcome == "denied"


@pytest.mark.parametrize(
    ("asked", "meant"),
    [("a 9 AM.txt", r'"a 9\u202fAM.txt"'), ("readme.md", '"README.md"'), ("mian.py", '"src/main.py"'), ("q", "src/")],
)
def test_a_near_miss_leads_to_the_file(files, asked, meant):
    for name in ("a 9\u202fAM.txt", "README.md", "src/main.py"):
        files.put(name, "inside")
    result = files("read", path=asked)
    assert result.is_error and meant in result.output and "inside" not in result.output
    assert files("read", path=asked, hidden=("/**",)).output == f"{asked} doesn't exist."


def test_a_folder_leads_to_the_files_that_may_be_read(files):
    for name in ("a/b", "c", "hidden"):
        files.put(name, "")
    for result in (files("read", ["hidden"], path="."), files("edit", ["hidden"], path=".", old="x", new="y")):
        assert result.output.split("\n")[0] == ". is a folder, not a file. Call again with one of its files: c, a/b"


def test_the_instructions_of_a_files_folders_are_named(files):
    for name in ("AGENTS.md", "web/AGENTS.md", "web/js/a.js", "b.js"):
        files.put(name, "x\n")
    assert "are in web/AGENTS.md." in files("read", path="web/js/a.js").output
    assert {files("read", path=name).output for name in ("b.js", "web/AGENTS.md")} == {"x\n"}

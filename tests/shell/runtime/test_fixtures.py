import pytest

from agentctl_core.journal.format import Header, LineWriter
from agentctl_shell.errors import UsageError
from agentctl_shell.runtime import fixtures
from agentctl_shell.runtime.fixtures import FixtureWriter, Recording, fixture_file
from support.user import FIXTURES

FIXTURE = FIXTURES / "demo.agent.jsonl"


def read(path):
    return list(Recording(str(path)).read_file())


def header():
    lines = []
    FixtureWriter("s", lines.append)
    return lines[0].decode()


def test_a_fixture_saved_as_utf_16_reads_the_same(tmp_path):
    (tmp_path / "f").write_text(FIXTURE.read_text("utf-8"), "utf-16", newline="\r\n")
    assert read(tmp_path / "f") == read(FIXTURE)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_line_over_the_limit_is_not_parsed(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(fixtures, "MAX_LINE_BYTES", 2**20)
    (tmp_path / "f").write_text(header() + "x" * 2**21, encoding)
    with pytest.raises(UsageError, match="line 2: it is longer than 1 MiB"):
        read(tmp_path / "f")


def test_a_file_with_a_damaged_header_is_wrong_input(tmp_path):
    (tmp_path / "f").write_text(header().replace(":2,", ':"2",'))
    with pytest.raises(UsageError, match="line 1"):
        read(tmp_path / "f")


@pytest.mark.parametrize("content", [LineWriter("journal").header(Header("journal", "s")), b"my notes\n", b"\0" * 9])
def test_a_recording_replaces_nothing_but_a_fixture(tmp_path, content):
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(UsageError, match="not a fixture"), fixture_file(tmp_path / "f", "s"):
        pass
    assert (tmp_path / "f").read_bytes() == content


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_fixture_is_recorded_again_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "f").write_text("\n" + FIXTURE.read_text("utf-8"), encoding, newline="\r\n")
    with fixture_file(tmp_path / "f", "s"):
        assert (tmp_path / "f").read_text() == header()

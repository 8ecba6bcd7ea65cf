import pytest

from agentctl_shell.errors import UsageError
from agentctl_shell.runtime import fixtures
from agentctl_shell.runtime.fixtures import FixtureWriter, Recording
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
    (tmp_path / "f").write_text(header().replace(":1,", ':"1",'))
    with pytest.raises(UsageError, match="line 1"):
        read(tmp_path / "f")

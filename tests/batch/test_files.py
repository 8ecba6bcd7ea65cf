"""A table's header, where the template names no column to know it by, and files that are no list of items."""

import subprocess

import pytest

from agentctl.batch import files
from agentctl.batch.files import read_items
from agentctl_shell.errors import UsageError


def test_a_column_with_no_name_costs_no_row(tmp_path):
    (path := tmp_path / "t.csv").write_text(",id,text\n0,a,b\n1,c,d\n")
    assert [item for _, item in read_items(str(path), ())] == [{"id": "a", "text": "b"}, {"id": "c", "text": "d"}]


def test_a_row_is_never_guessed_to_be_the_header(tmp_path):
    (path := tmp_path / "t.csv").write_text("name\nSmith, John\nLee, Ann\n")
    with pytest.raises(UsageError, match="line 1: this may be a title or the header"):
        list(read_items(str(path), ()))


def test_a_row_wider_than_any_sheet_is_refused(tmp_path):
    (path := tmp_path / "t.csv").write_text("a,b\n" + "," * files.MAX_COLUMNS + "x\n")
    with pytest.raises(UsageError, match="line 2: this row has over 16,384 cells"):
        list(read_items(str(path), ["a"]))


@pytest.mark.parametrize(
    ("end", "said"),
    [('"n": NaN}', "no NaN or Infinity, at `NaN}`"), ('"n": 1 "m": 2}', 'JSON at `"m": 2}`'), ('"n":', "breaks off")],
)
def test_the_fault_of_a_long_json_line_is_named(tmp_path, end, said):
    (path := tmp_path / "t.jsonl").write_text(f'{{"text": "{"x" * 500}", {end}\n')
    with pytest.raises(UsageError, match=f"line 1: .*{said}"):
        list(read_items(str(path), ()))


def test_a_stream_with_no_line_end_is_not_read_to_its_end(monkeypatch):
    monkeypatch.setattr(files, "MAX_MESSAGE_CHARS", 1000)
    with subprocess.Popen(["head", "-c", "10000000", "/dev/zero"], stdout=subprocess.PIPE) as writer:
        with pytest.raises(UsageError, match="line 1: it has over 1,000 characters"):
            list(read_items(f"/dev/fd/{writer.stdout.fileno()}", ["a"]))
        assert writer.stdout.read()

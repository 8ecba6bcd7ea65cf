"""A table's header, where the template names no column to know it by."""

import pytest

from agentctl.batch.files import read_items
from agentctl_shell.errors import UsageError


def test_a_column_with_no_name_costs_no_row(tmp_path):
    (path := tmp_path / "t.csv").write_text(",id,text\n0,a,b\n1,c,d\n")
    assert [item for _, item in read_items(str(path), ())] == [{"id": "a", "text": "b"}, {"id": "c", "text": "d"}]


def test_a_row_is_never_guessed_to_be_the_header(tmp_path):
    (path := tmp_path / "t.csv").write_text("name\nSmith, John\nLee, Ann\n")
    with pytest.raises(UsageError, match="line 1: this may be a title or the header"):
        list(read_items(str(path), ()))

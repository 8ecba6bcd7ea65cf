"""Files as people save them give the clean file's items, or a message that names the cause."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentctl.batch.items import checked_items
from agentctl.batch.template import Template
from agentctl_shell.errors import UsageError

CLEAN = 'ref,body\nA-1,"two\nlines, {{ref}}; ""so"""\nA-2,Grüße\n'
WANTED = [("b.A-1", 'two\nlines, {{ref}}; "so"'), ("b.A-2", "Grüße")]


def read(path, content, template="{{body}}", key="ref"):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with checked_items(str(path), template, "b", key) as items:
        return [(each.session, each.prompt) for each in items]


def delimited(mark):
    return CLEAN.replace("ref,", f"ref{mark}").replace("1,", f"1{mark}").replace("2,", f"2{mark}")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        *map(delimited, (";", "\t", "|", ", ")),
        "sep=;\n" + delimited(";"),
        'Open tickets, by "ref"\nBody\n,\n\n' + CLEAN + ",\n\n",
        CLEAN.replace("ref,body", " REF ,Body,,"),
        CLEAN.replace("A-2", "ref,body\nA-2"),
    ],
)
def test_a_table_however_it_was_saved(tmp_path, content):
    assert read(tmp_path / "t.CSV", content) == WANTED


@pytest.mark.parametrize("rows", ["Total,is wrong\n", "Total,2\nA-1,3\n", "Totally,2\n"])
def test_a_row_that_only_looks_like_totals_is_an_item(tmp_path, rows):
    assert len(read(tmp_path / "t.csv", "ref,body\n" + rows)) == rows.count("\n")


def test_lines_and_json(tmp_path):
    assert read(tmp_path / "t.txt", "\ufeffa\r\n\r\n b \r\n", "{{line}}", None) == [("b.1", "a"), ("b.2", "b")]
    lines = '\ufeff{"user": {"First Name": "A", "tags": [1, null]}}\r\n\r\n'
    assert read(tmp_path / "t", lines, "{{ user.first_name }} {{user.tags}} {{user.tags.0}}", None) == [
        ("b.1", "A [1,null] 1")
    ]


def test_keys_that_no_id_could_hold_stay_apart(tmp_path):
    (first, _), (second, _) = read(tmp_path / "t.csv", "ref,body\na@b,x\na/b,y\n")
    assert first != second and first.startswith("b.a_b-")


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("t.csv", "ref,text\n1,a\n", "line 1: there is no column `body`. Choose from: ref, text"),
        ("t.csv", "ref,body,body\n1,a,b\n", "two columns are named `body`"),
        ("t.csv", "ref,body\n1,a\n\n1,b\n", "line 4: Its key repeats that of .*line 2"),
        ("t.csv", "ref,body\n1,a, b\n", "line 2: the header has 2 cells, and this row has 3"),
        ("t.csv", "ref,body\n1,a\nTotal\n", "line 3: the header has 2 cells, and this row has 1"),
        ("t.csv", "ref,body,due\n1,a,2\nTotal,3,4.50 EUR\n,,\n", "line 3: this may be a row of totals"),
        ("t.csv", "ref;body\n1;2\nGRAND TOTAL:;2\n", "line 3: this may be a row of totals"),
        ("t.csv", 'ref,body\n1,"a\n2,b\n', "line 2: a quote is misplaced"),
        ("t.csv", "ref,body\n,a\n", "line 2: Its key `ref` is empty"),
        ("t.csv", "ref,body\n1,\n", "line 2: The message is empty"),
        ("t.csv", CLEAN.encode("cp1252"), "line 4: this is not UTF-8"),
        ("t.csv", "", "it is empty"),
        ("t.csv", "ref,body\n1,\0\n", "line 2: it holds a NUL"),
        ("t.xlsx", b"PK\x03\x04", "Save the sheet as CSV"),
        ("t.json", '[\n{"body": 1}]', "a JSON array"),
        ("t.jsonl", '{"ref": 1, "body": 1}\n{"ref": 2}\n', "line 2: there is no field `body`"),
        ("t.dat", CLEAN, "line 1: .* must end in .csv"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, name, content, said):
    with pytest.raises(UsageError, match=said):
        read(tmp_path / name, content)


def test_a_template_must_name_a_field(tmp_path):
    with pytest.raises(UsageError, match="same prompt"):
        read(tmp_path / "t.csv", CLEAN, "Triage {body}")


def test_only_names_are_filled_in():
    template = Template.parse('{"a":{"b":{{n}}}} {{.Id}} {{"{{"}}n}}')
    assert template.text({"n": 1}) == '{"a":{"b":1}} {{.Id}} {{n}}'


@given(st.text("{}ab\\1 ") | st.just("{{b}}"))
def test_a_value_is_never_expanded(value):
    assert Template.parse("{{a}}{{b}}").text({"a": value, "b": "{{a}}"}) == value + "{{a}}"

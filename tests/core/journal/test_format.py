from typing import get_args

import attrs
import pytest

from agentctl.testing.scenario import Scenario
from agentctl_core import facts
from agentctl_core.inputs import Input, Steer, Streamed
from agentctl_core.journal import codec
from agentctl_core.journal.deltas import HOLD_MS, Merger
from agentctl_core.journal.format import FORMAT, REMEMBERED, Entry, Header, LineReader, LineWriter, Unreadable
from agentctl_core.journal.restore import events_of
from agentctl_core.pieces import Delta, Piece, Stopped
from agentctl_core.policy import Policy
from agentctl_core.settings import Settings


def written(entries, kind="journal"):
    writer = LineWriter(kind)
    return [writer.header(Header(kind, "s")), *map(writer.entry, entries)]


def read(lines):
    return list(filter(None, map(LineReader().read, lines)))


def steers(*texts):
    return [Entry(Steer(1, "id", text), (), 0) for text in texts]


def test_entries_come_back_as_they_were_and_a_large_value_is_stored_once():
    entries = Scenario().round("a", output="long " * 100).say("wordy " * 100).entries
    lines = written(entries)
    assert read(lines) == entries
    assert [b"".join(lines).count(text * 100) for text in (b"long ", b"wordy ")] == [1, 1]


def test_text_that_looks_like_a_reference_stays_text():
    entries = steers("@@0", "@@", "@@ -1 +1 @@", '"@@0"', "\u2028é\n")
    assert read(written(entries)) == entries


def test_settings_that_repeat_keep_the_strings_and_numbers_of_their_own_journal():
    def configured(system, **options):
        return Entry(Steer(1, "id", ""), (facts.Configured("", Settings("m", "/", system, options=options)),), 0)

    first, other = configured("a" * 300, on=1), configured("b" * 300, on=1)
    for entries in ([first], [other], [*steers("c" * 300), first], [first, first], [configured("a" * 300, on=True)]):
        assert repr(read(written(entries))) == repr(entries)


def test_a_value_is_stored_again_once_readers_have_forgotten_it():
    texts = [f"{n} " * 200 for n in range(REMEMBERED + 2)]
    entries = steers(*texts, *reversed(texts))
    assert read(written(entries)) == entries


def test_a_second_writer_goes_on_where_a_reader_stopped():
    lines, reader = written(steers("a" * 300)), LineReader()
    for line in lines:
        reader.read(line)
    lines.append(LineWriter("journal", reader.position).entry(*steers("b" * 300)))
    assert read(lines) == steers("a" * 300, "b" * 300)


@pytest.mark.parametrize(
    "damage",
    [
        lambda lines: [*lines[:2], lines[2].replace(b"two", b"owt"), lines[3]],
        lambda lines: [*lines[:2], lines[3]],
        lambda lines: [*lines[:2], lines[1]],
        lambda lines: [*lines[:2], lines[2][:-9]],
    ],
    ids=["changed", "removed", "doubled", "torn"],
)
def test_damage_is_named_by_its_line(damage):
    with pytest.raises(Unreadable) as raised:
        read(damage(written(steers("one", "two", "three"))))
    assert (raised.value.why, raised.value.line) == ("damaged", 3)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((b'"at":1', b'"at":1e308'), (b'"at":1', b'"at":-1')),
        *((b'"longest_cycle":1', b'"longest_cycle":[]'), (b'"on_unknown":"ask"', b'"on_unknown":true')),
    ],
)
def test_a_value_that_cannot_be_is_damage(old, new):
    entry = Entry(Steer(1, "id", ""), (facts.Configured("", Settings("m", policy=Policy(longest_cycle=1))),), 0)
    header, line = written([entry], "fixture")
    assert old in line
    with pytest.raises(Unreadable):
        read([header, line.replace(old, new)])


def test_an_artifacts_change_that_has_lost_a_field_is_still_an_event():
    change = facts.ArtifactChanged("", "c", {"artifact_id": "a1"}, {"operation": "append"})
    (event,) = events_of("s", Entry(Steer(1, "id", ""), (change,), 1))
    assert (event["artifact_id"], event["parts"]) == ("a1", None)


def test_a_fixture_may_be_edited_and_saved_on_any_system():
    header, line = written(steers("one"), "fixture")
    assert read([b"\xef\xbb\xbf" + header, b"\r\n", line.replace(b"one", b"two").replace(b"\n", b"\r\n")]) == steers(
        "two"
    )


@pytest.mark.parametrize(
    ("line", "why"),
    [
        (b'{"agentctl":"journal","format":%d,"session":"s"}' % (FORMAT + 1), "newer"),
        (b'{"v":1,"type":"run_started","seq":1}', "events"),
        (b"[1]", "foreign"),
    ],
)
def test_other_files_are_told_apart(line, why):
    with pytest.raises(Unreadable) as raised:
        read([line])
    assert raised.value.why == why


def test_deltas_are_merged_and_held_only_briefly():
    merger = Merger()
    inputs = [Streamed(at, "m1", (Delta("text", "x"),)) for at in range(2 * HOLD_MS)]
    inputs.append(Streamed(2 * HOLD_MS, "m1", (Stopped("end_turn"),)))
    stored = [entry for input in inputs for entry in merger.add(Entry(input, (), 0))]
    assert [len(entry.input.pieces[0].text) for entry in stored] == [1, HOLD_MS + 1, HOLD_MS - 2]


def test_the_stored_names_are_pinned(snapshot):
    """A line may be added to this snapshot. One that changes or goes is a change of the format."""

    def fields(cls, seen):
        if cls not in seen:
            stored = attrs.fields(attrs.resolve_types(cls))
            seen[cls] = [
                each.name + ("" if each.default or each.default is attrs.NOTHING else f"={each.default!r}")
                for each in stored
            ]
            for inner in (inner for each in stored for inner in classes(each.type)):
                fields(inner, seen)
        return seen

    def classes(annotation):
        return (
            [annotation]
            if isinstance(annotation, type) and attrs.has(annotation)
            else [c for each in get_args(annotation) for c in classes(each)]
        )

    seen = {}
    for cls in codec._TAGGED.values():
        fields(cls, seen)
    assert (
        "\n".join(sorted(f"{codec._TAGS.get(cls, cls.__name__)}.{name}" for cls in seen for name in seen[cls]))
        == snapshot
    )


def test_every_input_piece_and_fact_has_a_tag():
    made = {each for each in vars(facts).values() if isinstance(each, type) and issubclass(each, facts.Fact)}
    assert {*get_args(Input), *get_args(Piece), *made} - {facts.Fact, facts.Private} == {*codec._TAGGED.values()}


def test_the_first_releases_searches_are_still_bound_by_read_rules():
    stored = {"model": "p/m", "tools": [{"name": "grep", "description": "", "schema": {}}]}
    begin = codec.structure({"type": "Begin", "at": 0, "seed": "", "settings": stored}, Input)
    assert begin.settings.tools[0].searches

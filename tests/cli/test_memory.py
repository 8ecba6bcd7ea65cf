import sys

import pytest

from support.faults import cli
from support.memory import Owner

__all__ = ["cli"]


@pytest.fixture
def owner(user, model):
    return Owner(user, model)


def test_notes_by_hand_are_the_agents_notes_and_a_replay_needs_none(owner, user):
    id = user("memory", "add", "- Use the \x1b[31mblue", "gateway.").out.strip()
    assert [each["note"] for each in owner.recall("gateway")] == [id]
    assert user("memory").out.endswith("  - Use the \\x1b[31mblue gateway.\n")
    assert [user("memory", *words).code for words in (["add"], ["forget", "../x"], ["forget", id])] == [2, 2, 0]
    assert (user("memory", "list", "--json").out, user("replay", "call0").code) == ("", 0)


def test_a_dash_adds_the_note_on_stdin(user):
    assert user("memory", "add", "-", input=b"").code == 2
    assert user("memory", "add", "-", input=b"Use the blue gateway.\n").code == 0
    assert [each["text"] for each in user("memory", "--json").events()] == ["Use the blue gateway."]


def test_a_label_selects_in_every_command(owner, user):
    config = user.write("profile.toml", '[agents.nightly]\nlabel = ["team=red"]\n')
    owner.run("a", "A \x1b[2Jquokka.", agent="nightly", config=config)
    owner.run("b", "A quokka.", label=["team=blue"])
    red = ("--label", "team=red")
    assert [each["session"] for each in user("sessions", *red, "--json").events()] == ["a"]
    assert user("search", "quokka", *red).out.split("  ")[::2] == ["a", "A \\x1b[2Jquokka.\n"]
    assert [
        each["group"] for each in user("usage", "--by", "label:team", "--since", "1d", *red, "--json").events()
    ] == ["red"]
    assert user("gc", "--older-than", "0", *red).out == "a\n"
    nothing = user("search", "quokka", *red)
    assert (nothing.code, nothing.out, nothing.err) == (0, "", "No session matches.\n")


def test_a_search_by_meaning_without_the_extra_says_how_to_install_it(cli, owner, monkeypatch):
    owner.run("a", "A quokka.")
    monkeypatch.setitem(sys.modules, "numpy", None)
    refused = cli("search", "quokka", "--embedder", "local")
    assert (refused.code, 'pip install ".[memory]"' in refused.err) == (2, True)

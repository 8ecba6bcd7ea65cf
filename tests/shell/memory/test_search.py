import asyncio
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentctl_shell.errors import StoreError, UsageError
from agentctl_shell.memory import archive, ranking, words
from agentctl_shell.memory.documents import Document, Text
from agentctl_shell.memory.index import with_index
from support.model import use

TEXTS = {
    "tls": "The certificates expired on the proxy.",
    "code": "Renamed getUserNameById and parse_http_header in src/net/wire.py",
    "paid": "Invoice INV-2024-0042 is paid.",
    "open": "Invoice INV-2024-0043 is open.",
    "zh": "今天北京的天气很好。",
    "ko": "서울에서 만나요",
    "de": "Grüße aus dem Café, ＡＢＣ",
    "hi": "मौसम अच्छा है",
    "sign": "Use a -> b, in commit 9f3ac71e0b.",
}


def ranked(query, texts=TEXTS):
    async def job(index):
        await index.put([Document(name, texts=[Text(1, 1, "user", text)]) for name, text in texts.items()], str)
        worded = await ranking.by_words(index, query, texts, with_work=True)
        return [hit.passage.document for hit in await ranking.merged(index, worded, {}, dict.fromkeys(texts, 0), 10)]

    return asyncio.run(with_index(None, "test", job))


@pytest.mark.parametrize(
    ("query", "found"),
    [
        *[(each, "tls") for each in ("CERTIFICATE", "expiring", "certif", "rtifica", 'proxy" AND (NEAR -x*')],
        *[(each, "code") for each in ("user", "UserName", "getusernamebyid", "http_header", "wire.py", "net/wire")],
        *[(each, "paid") for each in ("INV-2024-0042", "inv-2024-0042?", "0042")],
        *[(each, "zh") for each in ("天气", "京", "北京天气怎么样")],
        *[(each, "de") for each in ("cafe", "GRÜßE", "abc")],
        *[(each, "sign") for each in ("->", "9f3ac71")],
        ("서울", "ko"),
        ("मौसम", "hi"),
    ],
)
def test_words_are_found_as_people_type_them(query, found):
    assert ranked(query) == [found]


def test_more_of_the_words_rank_higher_and_filler_finds_nothing():
    assert ranked("Which invoice is paid?") == ["paid", "open"]
    assert ranked("INV-2024-0044") == ranked("Where is the zebra?") == []


@given(st.text(st.sampled_from("\"'*^:()-+{}, \n\0aB1_.天́") | st.characters(codec="utf-8"), min_size=1))
def test_no_query_is_an_error_and_any_text_finds_itself(text):
    if query := " ".join(text.replace("\0", " ").split()):
        assert ranked(query, {"it": text}) == ["it"]


@given(st.lists(st.integers(1, 2000), max_size=6))
def test_passages_are_short_and_lose_nothing(sizes):
    passages = words.passages("\n".join("x" * size for size in sizes))
    assert all(len(each) <= words.PASSAGE_CHARS for each in passages) and "".join(passages).count("x") == sum(sizes)


def test_a_hit_names_the_event_and_shows_the_place(owner, user):
    (user.workspace / "books.txt").write_text("filler " * 500 + "Invoice INV-7 of Müller.\n" + "filler " * 500)
    owner.run("s", "Check the books.", use(("read", {"path": "books.txt"})), "Done.")
    [hit] = owner.search("müller")

    async def event(sessions):
        return [each async for each in sessions.events("s") if each["seq"] == hit["seq"]]

    assert [each["type"] for each in owner.do(event)] == ["tool_completed"]
    assert "INV-7 of Müller" in hit["snippet"] and len(hit["snippet"]) <= words.SNIPPET_CHARS + 2
    assert owner.found("books.txt") == ["s"]


def test_recall_gives_the_answer_to_a_question_but_not_what_tools_read(owner):
    owner.run("asked", "Which gateway do deploys use?", use(("read", {"path": "note.txt"})), "The blue one.")
    owner.resume("asked", "Thanks.", "Welcome.")
    owner.run("named", "Which gateway is ours?", "The red one.", memory="other")
    [found] = owner.recall("gateway")
    assert (found["session"], found["user"], found["model"]) == (
        "asked",
        "Which gateway do deploys use?",
        "The blue one.",
    )
    assert (owner.recall("door code 8142"), owner.found("8142")) == ([], ["asked"])
    assert [each["session"] for each in owner.recall("gateway", memory="other")] == ["named"]


def test_only_what_is_new_is_read_and_the_newest_of_equals_is_first(owner):
    owner.run("b", "Nightly report.", label=["team=red"])
    owner.run("a", "Nightly report.")
    assert (owner.found("nightly"), owner.found("nightly", "team=red"), len(owner.progress)) == (["a", "b"], ["b"], 2)
    owner.resume("b", "And the walrus?")
    assert (owner.found("walrus"), owner.progress[2:]) == (["b"], [("Indexing sessions", 1, 1)])


def test_gc_leaves_no_byte_in_the_index(owner):
    for number in range(3):
        owner.run(f"s{number}", " ".join(f"only{'xyz'[number]}word{n} shared" for n in range(2000)))
        owner.search("shared")
    owner.resume("s1", "Again quokka.")
    assert owner.found("onlyyword7 quokka") == ["s1"]
    assert owner.gc("s1") == ["s1"]
    assert owner.files_with("yword") == owner.files_with("quokka") == []
    assert sorted(owner.found("shared")) == ["s0", "s2"]


def test_a_session_that_gc_takes_while_it_is_being_read_stays_out(owner, monkeypatch):
    owner.run("s", "A quokka.")
    read = archive._read

    async def read_then_lose(*arguments):
        document = await read(*arguments)
        await asyncio.to_thread(owner.gc, "s")
        return document

    monkeypatch.setattr(archive, "_read", read_then_lose)
    assert owner.found("quokka") == owner.files_with("quokka") == []


def execute(statement):
    def damage(path):
        with closing(sqlite3.connect(path)) as db:
            db.executescript(statement)

    return damage


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b"not a database" * 100),
        lambda path: path.write_bytes(path.read_bytes()[:9000]),
        lambda path: path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"\xff")),
        execute("DROP TABLE words"),
        execute("UPDATE documents SET labels = 'x'"),
        execute("PRAGMA user_version = 99"),
    ],
)
def test_a_damaged_index_is_made_again(owner, damage):
    owner.run("s", "A quokka.")
    owner.search("quokka")
    damage(owner.index)
    assert (owner.found("quokka"), len(owner.progress), owner.index.stat().st_mode & 0o777) == (["s"], 2, 0o600)


def test_an_index_that_cannot_be_opened_is_named(owner):
    owner.index.mkdir(parents=True)
    with pytest.raises(StoreError, match=r"Can't use the index .*sessions\.sqlite"):
        owner.search("quokka")


def test_a_damaged_journal_is_searched_up_to_the_damage_and_named(owner, user):
    owner.run("s", "A quokka.", "A walrus.")
    user.journal("s").write_bytes(user.journal("s").read_bytes().replace(b"walrus", b"wombat"))
    assert (owner.found("quokka"), owner.found("wombat")) == (["s"], [])
    assert len(owner.notices) == 2 and "'s' could not be read to its end: its journal is damaged" in owner.notices[1]


@pytest.mark.parametrize("query", [" ", "x" * 2001])
def test_an_empty_or_endless_query_is_refused(owner, query):
    with pytest.raises(UsageError, match="query"):
        owner.search(query)

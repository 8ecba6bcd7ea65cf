"""What every store promises."""

import asyncio
import os
from hashlib import sha256

import pytest

from agentctl_shell.errors import RemovedSession, SessionBusy, StoreError, UnknownSession, UsageError
from agentctl_shell.stores.base import MAX_LETTERS, InboxFull
from agentctl_shell.stores.memory import MAX_SESSIONS, MemoryStore
from support.served import lines_of, private_url, with_store


@pytest.fixture(params=["memory", "files", pytest.param("redis", marks=pytest.mark.service)])
def on_store(request, tmp_path):
    if request.param == "memory":
        return lambda job: asyncio.run(job(MemoryStore()))
    url = private_url(request.getfixturevalue("redis")) if request.param == "redis" else None
    return lambda job: with_store(url, tmp_path, job)


def contract(job):
    """Makes a test of a coroutine that takes a store."""
    return lambda on_store: on_store(job)


async def create(store, session="s"):
    lease = await store.acquire(session, create=True)
    await lease.append(b"first\n")
    await lease.release()


@contract
async def test_lines_come_back_in_order_across_leases(store):
    await create(store)
    lease = await store.acquire("s")
    odd = "é \u2028 \r \0".encode() + b"x" * 2**21
    await lease.append(b"second\n%b\n" % odd)
    for number in range(1200):
        await lease.append(b"%d\n" % (number // 2))
    await lease.sync()
    await lease.release()
    assert await lines_of(store, "s") == [b"first", b"second", odd, *(b"%d" % (n // 2) for n in range(1200))]


@contract
async def test_notes_stay_in_their_scope_until_they_are_dropped(store):
    await asyncio.gather(*(store.put_note("a", f"n{number % 5}", b"%d" % (number % 5)) for number in range(10)))
    await store.put_note("b", "n0", b"other")
    for name in ("n0", "n0", "never"):
        await store.drop_note("a", name)
    await store.sweep()
    assert await store.notes("a") == {f"n{number}": b"%d" % number for number in range(1, 5)}
    assert (await store.notes("b"), await store.notes("c"), await store.summaries()) == ({"n0": b"other"}, {}, {})


@contract
async def test_a_cursor_gets_what_is_new_and_takes_no_lock(store):
    await create(store)
    cursor = await store.open("s")
    assert [await cursor.read(), await cursor.read(), cursor.tail] == [[b"first"], [], b""]
    lease = await store.acquire("s")
    await lease.append(b"second\n")
    assert await cursor.read() == [b"second"]
    await lease.release()


@contract
async def test_a_session_has_one_writer(store):
    await create(store)
    tries = await asyncio.gather(*(store.acquire("s") for _ in range(5)), return_exceptions=True)
    [lease] = [each for each in tries if not isinstance(each, SessionBusy)]
    assert await store.is_held("s")
    await lease.release()
    assert not await store.is_held("s")
    await (await store.acquire("s")).release()


@contract
async def test_an_unknown_session_is_not_created_by_asking(store):
    for asking in (store.acquire("s"), store.open("s"), store.post("s", b"x"), store.get_blob("s", "0")):
        with pytest.raises(UnknownSession):
            await asking
    assert [await store.is_held("s"), await store.letters("s"), await store.order("s")] == [False, [], None]
    assert await store.summaries() == {}


@contract
async def test_bad_ids_are_refused(store):
    for session in ("", "../s", "a:b", "*", "x" * 129):
        with pytest.raises(UsageError, match="not a session id"):
            await store.acquire(session, create=True)


@contract
async def test_a_session_that_got_nothing_leaves_its_id_free(store):
    await (await store.acquire("s", create=True)).release()
    assert await store.summaries() == {}
    await create(store)
    assert await store.summaries() == {"s": None}


@contract
async def test_an_order_keeps_a_session_without_a_journal(store):
    lease = await store.acquire("s", create=True)
    await lease.keep_order(b"one")
    await lease.keep_order(b"two")
    await lease.describe({"status": "queued"})
    await lease.release()
    assert [await store.order("s"), await lines_of(store, "s")] == [b"two", []]
    assert await store.summaries() == {"s": {"status": "queued"}}


@contract
async def test_a_removed_id_is_never_used_again(store):
    await create(store)
    await create(store, "other")
    lease = await store.acquire("s")
    await lease.remove()
    await lease.release()
    await store.sweep()
    for asking in (store.acquire("s", create=True), store.open("s"), store.post("s", b"x")):
        with pytest.raises(RemovedSession):
            await asking
    assert list(await store.summaries()) == ["other"]
    assert await lines_of(store, "other") == [b"first"]


@contract
async def test_letters_wait_in_order_up_to_a_limit(store):
    await create(store)
    posted = [(await store.post("s", b"a:%d" % n), b"a:%d" % n) for n in range(MAX_LETTERS)]
    with pytest.raises(InboxFull):
        await store.post("s", b"one too many")
    for _ in range(2):
        await store.discard("s", posted[0][0])
    assert await store.letters("s") == posted[1:]


@contract
async def test_blobs_are_found_by_their_digest(store):
    await create(store)
    for data in (b"", bytes(range(256)) * 1000):
        assert await store.put_blob("s", data) == sha256(data).hexdigest()
        assert await store.get_blob("s", sha256(data).hexdigest()) == data
    with pytest.raises(StoreError):
        await store.get_blob("s", "0" * 64)


@contract
async def test_the_same_place_means_the_same_marks(store):
    first = await store.acquire("s", create=True)
    await first.append(b"first\n")
    first.scratch.mkdir(exist_ok=True)
    (first.scratch / "mark").touch()
    await first.release()
    second = await store.acquire("s")
    assert (second.place == first.place) == (second.scratch / "mark").exists() == store.durable
    await second.release()


@contract
async def test_a_letter_that_the_remover_has_not_seen_saves_the_session(store):
    await create(store)
    lease = await store.acquire("s")
    await store.post("s", b"just in time")
    assert [await lease.remove(), await lines_of(store, "s")] == [False, [b"first"]]
    assert await lease.remove(letters=1)
    await lease.release()


@contract
async def test_installed_lines_stay_under_the_lease_and_can_be_continued(store):
    lease = await store.acquire("s", create=True)
    await lease.install(b"one\ntwo\n")
    with pytest.raises(SessionBusy):
        await store.acquire("s")
    await lease.append(b"three\n")
    await lease.sync(before_change=True)
    await lease.release()
    assert [await store.is_held("s"), await lines_of(store, "s")] == [False, [b"one", b"two", b"three"]]


@contract
async def test_a_sessions_folder_holds_its_scratch_and_goes_with_it(store):
    await create(store)
    lease = await store.acquire("s")
    assert lease.scratch.is_relative_to(store.session_folder("s"))
    (locked := lease.scratch / "left by a command").mkdir(parents=True)
    (locked / "file").touch()
    locked.chmod(0o500)
    await lease.remove()
    await lease.release()
    assert not store.session_folder("s").exists()


@contract
async def test_a_sound_store_passes_its_checks(store):
    assert {verdict for _, verdict, _, _ in await store.checks()} <= {"pass"}


def test_memory_forgets_the_session_that_has_rested_longest():
    async def job(store):
        held = await store.acquire("held", create=True)
        for session in ("old", "used-again", *map(str, range(MAX_SESSIONS - 2)), "used-again", "new"):
            await create(store, session)
        assert store.sessions.keys() == {"held", "used-again", "new", *map(str, range(MAX_SESSIONS - 2))}
        await held.release()

    asyncio.run(job(MemoryStore()))


def test_sessions_share_a_sync_of_their_folder_only_if_it_began_after_they_were_made(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))

    async def job(store):
        leases = [await store.acquire(name, create=True) for name in "ab"]
        for lease in leases:
            await lease.sync()
        leases.append(await store.acquire("c", create=True))
        await leases[-1].sync()
        parts = [tmp_path.rglob(name) for name in ("sessions", "[abc]", "journal.jsonl")]
        assert [[synced.count(path.stat().st_ino) for path in each] for each in parts] == [[2], [1] * 3, [1] * 3]
        for lease in leases:
            await lease.release()

    with_store(None, tmp_path, job)

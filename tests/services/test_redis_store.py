"""What only the Redis store has to deal with: leases, restarts, lost answers, lost data, expiry and outside blobs."""

import asyncio
import os
import shutil
import subprocess
from contextlib import nullcontext, suppress

import pytest
from redis import Redis as Client

from agentctl_shell.errors import RemovedSession, StoreError
from support import services
from support.served import lines_of, private_url, with_store

pytestmark = pytest.mark.service
LARGE = os.urandom(2**21)


async def begin(store, session="s"):
    lease = await store.acquire(session, create=True)
    await lease.append(b"one\n")
    await lease.sync()
    return lease


async def finish(lease, status="completed"):
    await lease.describe({"status": status})
    await lease.release()


def test_a_lease_is_renewed_while_its_holder_is_idle(redis, tmp_path):
    async def job(store):
        lease = await begin(store)
        await asyncio.sleep(4.5)
        await lease.append(b"two\n")
        await lease.release()
        return await lines_of(store, "s")

    assert with_store(private_url(redis, lease=3), tmp_path, job) == [b"one", b"two"]


def test_a_stale_holder_changes_nothing_and_its_marks_prove_nothing(redis, tmp_path):
    async def job(store):
        stale = await begin(store)
        Client(services.LOOPBACK, redis.port).pexpire("stale:session:s:lease", 0)
        successor = await store.acquire("s")
        assert successor.place != stale.place
        for change in (stale.append(b"late\n"), stale.sync(), stale.keep_order(b"x"), stale.remove()):
            with pytest.raises(StoreError, match="lost its lease"):
                await change
        await stale.release()
        await successor.append(b"two\n")
        await successor.release()
        return await lines_of(store, "s")

    assert with_store(f"{redis.url}?prefix=stale", tmp_path, job) == [b"one", b"two"]


def test_a_change_whose_answer_is_lost_is_made_once(redis, tmp_path):
    dropped = []

    async def relay(reader, writer):
        """Cuts the connection in place of every other answer of a script."""
        from_redis, to_redis = await asyncio.open_connection(services.LOOPBACK, redis.port)

        async def forward():
            while data := await reader.read(2**16):
                to_redis.write(data)

        forwarding = asyncio.create_task(forward())
        with suppress(OSError):
            while data := await from_redis.read(2**16):
                if b"$2\r\nok\r\n" in data:
                    dropped.append(len(dropped) % 2 == 0)
                    if dropped[-1]:
                        break
                writer.write(data)
        forwarding.cancel()
        writer.close()
        to_redis.close()

    async def job(store):
        server = await asyncio.start_server(relay, services.LOOPBACK, port)
        lease = await begin(store)
        await lease.append(b"one\n")
        await store.post("s", b"letter")
        await lease.release()
        found = await lines_of(store, "s"), [letter for _, letter in await store.letters("s")]
        server.close()
        return found

    port = services.free_port()
    assert with_store(f"redis://{services.LOOPBACK}:{port}?prefix=cut", tmp_path, job) == ([b"one"] * 2, [b"letter"])
    assert sum(dropped) >= 6


@pytest.mark.parametrize("appendfsync", ["always", "everysec"])
def test_a_writer_rides_out_a_restart(tmp_path, appendfsync):
    async def job(store):
        lease = await begin(store)
        server.kill()
        await asyncio.gather(lease.append(b"two\n"), asyncio.to_thread(server.start))
        await finish(lease)
        return await lines_of(store, "s")

    with services.Redis(tmp_path / "redis", appendfsync=appendfsync) as server:
        assert with_store(server.url, tmp_path, job) == [b"one", b"two"]


@pytest.mark.parametrize("change", [lambda lease: lease.append(b"three\n"), lambda lease: lease.sync()])
def test_a_journal_that_comes_back_shorter_stops_its_writer(tmp_path, change):
    async def job(store):
        lease = await begin(store)
        shutil.copytree(server.folder, tmp_path / "backup")
        await lease.append(b"two\n")
        server.kill()
        shutil.copytree(tmp_path / "backup", server.folder, dirs_exist_ok=True)
        server.start()
        with pytest.raises(StoreError, match="lost the end of the journal"):
            await change(lease)
        await lease.release()
        return await lines_of(store, "s")

    with services.Redis(tmp_path / "redis") as server:
        assert with_store(f"{server.url}?lease=60", tmp_path, job) == [b"one"]


@pytest.mark.parametrize(
    ("settings", "verdict", "words"),
    [
        ({}, "pass", "always"),
        ({"appendfsync": "everysec"}, "pass", "may wait a second"),
        ({"appendonly": "no"}, "fail", "no append-only file"),
        ({"appendfsync": "no"}, "fail", "appendfsync no"),
        ({"no_appendfsync_on_rewrite": "yes"}, "fail", "rewrites"),
        ({"maxmemory": "1gb", "maxmemory_policy": "allkeys-lru"}, "fail", "evicts"),
        ({"rename_command": "CONFIG hidden"}, "inconclusive", "hides"),
    ],
)
def test_persistence_is_diagnosed(tmp_path, settings, verdict, words):
    async def job(store):
        if settings != {"appendfsync": "no"}:  # only that one makes every sync fail
            await finish(await begin(store))
        return await store.checks()

    with services.Redis(tmp_path / "redis", **settings) as server:
        [(_, found, detail, remedy)] = with_store(server.url, tmp_path, job)
    assert (found, words in detail, bool(remedy)) == (verdict, True, verdict != "pass")


def test_a_sync_that_is_never_confirmed_is_an_error(tmp_path, monkeypatch):
    async def job(store):
        lease = await store.acquire("s", create=True)
        with pytest.raises(StoreError, match="appendfsync always"):
            await lease.sync()
        await lease.release()

    monkeypatch.setattr("agentctl_shell.stores.redis.link.PATIENCE_S", 0)
    with services.Redis(tmp_path / "redis", appendfsync="no") as server:
        with_store(f"{server.url}?lease=4", tmp_path, job)


def test_an_expired_session_leaves_only_its_tombstone(redis, tmp_path):
    async def job(store):
        for session, status in (("done", "completed"), ("waits", "paused")):
            lease = await begin(store, session)
            await store.put_blob(session, LARGE)
            await store.post(session, b"letter")
            await finish(lease, status)
        async with asyncio.timeout(30):
            while "done" in await store.summaries():
                await asyncio.sleep(0.1)
        await store.sweep()
        with pytest.raises(RemovedSession):
            await store.acquire("done", create=True)
        assert await store.get_blob("waits", await store.put_blob("waits", LARGE)) == LARGE

    with_store(f"{redis.url}?prefix=expiry&expire=0.1s&blobs={tmp_path}/blobs", tmp_path, job)
    assert (list(tmp_path.rglob("done*")), len(list(tmp_path.rglob("waits*")))) == ([], 2)
    assert Client(services.LOOPBACK, redis.port).keys("expiry:*done*") == []


def test_blobs_go_to_s3_and_leave_with_their_session(redis, tmp_path, monkeypatch):
    from obstore.store import S3Store

    def objects():
        bucket = S3Store(s3.BUCKET, client_options={"allow_http": True})
        return sorted(each["path"].split("/")[-2].partition("-")[0] for each in bucket.list().collect())

    async def put(store):
        for session in ("s", "s2"):
            await finish(await begin(store, session))
            digests = [await store.put_blob(session, data) for data in (b"small", LARGE)]
        return digests

    async def read_and_remove(store):
        assert [await store.get_blob("s", digest) for digest in digests] == [b"small", LARGE]
        with pytest.raises(StoreError, match="s3://blobs/team"):
            await store.get_blob("s", "0" * 64)
        lease = await store.acquire("s")
        await lease.remove()
        await lease.release()

    def verdict(bucket):
        """The variable for S3 alone beats the one for all services."""
        env = s3.env | {"AWS_ENDPOINT_URL_S3": s3.env["AWS_ENDPOINT_URL"], "AWS_ENDPOINT_URL": redis.url}
        return with_store(f"{url}&blobs=s3://{bucket}", tmp_path, lambda store: store.checks(), **env)[-1][1]

    url = private_url(redis)
    with services.S3(tmp_path / "s3") as s3:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in s3.env.items():
            monkeypatch.setenv(name, value)
        assert [verdict(bucket) for bucket in ("blobs", "no_such_bucket")] == ["pass", "fail"]
        digests = with_store(url, tmp_path, put, AGENTCTL_BLOBS="s3://blobs/team", **s3.env)
        assert objects() == ["s", "s", "s2", "s2"]
        with_store(url, tmp_path, read_and_remove, **s3.env)  # a reader needn't be told where they are
        assert objects() == ["s2", "s2"]


def test_stores_that_share_a_place_for_blobs_remove_only_their_own(redis, tmp_path):
    async def put(store):
        await finish(await begin(store))
        return await store.put_blob("s", LARGE)

    async def remove(store):
        lease = await store.acquire("s")
        await lease.remove()
        await lease.release()

    first, second = (f"{redis.url}/{database}?prefix=twins&blobs={tmp_path}/blobs" for database in (1, 2))
    digest, _ = (with_store(url, tmp_path, put) for url in (first, second))
    with_store(first, tmp_path, remove)
    assert with_store(second, tmp_path, lambda store: store.get_blob("s", digest)) == LARGE
    assert len(list(tmp_path.rglob(digest))) == 1


def test_a_lease_that_cannot_be_used_is_given_back(redis, tmp_path):
    async def job(store):
        with pytest.raises(StoreError, match="Can't write in"):
            await store.acquire("s", create=True)
        return await store.is_held("s"), await store.summaries()

    (tmp_path / "scratch").touch()
    assert with_store(private_url(redis), tmp_path, job) == (False, {})


@pytest.mark.parametrize("summary", [b"{", b"[]"])
def test_a_damaged_summary_counts_as_none(redis, tmp_path, summary):
    async def job(store):
        await finish(await begin(store))
        Client(services.LOOPBACK, redis.port).hset("spoilt:session:s:meta", "summary", summary)
        return await store.summaries()

    assert with_store(f"{redis.url}?prefix=spoilt", tmp_path, job) == {"s": None}


@pytest.mark.parametrize(
    ("settings", "query", "refusal"),
    [
        ({"appendonly": "no"}, "", "no append-only file and no replica"),
        ({"appendonly": "no"}, "?durable=yes", None),
        ({"maxmemory": "1gb", "maxmemory_policy": "allkeys-lru"}, "", "evicts any key"),
        ({"maxmemory": "1gb", "maxmemory_policy": "volatile-lru", "rename_command": "CONFIG hidden"}, "", None),
        ({"rename_command": "INFO hidden"}, "", None),
    ],
)
def test_no_change_is_made_on_a_server_that_forgets(tmp_path, settings, query, refusal):
    async def job(store):
        lease = await begin(store)
        with pytest.raises(StoreError, match=refusal) if refusal else nullcontext():
            await lease.sync(before_change=True)
        await finish(lease)

    with services.Redis(tmp_path / "redis", **settings) as server:
        with_store(server.url + query, tmp_path, job)


def test_a_writer_waits_for_a_replica_and_goes_on_after_a_failover(tmp_path):
    async def job(store):
        lease = await begin(store)
        await lease.sync(before_change=True)
        assert Client(services.LOOPBACK, pair.replica.port).xlen("agentctl:session:s:journal") == 1
        for line in (b"two\n", b"three\n"):
            await asyncio.gather(*(store.is_held("s") for _ in range(5)))  # These connections will go stale.
            await asyncio.to_thread(pair.fail_over)
            await lease.append(line)
            await lease.sync(before_change=True)
        await finish(lease)
        return await lines_of(store, "s")

    with services.RedisPair(tmp_path / "redis", appendonly="no") as pair:
        assert with_store(pair.url, tmp_path, job) == [b"one", b"two", b"three"]
        with pytest.raises(StoreError, match="is a replica"):
            with_store(pair.replica.url, tmp_path, begin)


def test_tls_is_used_and_the_certificate_is_checked(tmp_path):
    async def job(store):
        await finish(await begin(store))
        return await lines_of(store, "s")

    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", services.free_port()
    request = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:prime256v1",
        "-nodes",
        "-subj",
        "/CN=test",
    ]
    names = f"subjectAltName=IP:{services.LOOPBACK}"
    subprocess.run([*request, "-addext", names, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = {"port": port, "cert_file": certificate, "key_file": key, "ca_cert_file": certificate}
    with services.Redis(tmp_path / "redis", **{f"tls_{name}": str(value) for name, value in tls.items()}):
        url = f"rediss://{services.LOOPBACK}:{port}?ssl_certfile={certificate}&ssl_keyfile={key}"
        assert with_store(f"{url}&ssl_ca_certs={certificate}", tmp_path, job) == [b"one"]
        with pytest.raises(StoreError, match="CERTIFICATE_VERIFY_FAILED"):
            with_store(url, tmp_path, job)

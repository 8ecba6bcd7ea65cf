import asyncio
from pathlib import Path

import pytest

from agentctl_shell.errors import Unavailable, UsageError
from agentctl_shell.models.local import models
from agentctl_shell.models.local.hub import ATTEMPTS, HubFile
from agentctl_shell.models.local.progress import Progress


def obtain(env, name="m.gguf", notify=print):
    return models.obtain(models.parse(f"owner/repo:{name}"), env, notify)


def fetch(env, name="m.gguf"):
    return asyncio.run(obtain(env, name))


def partials(env):
    return list(Path(env["XDG_CACHE_HOME"]).rglob("*.part"))


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.01)


def test_a_download_happens_once_and_then_needs_no_hub(hub, env):
    path = fetch(env)
    assert path.read_bytes() == hub.files.pop("m.gguf")
    assert fetch(env) == path
    assert (hub.starts, partials(env)) == ([0], [])


@pytest.mark.parametrize(
    ("faults", "starts"),
    [(["drop", "drop"], [0, 1000, 2000]), (["drop", "no ranges"], [0, 0]), (["drop", "busy"], [0, 1000, 1000])],
)
def test_a_broken_download_goes_on(hub, env, faults, starts):
    hub.faults += faults
    assert fetch(env).read_bytes() == hub.files["m.gguf"]
    assert hub.starts == starts


def test_the_next_run_goes_on_where_one_gave_up(hub, env):
    hub.faults += ["drop"] * ATTEMPTS
    with pytest.raises(Unavailable, match="run again"):
        fetch(env)
    assert fetch(env).read_bytes() == hub.files["m.gguf"]
    assert hub.starts[-1] == 1000 * ATTEMPTS


def test_a_file_replaced_upstream_starts_again(hub, env):
    hub.faults += ["drop"] * ATTEMPTS
    with pytest.raises(Unavailable):
        fetch(env)
    hub.files["m.gguf"] = b"GGUF" + b"new" * 9000
    assert fetch(env).read_bytes() == hub.files["m.gguf"]
    assert (hub.starts[-1], partials(env)) == (0, [])


def test_a_damaged_download_is_not_kept(hub, env):
    hub.faults.append("corrupt")
    with pytest.raises(Unavailable, match="damaged"):
        fetch(env)
    assert fetch(env).read_bytes() == hub.files["m.gguf"]


def test_cancelling_keeps_what_came_and_frees_the_lock(hub, env, monkeypatch):
    written = []
    monkeypatch.setattr("agentctl_shell.models.local.hub.Progress", lambda _: lambda done, total: written.append(done))

    async def cancel_midway():
        task = asyncio.create_task(obtain(env))
        await until(lambda: 1000 in written)
        task.cancel()
        await until(task.cancelled)

    hub.faults.append("stall")
    asyncio.run(cancel_midway())
    assert fetch(env).read_bytes() == hub.files["m.gguf"]
    assert hub.starts == [0, 1000]


def test_two_runs_share_one_download(hub, env):
    async def both():
        told = []
        tasks = [asyncio.create_task(obtain(env, notify=told.append)) for _ in range(2)]
        await until(lambda: "Waiting for another run that is fetching owner/repo:m.gguf" in told)
        hub.go_on.set()
        return await asyncio.gather(*tasks)

    hub.faults.append("stall")
    assert [path.read_bytes() for path in asyncio.run(both())] == [hub.files["m.gguf"]] * 2
    assert hub.starts == [0]


def test_every_shard_is_fetched(hub, env):
    hub.files = {"q4/m-00001-of-00002.gguf": b"GGUF one", "q4/m-00002-of-00002.gguf": b"GGUF two"}
    first = fetch(env, "q4/m-00002-of-00002.gguf")
    assert first.read_bytes() == b"GGUF one"
    assert first.with_name("m-00002-of-00002.gguf").read_bytes() == b"GGUF two"


def test_the_token_is_sent(hub, env):
    fetch({**env, "HF_TOKEN": "hf_example\n"})
    assert hub.tokens == {"Bearer hf_example"}


@pytest.mark.parametrize("setting", [{"HF_TOKEN": "“hf_x”"}, {"HF_ENDPOINT": "mirror"}, {"HF_ENDPOINT": "http://a:b"}])
def test_a_wrong_setting_is_named(hub, env, setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        fetch(env | setting)


def test_a_file_that_the_hub_lacks(hub, env):
    with pytest.raises(UsageError, match=r"owner/repo:typo\.gguf \(HTTP 404\)"):
        fetch(env, "typo.gguf")


@pytest.mark.parametrize(
    "model",
    [
        "missing.gguf",
        ".",
        "owner/repo",
        "owner/repo:",
        "owner/repo:Q4_K_M",
        "repo:m.gguf",
        "../repo:m.gguf",
        "owner/..:m.gguf",
        "/owner/repo:m.gguf",
        "owner/repo:../m.gguf",
        "owner/repo:a/../../m.gguf",
        "owner/repo:/m.gguf",
        "owner/repo:%2e%2e/m.gguf",
        "owner/repo:m\0.gguf",
        "owner/repo:\x1b[2Jm.gguf",
        f"owner/repo:{'m' * 300}.gguf",
    ],
)
def test_a_wrong_name_is_refused(model):
    with pytest.raises(UsageError) as refusal:
        models.parse(model)
    assert str(refusal.value).isprintable()


def test_a_name_on_the_hub():
    assert models.parse("a-b/c.5_GGUF:q4/c.5-Q4_K_M.gguf") == HubFile("a-b/c.5_GGUF", "q4/c.5-Q4_K_M.gguf")


@pytest.mark.parametrize("name", ["m.gguf", "my models: 模型.GGUF", "-m.gguf", "sha256-0a1b"])
def test_a_file_here_may_have_any_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path(name).write_bytes(b"GGUF")
    assert models.parse(name) == models.parse(f"~/{name}") == tmp_path / name


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "not a GGUF"), (b"<html>", "not a GGUF"), (b"version https://git-lfs.github.com/spec/v1", "git lfs pull")],
)
def test_a_file_that_is_no_model(content, cause, tmp_path):
    (tmp_path / "m.gguf").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        models.parse(str(tmp_path / "m.gguf"))


def test_progress_is_sparse_but_never_silent_for_long():
    told, now = [], 0
    progress = Progress(told.append, lambda: now)
    for now, megabytes in [(1, 15), (2, 16), (5, 19), (6, 20), (35, 21), (36, 22)]:  # noqa: B007
        progress(megabytes * 10**6, 10**8)
    assert told == ["  16% of 100 MB", "  20% of 100 MB", "  22% of 100 MB"]

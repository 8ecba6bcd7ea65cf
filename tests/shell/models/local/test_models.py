import asyncio
from pathlib import Path

import pytest

from agentctl_shell.errors import Unavailable, UsageError
from agentctl_shell.models.local import models, processes
from agentctl_shell.models.local.cache import HubFile


def obtain(env, name="m.gguf", notify=print):
    return models.obtain(models.parse(f"owner/repo:{name}"), env, notify)


def fetch(env, name="m.gguf"):
    return asyncio.run(obtain(env, name))


def partials(env):
    return list(Path(env["XDG_CACHE_HOME"]).rglob("*.part"))


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def test_a_download_happens_once_and_then_needs_no_hub(hub, env):
    path = fetch(env)
    assert path.read_bytes() == hub.files.pop("m.gguf")
    assert fetch(env) == path
    assert (hub.starts, partials(env)) == ([0], [])


def test_a_model_that_is_in_the_cache_already_is_used(env):
    path = Path(env["XDG_CACHE_HOME"], "agentctl/local/models/owner/repo/m.gguf")
    path.parent.mkdir(parents=True)
    path.write_bytes(b"GGUF")
    assert fetch(env | {"HF_HUB_OFFLINE": "1"}) == path


def test_a_broken_download_is_tried_again_and_tells_its_progress(hub, env, monkeypatch):
    monkeypatch.setattr(processes, "PROGRESS_SECONDS", 0)
    told = []
    hub.faults.append("drop")
    assert asyncio.run(obtain(env, notify=told.append)).read_bytes() == hub.files["m.gguf"]
    assert told == ["Downloading owner/repo:m.gguf", "  100% of 0 MB"]


def test_a_damaged_download_is_not_kept(hub, env):
    hub.faults.append("corrupt")
    with pytest.raises(Unavailable, match="damaged"):
        fetch(env)
    assert fetch(env).read_bytes() == hub.files["m.gguf"]


def test_cancelling_leaves_nothing_and_frees_the_lock(hub, env):
    async def cancel_midway():
        task = asyncio.create_task(obtain(env))
        await until(lambda: hub.starts)
        task.cancel()
        await until(task.cancelled)

    hub.faults.append("stall")
    asyncio.run(cancel_midway())
    assert partials(env) == []
    assert fetch(env).read_bytes() == hub.files["m.gguf"]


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
    assert hub.tokens - {None} == {"Bearer hf_example"}


@pytest.mark.parametrize("setting", [{"HF_TOKEN": "“hf_x”"}, {"HF_ENDPOINT": "mirror"}, {"HF_ENDPOINT": "http://a:b"}])
def test_a_wrong_setting_is_named(hub, env, setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        fetch(env | setting)


def test_a_file_that_the_hub_lacks(hub, env):
    with pytest.raises(UsageError, match=r"owner/repo:typo\.gguf\.\n.*\(HTTP 404\)"):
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

"""The session commands, with Redis as their store."""

import json
import signal

import pytest
from redis import Redis as Client

from support import services
from support.a2a_server import Server, state
from support.fleet import follow_script
from support.model import say, use
from support.served import private_url
from support.user import until

pytestmark = pytest.mark.service
WAIT_FOR_GO = "until [ -e go ]; do sleep 0.05; done"


@pytest.fixture(autouse=True)
def in_redis(user, redis):
    user.env["AGENTCTL_STORE"] = private_url(redis, lease=3)


def once_free(user, *arguments):
    return until(lambda: (ran := user(*arguments)).code != 75 and ran, 60)


def test_a_session_from_start_to_removal(user, model):
    model.will(use(("bash", {"command": "echo once >> log"})), say("Done."))
    assert user("run", "--id", "s", "Go").code == 3
    assert user("steer", "s", "Be brief").code == 0
    user.env["AGENTCTL_HOME"] = str(user.folder / "another-machine")
    assert user("approve", "s").out == "Done.\n"
    assert (user.read("log"), "Be brief" in str(model.requests[-1])) == ("once\n", True)
    assert (user("run", "--id", "s", "Go").out, len(model.requests)) == ("Done.\n", 2)
    assert user("resume", "--last", "More").out == "Done.\n"
    events = user("events", "s").events()
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert user("fork", "s", "--at", events[-1]["seq"], "--id", "f", "Other").out == "Done.\n"
    assert user("replay", "s", "f", user.write("s.jsonl", user("export", "s").out)).code == 0
    assert "echo once" in user("show", "s").out
    assert {each["session"] for each in user("sessions", "--json").events()} == {"s", "f"}
    assert not (user.state / "sessions").exists()

    assert sorted(user("gc", "--older-than", "0").out.split()) == ["f", "s"]
    assert user("run", "--id", "s", "Go").code == 2
    user.env["AGENTCTL_HOME"] = str(user.state)
    assert user("gc").code == 0
    assert list(user.folder.rglob("holder")) == []


def test_artifacts_are_kept_outside_redis(user, model):
    (user.workspace / "big.txt").write_text(content := "line\n" * 250_000)
    user.env["AGENTCTL_BLOBS"] = str(user.folder / "blobs")
    model.will(use(("create_artifact", {"name": "big.txt", "path": "big.txt"})), say("Done."))
    assert user("run", "--id", "s", "--output-dir", "first", "--allow", "*", "Go").code == 0
    assert user("artifacts", "s", "--output-dir", "second").code == 0
    assert user.read("first/big.txt") == user.read("second/big.txt") == content
    assert [path.stat().st_size for path in (user.folder / "blobs").glob("*/s-*/*")] == [len(content)]


def test_cancel_reaches_a_run_on_another_machine(user, model):
    model.respond = follow_script
    running = user.start("run", "--id", "s", "--allow", "bash", f"touch began; {WAIT_FOR_GO}")
    until((user.workspace / "began").exists)
    user.env["AGENTCTL_HOME"] = str(user.folder / "another-machine")
    assert user("resume", "s").code == 75
    assert (user("cancel", "s").code, user.wait(running).code) == (0, 130)


def test_a_paused_session_is_cancelled_where_its_workspace_is_missing(user, model):
    model.respond = follow_script
    (user.folder / "far").mkdir()
    assert user("run", "--id", "s", "-C", user.folder / "far", "true").code == 3
    (user.folder / "far").rmdir()
    assert (user("cancel", "s").code, user("events", "s").last["status"]) == (0, "cancelled")


def test_a_killed_run_is_collected_on_its_own_host(user, model):
    model.respond = follow_script
    running = user.start("run", "--id", "s", "--allow", "bash", f"echo once >> log; {WAIT_FOR_GO}; echo real")
    until(lambda: user.read("log"))
    running.kill()
    (user.workspace / "go").touch()
    assert (once_free(user, "resume", "s").out.strip(), user.read("log")) == ("real", "once\n")


def test_a_writer_frozen_past_its_lease_is_fenced_out(user, model):
    model.respond = follow_script
    script = f"echo first >> log; {WAIT_FOR_GO}\necho second >> log"
    frozen = user.start("run", "--id", "s", "--json", "--allow", "bash", script)
    until(lambda: user.read("log"))
    frozen.send_signal(signal.SIGSTOP)
    successor = once_free(user, "resume", "s", "--json")
    assert (successor.code, successor.events("tool_review_requested")[0]["reason"]) == (3, "unknown_outcome")
    assert user("deny", "s").code == 0
    journal = user("export", "s").out

    (user.workspace / "go").touch()
    frozen.send_signal(signal.SIGCONT)
    woken = user.wait(frozen)
    assert (woken.code, woken.last["error"]["kind"]) == (1, "store")
    assert "lost its lease" in woken.err
    assert (user("export", "s").out, user.read("log"), user("replay", "s").code) == (journal, "first\nsecond\n", 0)


@pytest.mark.parametrize("password", ["s3same", "open-s3same-please"])
def test_the_password_goes_nowhere(user, model, tmp_path, password):
    model.will(use(("bash", {"command": "env"})), say("Done."))
    with services.Redis(tmp_path / "redis", requirepass=password) as server:
        user.env["AGENTCTL_STORE"] = url = server.url.replace("//", f"//:{password}@")
        said = [user("run", "--id", "s", "--store", url, "Go"), user("approve", "s", "--json"), user("doctor")]
        said += [user("export", "s"), user("events", "s", "--store", url.replace("@", "-wrong@"))]
        assert (said[0].code, said[1].code, said[-1].code, "refused the login" in said[-1].err) == (3, 0, 1, True)
        assert "persistence" in said[2].out
        client = Client(services.LOOPBACK, server.port, password=password)
        assert b"s3same" not in b"".join(client.dump(key) for key in client.scan_iter())
    said.append(user("events", "s"))
    assert (said[-1].code, "Can't reach Redis" in said[-1].err) == (1, True)
    assert "HOME=" in json.dumps(model.requests)
    assert "s3same" not in json.dumps([model.requests, *([ran.out, ran.err] for ran in said)])


def test_gc_makes_room_in_a_full_redis(user, tmp_path):
    with services.Redis(tmp_path / "redis") as server:
        user.env["AGENTCTL_STORE"], client = server.url, Client(services.LOOPBACK, server.port)
        assert user("run", "--id", "old", "Go").code == 0
        client.config_set("maxmemory", 1)
        refused = user("run", "--id", "new", "Go")
        assert (refused.code, "is full. Run `agentctl gc`" in refused.err) == (1, True)
        assert (user("gc", "--older-than", "0").out, client.keys()) == ("old\n", [b"agentctl:used"])


def test_a_server_goes_on_after_a_failover(user, model, tmp_path):
    with services.RedisPair(tmp_path / "redis") as pair:
        server = Server(user, "--store", pair.url, "--allow", "write")
        model.will([pair.fail_over, *use(("write", {"path": "out", "content": "x"}))], say("Done."))
        assert (state(server.send("Go.")), user.read("out")) == ("COMPLETED", "x")
        pair.fail_over()
        assert (state(server.send("Again.")), server.rpc("ListTasks")["totalSize"]) == ("COMPLETED", 2)

"""`submit` and `worker`, and the other commands on a submitted session."""

import asyncio
import signal
import socket
import ssl
import threading
from contextlib import contextmanager, suppress

import pytest
import trustme
from temporalio.client import Client

from agentctl_shell.ports import Environment
from agentctl_shell.sessions import local, submissions
from agentctl_shell.sessions.catalog import list_sessions
from agentctl_shell.sessions.handle import Caller
from support import services
from support.collector import Collector
from support.fleet import follow_script
from support.model import Rejection, say, use
from support.served import with_store
from support.user import until

pytestmark = pytest.mark.service
WAIT_FOR_GO = "until [ -e go ]; do sleep 0.05; done"


def status(user, session):
    listed = with_store(user.env["AGENTCTL_STORE"], user.state, list_sessions)
    return next((each["status"] for each in listed if each["session"] == session), None)


def reaches(user, session, wanted):
    until(lambda: status(user, session) == wanted, 90)


def on_workflows(user, job):
    """The job's result for each workflow of this test's queue."""

    async def visit():
        client = await Client.connect(user.env["AGENTCTL_TEMPORAL"])
        found = client.list_workflows(f"TaskQueue = '{user.env['AGENTCTL_TASK_QUEUE']}'")
        return [await job(client.get_workflow_handle(each.id, run_id=each.run_id)) async for each in found]

    return asyncio.run(visit())


def test_wait_behaves_as_run(user, model, fleet):
    fleet.start()
    model.will(use(("read", {"path": "note.txt"})), say("8142"), Rejection(400, "no such thing"))
    ran = user("submit", "--id", "s", "--wait", "--json", "The code?")
    assert (ran.code, ran.out) == (0, user("events", "s").out)
    assert "The door code" in ran.events("tool_completed")[0]["output"]
    assert user("submit", "--id", "s", "--wait", "The code?").out == "8142\n"
    assert (user("submit", "--id", "s", "The code?").out, len(model.requests)) == ("s\n", 2)
    assert user("submit", "--id", "s", "Another").code == 2
    failed = user("submit", "--wait", "Again")
    assert (failed.code, failed.out, "no such thing" in failed.err) == (1, "", True)


def test_a_decision_continues_on_a_worker_and_nothing_private_enters_history(user, model, fleet):
    key = "sk-zebra-0123456789"
    user.env |= {"WHO": "approver", "OPENAI_API_KEY": key}
    fleet.start("--max-sessions", 1, WHO="worker", OPENAI_API_KEY=key)
    model.respond = follow_script
    assert user("submit", "--id", "s", "--wait", f"echo $WHO >> log # zebra {key}\necho no >> log\necho $WHO").code == 3
    broken = user("submit", "--wait", "-m", "zebra/m", "The only slot is free, so this gets its error")
    assert (broken.code, "On the worker" in broken.err, "zebra" in broken.err) == (2, True, True)

    approved = user("approve", "s", "--json")
    assert (approved.code, approved.events()[0]["type"], user.read("log")) == (3, "run_started", "worker\n")
    assert (user("deny", "s", "--no-resume", "--reason", "zebra").code, len(model.requests)) == (0, 2)
    assert user("resume", "s", "--allow", "bash").out.strip() == "worker"
    assert (user.read("log"), user("replay", "s").code) == ("worker\n", 0)
    model.will(use(("bash", {"command": "echo $WHO >> log"})), say("ok"))
    assert (user("resume", "s", "--here", "More").code, user.read("log")) == (0, "worker\napprover\n")

    async def history(handle):
        await handle.result()
        return b"".join(event.SerializeToString() for event in (await handle.fetch_history()).events)

    histories = until(lambda: len(found := on_workflows(user, history)) == 4 and found)
    assert all(b'"session"' in each and b"zebra" not in each and b"echo" not in each for each in histories)
    assert key not in user("export", "s").out


def test_a_queued_session_can_be_repeated_steered_followed_and_cancelled(user, model, fleet):
    for session in ("kept", "kept", "dropped"):
        assert user("submit", "--id", session, "--system", "Be terse.", f"Task {session}").out == f"{session}\n"
    for other, named in (("Another task", "prompt"), ("Task kept", "system prompt")):
        refused = user("submit", "--id", "kept", other)
        assert refused.code == 2 and f"another {named}" in refused.err
    assert (user("steer", "kept", "Use French").err, status(user, "kept")) == ("", "queued")
    assert (user("cancel", "dropped").code, status(user, "dropped")) == (0, "cancelled")
    assert user("gc", "--older-than", "0", "--dry-run").out == "dropped\n"
    following = user.start("events", "kept", "--follow")
    fleet.start(AGENTCTL_MODEL="openai-chat/the-workers-own")
    assert user.wait(following).last["status"] == "completed"
    assert user("submit", "--id", "dropped", "--wait", "--system", "Be terse.", "Task dropped").code == 130
    [request] = model.requests
    assert (request["model"], "Task kept" in str(request), "Use French" in str(request)) == ("m", True, True)

    assert user("resume", "dropped").out == "ok\n"
    assert "Task dropped" in str(model.requests[-1]) and "Be terse." in str(model.requests[-1])
    assert user("replay", "kept", "dropped").code == 0


def test_a_run_that_waits_for_its_provider_holds_no_worker(user, model, fleet):
    def respond(request):
        seconds = request["messages"][-1]["content"]
        is_first = sum(each["messages"] == request["messages"] for each in model.requests) == 1
        return Rejection(429, headers={"retry-after": seconds}) if seconds.isdigit() and is_first else say("ok")

    model.respond = respond
    fleet.start("--max-sessions", 1)
    short = user.start("submit", "--id", "short", "--wait", "--json", "11")
    long = user.start("submit", "--id", "long", "--wait", "100")
    until(lambda: fleet.logs().count("for the provider") == 2, 60)
    assert user("submit", "--wait", "Meanwhile").out == "ok\n"
    given_up = user("submit", "--wait", "--json", "--provider-wait", 50, "60")
    assert (given_up.code, given_up.events("run_finished")) == (75, [given_up.last])
    assert (user("cancel", "long").code, user.wait(long).code) == (0, 130)
    ran, stored = user.wait(short), user("events", "short")
    assert [each["status"] for each in stored.events("run_finished")] == ["unavailable", "completed"]
    assert ran.events() == [each for each in stored.events() if each.get("status") != "unavailable"]
    assert ran.err.count("The provider is unavailable") == 1
    assert user("replay", "short", "long").code == 0


def test_ctrl_c_cancels_the_run_on_its_worker(user, model, fleet):
    model.respond = follow_script
    fleet.start()
    waiting = user.start("submit", "--wait", "--json", "--allow", "bash", f"touch began; {WAIT_FOR_GO}")
    until((user.workspace / "began").exists, 60)
    waiting.send_signal(signal.SIGINT)
    ran = user.wait(waiting)
    assert (ran.code, ran.events("tool_completed")[0]["outcome"]) == (130, "cancelled")


def test_a_command_on_a_dead_host_is_unknown_and_not_run_again(user, model, fleet):
    model.respond = follow_script
    first = fleet.start(environment="a")
    waiting = user.start("submit", "--wait", "--json", "--allow", "bash", f"echo once >> log; {WAIT_FOR_GO}")
    until(lambda: user.read("log"), 60)
    first.kill()
    (user.workspace / "go").touch()
    fleet.start(environment="b")
    ran = user.wait(waiting)
    assert (ran.code, ran.events("tool_review_requested")[0]["reason"]) == (3, "unknown_outcome")
    assert user.read("log") == "once\n"


def test_sigterm_lets_a_call_end_and_hands_the_session_on(user, model, fleet):
    model.respond = follow_script
    first = fleet.start("--grace", 120, environment="a", WHO="a")
    script = f"echo $WHO >> log; {WAIT_FOR_GO}\necho $WHO >> log"
    waiting = user.start("submit", "--wait", "--json", "--allow", "bash", script)
    until(lambda: user.read("log"), 60)
    first.terminate()
    fleet.start(environment="b", WHO="b")
    (user.workspace / "go").touch()
    ran = user.wait(waiting)
    assert (first.wait(60), ran.code, user.read("log")) == (0, 0, "a\nb\n")
    assert [each["status"] for each in ran.events("run_finished")] == ["completed"]


def test_a_call_that_outlasts_the_grace_is_left_running(user, model, fleet):
    model.respond = follow_script
    first = fleet.start("--grace", 0)
    waiting = user.start("submit", "--wait", "--allow", "bash", f"echo once >> log; {WAIT_FOR_GO}; echo real")
    until(lambda: user.read("log"), 60)
    first.terminate()
    assert first.wait(60) == 0
    (user.workspace / "go").touch()
    fleet.start()
    assert (user.wait(waiting).out.strip(), user.read("log")) == ("real", "once\n")


def test_an_untrusted_project_gains_nothing(user, model, fleet):
    model.respond = follow_script
    (user.workspace / ".agentctl.toml").write_text('allow = ["bash"]\n')
    fleet.start(AGENTCTL_TRUST="1")
    untrusted = user("submit", "--wait", "echo untrusted >> log")
    assert (untrusted.code, "is not trusted" in untrusted.err) == (3, True)
    assert (user("submit", "--wait", "--trust", "echo trusted >> log").code, user.read("log")) == (0, "trusted\n")


def test_a_worker_that_died_after_the_last_event_leaves_nothing_undone(user, model, fleet):
    async def die_before_reporting(store):
        lease = await store.acquire("s")
        environment = Environment(store, user.env, user.workspace, print)
        request = (await submissions.read(store, "s")).request({})
        await local.LocalRun(environment, request, Caller(), await local.read(environment, "s", lease)).outcome()
        await lease.describe({"status": "running"})
        await lease.release()

    async def summary(store):
        return None if await submissions.pending(store, "s") else (await store.summaries())["s"]

    model.will(use(("create_artifact", {"name": "a.txt", "text": "kept"})), say("Done."))
    assert user("submit", "--id", "s", "--output-dir", "out", "Go").code == 0
    with_store(user.env["AGENTCTL_STORE"], user.state, die_before_reporting)
    fleet.start()
    assert until(lambda: with_store(user.env["AGENTCTL_STORE"], user.state, summary), 60)["status"] == "completed"
    assert (user.read("out/a.txt"), len(model.requests)) == ("kept", 2)


def test_artifacts_that_cannot_be_saved_are_reported_and_kept(user, model, fleet):
    in_the_way = (user.workspace / "out").touch
    model.will([in_the_way, *use(("create_artifact", {"name": "a.txt", "text": "kept"}))], say("Done."))
    fleet.start()
    ran = user("submit", "--id", "s", "--wait", "--output-dir", "out", "Go")
    assert (ran.code, "Can't write" in ran.err) == (1, True), ran
    assert user("artifacts", "s", "a.txt").out.strip() == "kept"


def test_a_folder_can_be_the_store(user, fleet):
    user.env["AGENTCTL_STORE"] = str(user.folder / "store")
    assert user("submit", "--id", "s", "Hello").code == 0
    fleet.start()
    reaches(user, "s", "completed")


def test_a_workflow_that_was_ended_by_hand_is_reported_and_can_be_queued_again(user, fleet):
    waiting = user.start("submit", "--id", "s", "--wait", "Hello")
    until(lambda: on_workflows(user, lambda handle: handle.terminate()), 60)
    assert user.wait(waiting).code == 75
    fleet.start()
    assert user("resume", "s").out == "ok\n"


def test_without_temporal_nothing_is_stored(user, fleet):
    ran = user("submit", "--id", "s", "--temporal", f"{services.LOOPBACK}:{services.free_port()}", "Hello")
    assert (ran.code, "Can't reach Temporal" in ran.err, status(user, "s")) == (75, True, None)
    for address in ("nonsense", f"{services.LOOPBACK}:99999"):
        assert user("submit", "--temporal", address, "Hello").code == 2


def test_a_namespace_that_does_not_exist_is_named(user, fleet):
    user.env["TEMPORAL_NAMESPACE"] = "nowhere"
    for ran in (user("worker"), user("submit", "Hello")):
        assert (ran.code, "nowhere" in ran.err) == (75, True), ran


def test_a_wait_outlives_temporal_and_prints_only_events(user, model, fleet, tmp_path):
    model.respond = follow_script
    with services.Temporal(tmp_path / "temporal") as server:
        user.env["AGENTCTL_TEMPORAL"] = server.address
        worker = fleet.start()
        waiting = user.start("submit", "--id", "s", "--wait", "--json", "--allow", "bash", f"touch b; {WAIT_FOR_GO}")
        until((user.workspace / "b").exists, 60)
    until(lambda: "retried 10 times" in fleet.logs(), 90)  # by when the waiting command has asked in vain, too
    worker.terminate()  # without heartbeats it would soon hand the session on anyway
    assert (worker.wait(120), "\x1b" in fleet.logs(), waiting.poll()) == (0, False, None)
    assert user("resume", "s", "--here").code == 3  # the command's marks are the worker's, so its outcome is unknown
    (user.workspace / "go").touch()
    ran = user.wait(waiting)
    assert (ran.code, ran.out) == (3, user("events", "s").out)


def test_ctrl_c_ends_the_wait_for_a_silent_temporal(user, fleet):
    with socket.create_server((services.LOOPBACK, 0)) as silent:
        silent.settimeout(60)
        address = f"{services.LOOPBACK}:{silent.getsockname()[1]}"
        waiting = user.start("submit", "--id", "s", "--wait", "--temporal", address, "Hello")
        with silent.accept()[0]:
            waiting.send_signal(signal.SIGINT)
            assert (user.wait(waiting).code, status(user, "s")) == (130, None)


def test_a_run_that_does_not_begin_says_why(user, fleet):
    with (log := user.folder / "err").open("wb") as err:
        waiting = user.start("submit", "--id", "s", "--wait", "-m", "zebra/m", "Hello", stderr=err)
    until(lambda: f"a free worker on the queue {user.env['AGENTCTL_TASK_QUEUE']}" in log.read_text(), 60)
    fleet.start()
    assert user.wait(waiting).code == 2
    assert "There is no provider 'zebra'" in user("resume", "s").err
    assert user("submit", "--id", "astray", "--store", user.folder / "other", "Hello").code == 0
    until(lambda: "astray: not in this worker's store" in fleet.logs(), 60)


def test_resume_here_carries_out_what_is_queued(user, model, fleet):
    model.will(use(("bash", {"command": "true"})), say("ok"))
    assert user("submit", "--id", "s", "--system", "Be terse.", "First").code == 0
    assert user("resume", "s", "--here", "Other").code == 75
    assert (user("resume", "s", "--here").code, "Be terse." in str(model.requests[0])) == (3, True)
    waiting = user.start("resume", "s", "Second")
    reaches(user, "s", "queued")
    assert user("resume", "s", "--here").out == user.wait(waiting).out == "ok\n"
    assert [each["text"] for each in user("events", "s", "--follow").events("user_message")] == ["First", "Second"]


def test_a_cancel_in_temporal_ends_the_session_whether_it_is_queued_or_running(user, model, fleet):
    async def cancel(handle):
        if (await handle.describe()).status.name == "RUNNING":
            await handle.cancel()

    model.respond = follow_script
    assert user("submit", "--id", "queued", "--allow", "bash", "echo no >> log").code == 0
    assert until(lambda: on_workflows(user, cancel))
    fleet.start("--max-sessions", 1)
    reaches(user, "queued", "cancelled")
    assert (model.requests, user.read("log")) == ([], "")

    assert user("submit", "--id", "running", "--allow", "bash", f"echo began >> log; {WAIT_FOR_GO}").code == 0
    until(lambda: user.read("log") and len(on_workflows(user, cancel)) == 2, 90)
    reaches(user, "running", "cancelled")
    assert [each["outcome"] for each in user("events", "running").events("tool_completed")] == ["cancelled"]


@contextmanager
def tls_in_front_of(port, authority):
    """The development server has no TLS of its own."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols(["h2"])
    authority.issue_cert("localhost").configure_cert(context)

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def relay(reader, writer):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, to_server), copy(from_server, writer))

    async def serve():
        async with await asyncio.start_server(relay, sock=listener, ssl=context):
            await asyncio.to_thread(is_over.wait)

    listener, is_over = socket.create_server(("127.0.0.1", 0)), threading.Event()
    threading.Thread(target=asyncio.run, args=(serve(),), daemon=True).start()
    try:
        yield f"127.0.0.1:{listener.getsockname()[1]}"
    finally:
        is_over.set()


def test_a_run_goes_over_tls_and_stays_in_its_submitters_trace(user, fleet, temporal):
    authority, trace, span = trustme.CA(), "4b" * 16, "a7" * 8

    def trusting(ca):
        return {
            "TEMPORAL_TLS_SERVER_CA_CERT_DATA": ca.cert_pem.bytes().decode(),
            "TEMPORAL_TLS_SERVER_NAME": "localhost",
        }

    with tls_in_front_of(temporal.port, authority) as address, Collector() as collector:
        user.env |= {"AGENTCTL_TEMPORAL": address, "TRACEPARENT": f"00-{trace}-{span}-01", **trusting(trustme.CA())}
        assert user("submit", "Hi").code == 75
        user.env |= trusting(authority)
        fleet.start(**trusting(authority), OTEL_EXPORTER_OTLP_ENDPOINT=collector.url)
        assert user("submit", "--wait", "Hi").out == "ok\n"
        [run] = until(lambda: collector.named("invoke_agent"))
    assert (run.trace, run.parent) == (trace, span)

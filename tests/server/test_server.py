import asyncio
import base64
import json
import socket

import httpx
import pytest
from a2a.compat.v0_3 import types as types_of_0_3

from agentctl.server import auth, feed
from agentctl.server.a2a import messages
from agentctl_core.util.text import derive
from agentctl_shell.errors import UsageError
from support.a2a_server import HEADERS, TOKEN, Latch, Refused, Server, folded, frames, message, state, texts
from support.model import HANG_UP, Rejection, ScriptedModel, say, stop, tool_results, use, words
from support.user import User, until

CONFIG = """
[agents.greedy]
system = "Be greedy."
model = "openai-chat/dear"
tools = ["read", "write", "edit"]
allow = ["*"]
deny = ["read(note.txt)"]
"""
CARD = "/.well-known/agent-card.json"
TOUCH = ("bash", {"command": "echo once >> log"})


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with ScriptedModel() as model:
        user = User(tmp_path_factory.mktemp("served"), model)
        options = (
            "--config",
            user.write("c.toml", CONFIG),
            "--tools",
            "read,write,bash,artifacts,ask",
            "--max-runs",
            2,
        )
        try:
            yield Server(user, *options), model
        finally:
            user.leave()


@pytest.fixture
def server(shared):
    (shared[0].user.workspace / "log").unlink(missing_ok=True)
    return shared[0]


@pytest.fixture
def script(shared):
    shared[1].requests.clear()
    shared[1].will(say("ok"))
    return shared[1]


def refusal(call, *arguments, **keywords):
    with pytest.raises(Refused) as caught:
        call(*arguments, **keywords)
    return caught.value.code


def pending(task):
    return task["status"]["message"]["parts"][1]["data"]["pending"]


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
def test_the_official_client_completes_a_streamed_task_with_an_artifact_and_an_approval(server, script, binding):
    heard = Latch()
    script.will(
        use(("create_artifact", {"name": "report.md", "text": "# One\n"})),
        words("I need a command.") + use(TOUCH),
        use(("append_artifact", {"artifact": "report.md", "text": "Two\n"})),
        [*words("All "), heard, *say("done.")],
    )
    paused = folded(server.stream("Report.", binding=binding))
    assert state(paused) == "INPUT_REQUIRED" and not server.user.read("log")
    [call] = pending(paused)
    assert (call["name"], call["input"]) == TOUCH

    decision = {"data": {"decision": "approve", "call_ids": [call["call_id"]]}}
    items = server.stream(
        decision, taskId=paused["id"], binding=binding, on_item=lambda i: "All " in str(i) and heard.set()
    )
    assert heard.is_set() and server.user.read("log") == "once\n"
    for task in (folded(items), server.rpc("GetTask", id=paused["id"])):
        assert (state(task), texts(task)) == ("COMPLETED", {"answer": "All done.", "report.md": "# One\nTwo\n"})
    assert items[-2]["artifactUpdate"]["lastChunk"]
    printed = server.user("events", paused["id"], "--format", "a2a").events()
    assert texts(folded(printed)) == texts(task) and folded(printed)["contextId"] == task["contextId"]


def test_a_failed_attempt_leaves_nothing_in_the_answer(server, script):
    script.will([*words("Wrong"), 0.1, HANG_UP], say("Right."))
    items = server.stream("Go.")
    assert "Wrong" in str(items) and texts(folded(items)) == {"answer": "Right."}


def test_a_follow_up_continues_the_conversation_even_after_a_failure(server, script):
    script.will(use(("create_artifact", {"name": "a", "text": "1"})), say("First."), Rejection(400, "Bad luck."))
    first = server.send("One.")
    failed = server.send("Two.", contextId=first["contextId"])
    assert state(failed) == "FAILED" and "Bad luck." in str(failed["status"]) and not texts(failed)
    script.will(use(("append_artifact", {"artifact": "a", "text": "2"})), say("Third."))
    third = folded(server.stream("Three.", contextId=first["contextId"]))
    assert texts(third) == {"answer": "Third.", "a": "12"}
    assert [each["parts"] for each in third["history"]] == [[{"text": "Three."}]]
    assert all(said in str(script.requests[-1]) for said in ("One.", "First.", "Two."))
    assert server.rpc("GetTask", id=first["id"]) == first

    page = server.rpc("ListTasks", contextId=first["contextId"], pageSize=2)
    rest = server.rpc("ListTasks", contextId=first["contextId"], pageToken=page["nextPageToken"])
    assert [each["id"] for each in page["tasks"] + rest["tasks"]] == [third["id"], failed["id"], first["id"]]
    assert server.rpc("ListTasks", contextId=first["contextId"], status="TASK_STATE_FAILED")["totalSize"] == 1


def test_a_repeated_message_starts_no_second_task_and_decides_no_second_call(server, script):
    script.will(use(TOUCH), use(("bash", {"command": "echo twice >> log"})), say("Fine."))
    task = server.send("Go.", messageId="m1")
    assert server.send("Go.", messageId="m1") == task and len(script.requests) == 1
    for _ in range(2):
        assert state(server.send("approve", taskId=task["id"], messageId="m2")) == "INPUT_REQUIRED"
    assert refusal(server.send, "approve of nothing", taskId=task["id"]) == -32602
    assert refusal(server.send, "Next.", contextId=task["contextId"]) == -32004
    assert state(server.send("deny: Not today", taskId=task["id"])) == "COMPLETED"
    assert server.user.read("log") == "once\n" and "Not today" in tool_results(script.requests[-1])[-1]
    assert refusal(server.send, "approve", taskId=task["id"]) == -32004


def test_an_id_that_comes_again_with_other_content_is_another_message(server, script):
    script.will(use(TOUCH, ("bash", {"command": "true"})), say("Paris"), say("Oslo"))
    first = server.send("France?", messageId="reused")
    for call in pending(first):
        done = server.send(f"approve {call['call_id']}", taskId=first["id"], messageId="reused")
    second = server.send("Norway?", messageId="reused")
    assert (texts(done), texts(second)) == ({"answer": "Paris"}, {"answer": "Oslo"})
    assert "France" not in json.dumps(script.requests[-1])


def test_a_message_whose_task_an_earlier_release_named_is_known_by_its_text(user, model):
    workspace, skill = derive("agentctl", str(user.workspace.resolve()))[:8], derive("default")[:6]
    stored = f"a2a-{workspace}.{derive('m', 'context')}.1-{derive('m')[:16]}-{skill}"
    assert user("run", "--id", stored, "Go.").code == 0
    server = Server(user)
    assert (server.send("Go.", messageId="m")["id"], len(model.requests)) == (stored, 1)
    assert server.send("Stop.", messageId="m")["id"] != stored


def test_a_question_needs_input_and_the_next_message_is_its_answer(server, script):
    question = ("ask_user", {"question": "Which city?", "options": ["Oslo", "Bergen"]})
    script.will(use(question), use(("ask_user", {"question": "Approve or deny?"})), say("Fine."))
    task = server.send("Go.")
    asked = task["status"]["message"]["parts"][0]["text"]
    assert state(task) == "INPUT_REQUIRED" and asked.startswith("Which city?") and "Bergen" in asked
    assert refusal(server.send, {"data": {"decision": "approve"}}, taskId=task["id"]) == -32602
    for _ in range(2):  # The repeat must not answer the second question.
        assert state(server.send("Oslo", taskId=task["id"], messageId="answer")) == "INPUT_REQUIRED"
    assert state(server.send("deny", taskId=task["id"])) == "COMPLETED"
    assert tool_results(script.requests[-1]) == ["Oslo", "deny"]


def test_a_client_of_0_3_streams_a_task_and_decides_its_call(server, script):
    def call(method, text, **ids):
        said = {"kind": "message", "messageId": text, "role": "user", "parts": [{"kind": "text", "text": text}], **ids}
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": said}}
        return httpx.post(url, json=request, headers={"authorization": HEADERS["authorization"]}, trust_env=False)

    script.will(use(TOUCH), say("Fine."))
    url = types_of_0_3.AgentCard.model_validate(server.http.get(CARD).json()).url
    *_, (_, last) = frames(call("message/stream", "An old client's task.").text.splitlines())
    assert last["result"]["status"]["state"] == "input-required"
    done = call("message/send", "approve", taskId=last["result"]["taskId"]).json()["result"]
    assert (done["status"]["state"], texts(done)) == ("completed", {"answer": "Fine."})


def test_the_card_can_be_cached_and_asked_for_as_the_extended_one(server):
    card = server.http.get(CARD)
    assert (card.headers["cache-control"], card.headers["vary"]) == ("private, max-age=300", "Authorization")
    assert server.http.get(CARD, headers={"if-none-match": card.headers["etag"]}).status_code == 304
    assert httpx.get(server.url + CARD, trust_env=False).headers["etag"] != card.headers["etag"]
    assert server.rpc("GetExtendedAgentCard")["skills"][-1]["id"] == "greedy"


@pytest.mark.parametrize("options", [(), ("--no-resume",)])
def test_the_command_line_can_approve(server, script, options):
    script.will(use(TOUCH), say("Fine."))
    task = server.send("Go.")
    assert server.user("approve", task["id"], *options).code == 0
    assert texts(server.wait(task)) == {"answer": "Fine."} and server.user.read("log") == "once\n"


def test_a_skill_only_narrows(server, script):
    card = server.http.get(CARD).json()
    assert [each["id"] for each in card["skills"]] == ["default", "coder", "reviewer", "analyst", "greedy"]
    script.will(use(("read", {"path": "note.txt"})), use(("write", {"path": "log", "content": "x"})), say("Fine."))
    task = server.send("Go.", metadata={"skill": "greedy", "allow": ["*"], "model": "openai-chat/dear"})
    assert state(task) == "INPUT_REQUIRED"
    server.send("deny", taskId=task["id"])
    server.send("More.", contextId=task["contextId"])
    assert len(script.requests) == 4
    for request in script.requests:
        assert request["model"] == "m" and "Be greedy." in str(request["messages"][0]) and "8142" not in str(request)
        assert {tool["function"]["name"] for tool in request["tools"]} == {"read", "write"}
    assert refusal(server.send, "Go.", metadata={"skill": "root"}) == -32602


def test_a_client_sees_no_other_session(server, script):
    assert server.user("run", "--id", "private", "Hello.").code == 0
    assert refusal(server.rpc, "GetTask", id="private") == refusal(server.rpc, "CancelTask", id="private") == -32001
    assert refusal(server.send, "approve", taskId="private") == -32001
    assert server.http.get("/sessions/private/events").status_code == 404
    assert "private" not in str(server.rpc("ListTasks"))


@pytest.mark.parametrize("header", [None, "Bearer", "Bearer wrong", f"Basic {TOKEN}", "Bearer é".encode()])
def test_every_route_needs_the_token_but_a_card_that_says_so(server, header):
    with httpx.Client(base_url=server.url, headers={"authorization": header} if header else {}, verify=False) as http:
        for path in ("/extendedAgentCard", "/tasks", "/v1/card", "/sessions/x/events"):
            assert http.get(path).status_code == 401
        card = http.get(CARD)
        assert "greedy" not in card.text
        assert card.status_code == 401 if header else "bearer" in card.json()["securitySchemes"]
        assert http.post("/", json={}).status_code == 401


def test_bad_messages_start_nothing(server, script):
    before = server.rpc("ListTasks")["totalSize"]
    assert refusal(server.send, {"url": f"{script.url}/models"}) == -32005
    assert refusal(server.send, {"raw": "AAEC"}) == -32005
    assert refusal(server.send, " ") == refusal(server.send) == refusal(server.send, "Go.", contextId="a/b") == -32602
    assert refusal(server.send, {"raw": "!!!"}) == -32602
    endless = json.dumps({"message": message({"data": {"n": float("inf")}})}).replace("Infinity", "1e999")
    refused = server.http.post("/message:send", content=endless)
    assert (refused.status_code, "not finite" in refused.text) == (400, True)
    push = {"taskPushNotificationConfig": {"url": script.url}}
    assert refusal(server.rpc, "SendMessage", message=message("Go."), configuration=push) == -32003
    assert server.http.post("/", content=iter([b" " * auth.MAX_REQUEST_BYTES, b"{}"])).status_code == 413
    assert server.http.post("/", content=b"{").json()["error"]["code"] == -32700
    assert (
        server.http.post("/", content=b"Hi", headers={"content-type": "text/plain"}).json()["error"]["code"] == -32005
    )
    assert not script.requests and server.rpc("ListTasks")["totalSize"] == before


def test_files_and_data_reach_the_model_and_large_parts_are_served(server, script):
    (server.user.workspace / "big.bin").write_bytes(content := bytes(range(256)) * 5000)
    deep = json.loads("[" * 60 + "]" * 60)
    made = [
        ("create_artifact", {"name": "big", "path": "big.bin"}),
        ("create_artifact", {"name": "d", "data": {"a": deep}}),
    ]
    script.will(use(*made), say("Fine."))
    file = {"raw": base64.b64encode("\ufeffÅse\r\n".encode()).decode(), "filename": "names.csv"}
    _, big, data = server.send("Look.", file, {"data": {"order": 17}})["artifacts"]
    assert (
        script.requests[0]["messages"][-1]["content"]
        == 'Look.\n\n<file name="names.csv">\nÅse\r\n\n</file>\n\n{"order":17}'
    )
    assert server.http.get(big["parts"][0]["url"]).content == content
    assert json.loads(data["parts"][0]["text"]) == {"a": deep}


def test_runs_are_limited_and_can_be_cancelled(server, script):
    never = Latch()
    script.will([*words("Hm"), never])
    tasks = [server.send("Go.", wait=False) for _ in range(2)]
    with pytest.raises(Refused, match="limit of 2"):
        server.send("Go.")
    assert [state(server.rpc("CancelTask", id=each["id"])) for each in tasks] == ["CANCELED"] * 2
    assert refusal(server.rpc, "CancelTask", id=tasks[0]["id"]) == -32002
    never.set()
    script.will(say("ok"))
    assert state(server.send("Go.")) == "COMPLETED"


def test_a_client_that_leaves_cancels_nothing_and_one_that_joins_gets_the_text_so_far(server, script):
    go_on, items = Latch(), []
    script.will([*words("Early "), go_on, *say("late.")])
    with server.http.stream("POST", "/message:stream", json={"message": message("Go.")}) as response:
        update = next(data for _, data in frames(response.iter_lines()) if "Early" in str(data))
    with server.http.stream("POST", f"/tasks/{update['artifactUpdate']['taskId']}:subscribe") as response:
        for _, item in frames(response.iter_lines()):
            items.append(item)
            if "Early" in str(item):
                go_on.set()
    assert go_on.is_set() and (state(folded(items)), texts(folded(items))) == ("COMPLETED", {"answer": "Early late."})


def test_events_resume_from_last_event_id_with_no_gap_or_repeat(server, script):
    go_on, got = Latch(), []
    script.will(use(("read", {"path": "note.txt"})), [go_on, *words(*["w "] * 500), 0.1, *stop()])
    task = server.send("Go.", wait=False)
    path = f"/sessions/{task['id']}/events"
    for _ in range(5):
        with server.http.stream("GET", path, headers={"last-event-id": str(len(got))}) as response:
            got.append(next(frames(response.iter_lines())))
    with server.http.stream("GET", path, headers={"last-event-id": "5"}) as response:
        for frame in frames(response.iter_lines()):
            got.append(frame)
            go_on.set()
    deltas = [event["text"] for id, event in got if id is None]
    assert "".join(deltas) == "w " * 500 and len(deltas) < 500
    printed = server.user("events", task["id"], "--format", "sse").out
    assert [each for each in got if each[0]] == list(frames(printed.split("\n")))
    assert [id for id, _ in got if id] == list(range(1, got[-1][0] + 1)) and got[-1][1]["type"] == "run_finished"
    assert server.http.get(path, headers={"last-event-id": str(got[-1][0])}).status_code == 204
    assert server.http.get(path, headers={"last-event-id": "soon"}).status_code == 400


@pytest.mark.service
def test_a_client_that_does_not_read_holds_up_nothing_and_loses_no_durable_event(server, script):
    go_on, size = Latch(), 12_000_000
    script.will([go_on, *(step for _ in range(120) for step in (*words("x" * (size // 120)), 0.02)), *stop()])
    task = server.send("Go.", wait=False)
    small = httpx.HTTPTransport(socket_options=[(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)])
    with httpx.Client(transport=small, headers=HEADERS, timeout=60) as slow:  # noqa: SIM117
        with slow.stream("GET", f"{server.url}/sessions/{task['id']}/events") as response:
            go_on.set()
            until(lambda: f"{task['id']}: completed" in server.log.read_text())
            got = list(frames(response.read().decode().split("\n")))
    assert [id for id, _ in got if id] == list(range(1, got[-1][0] + 1)) and len(got[-1][1]["text"]) == size
    assert sum(len(event["text"]) for id, event in got if id is None) < size


def test_a_reader_that_falls_behind_is_let_go():
    async def read_late():
        source = feed.Feed()
        with source.tap() as tap:
            for _ in range(3):
                source([{"type": "tool_progress", "text": "x" * feed.MAX_BACKLOG_BYTES}])
            return [event async for event in tap]

    assert asyncio.run(asyncio.wait_for(read_late(), 5)) == []


@pytest.mark.parametrize(
    "part",
    [
        *({"text": text} for text in ("", "yes", "don't approve", "approved?", "disapprove")),
        *({"data": {"decision": "approve"} | more} for more in ({"call_ids": []}, {"call_ids": "a"}, {"call_id": "a"})),
        {"data": {"decision": True}},
    ],
)
def test_what_is_unclear_decides_nothing(part):
    with pytest.raises(UsageError, match="awaits a decision"):
        messages.decision("s", {"parts": [part]})


@pytest.mark.service
@pytest.mark.parametrize("how", ["kill", "terminate"])
def test_tasks_survive_a_restart(user, model, how):
    never = Latch()
    server = Server(user, "--allow", "bash")
    model.will(use(("write", {"path": "out", "content": "x"})))
    paused = server.send("Ask.")
    model.will([*words("Lost"), never])
    streaming = server.send("Talk.", wait=False, messageId="talk")
    until(lambda: len(model.requests) == 2)
    model.will(use(("bash", {"command": "echo once >> log; until [ -e go ]; do sleep 0.05; done; echo kept"})))
    running = server.send("Run.", wait=False)
    until(lambda: user.read("log"))
    getattr(server.process, how)()
    assert server.process.wait(30) == (0 if how == "terminate" else -9)
    assert "Traceback" not in server.log.read_text()

    never.set()
    model.will(say("Done."))
    (user.workspace / "go").touch()
    server = server.again()
    until(lambda: server.log.read_text().count(": completed") == 2)  # though nobody has asked
    assert texts(server.wait(running)) == texts(server.wait(streaming)) == {"answer": "Done."}
    assert user.read("log") == "once\n" and any("kept" in str(tool_results(each)) for each in model.requests)
    assert server.send("Talk.", messageId="talk")["id"] == streaming["id"]
    assert state(server.send("approve", taskId=paused["id"])) == "COMPLETED" and user.read("out") == "x"
    assert user("replay", running["id"], streaming["id"], paused["id"]).code == 0


@pytest.mark.service
def test_a_restarted_server_has_its_own_rules_and_another_server_its_own_tasks(user, model):
    wide = Server(user, "--allow", "bash")
    first = wide.send("Hello.")
    wide.kill()
    model.will(use(TOUCH))
    assert state(Server(user).send("Go.", contextId=first["contextId"])) == "INPUT_REQUIRED"
    other = Server(user, "--name", "other")
    assert refusal(other.rpc, "GetTask", id=first["id"]) == -32001 and not other.rpc("ListTasks")["tasks"]


@pytest.mark.service
def test_a_decision_is_taken_while_the_pause_is_still_being_synced(user, model):
    source = "import os, time\nfrom agentctl import tool\nos.fsync = lambda _: time.sleep(0.5)\n"
    server = Server(user, "--tools-from", user.write("t.py", source + "@tool\ndef send() -> str:\n    return 'ok'\n"))
    model.will(use(("send", {})), say("Done."))
    task = server.wait(server.send("Go.", wait=False), "INPUT_REQUIRED")
    assert state(server.send("approve", taskId=task["id"])) == "COMPLETED"


@pytest.mark.service
def test_an_unknown_outcome_is_approved_only_by_its_id(user, model):
    source = "import os\nfrom agentctl import tool\n@tool\ndef crash() -> str:\n    'Crash.'\n"
    source += "    if not os.path.exists('seen'):\n        open('seen', 'w')\n        os._exit(9)\n    return 'ok'\n"
    server = Server(user, "--tools-from", user.write("t.py", source), "--allow", "crash")
    model.will([answered := Latch(), *use(("crash", {}))], say("Done."))
    task = server.send("Go.", wait=False)
    answered.set()
    assert server.process.wait(30) == 9
    server = server.again()
    [call] = pending(server.wait(task, "INPUT_REQUIRED"))
    assert call["reason"] == "unknown_outcome" and refusal(server.send, "approve", taskId=task["id"]) == -32602
    assert state(server.send(f"approve {call['call_id']}", taskId=task["id"])) == "COMPLETED"


def test_a_generated_token_is_printed_and_reaches_no_tool_or_journal(user, model):
    server = Server(user, "--allow", "bash", token="")
    token = server.log.read_text().partition("Bearer token: ")[2].split()[0]
    server.http.headers["authorization"] = f"Bearer {token}"
    model.will(use(("bash", {"command": f"env > seen; cat {server.log}"})), say("Done."))
    task = server.send(f"My token is {token}.")
    assert "Bearer token: [redacted]" in tool_results(model.requests[-1])[0] and "PATH=" in user.read("seen")
    assert token not in user.read("seen") + user.journal(task["id"]).read_text() + str(model.requests)


def test_a_message_whose_task_was_removed_is_not_run_again(user, model):
    server = Server(user)
    task = server.send("Go.", messageId="m1")
    until(lambda: user("gc", "--older-than", "0").out == f"{task['id']}\n")
    assert (refusal(server.send, "Go.", messageId="m1"), len(model.requests)) == (-32602, 1)
    assert state(server.send("More.", contextId=task["contextId"])) == "COMPLETED"


@pytest.mark.parametrize("name", ["", "\udcff", "x" * 101])
def test_a_name_that_no_card_can_hold_is_a_usage_error(user, name):
    ran = user("serve", "--port", 0, "--name", name)
    assert (ran.code, ("UTF-8" if name == "\udcff" else "--name takes") in ran.err) == (2, True)


def test_a_port_in_use_is_a_usage_error(user, server):
    ran = user("serve", "--port", server.port)
    assert ran.code == 2 and "another --port" in ran.err


@pytest.mark.service
def test_a_stopping_server_ends_its_streams_with_the_task_still_working(user, model):
    server, never = Server(user), Latch()
    model.will([*words("Early"), never])
    items = server.stream("Go.", on_item=lambda item: "Early" in str(item) and server.process.terminate())
    never.set()
    assert state(folded(items)) == "WORKING" and server.process.wait(30) == 0

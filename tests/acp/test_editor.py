"""The real command, driven by the SDK's own client."""

import asyncio
import base64
import json
import signal
import socket
import subprocess
import sys
import threading
from contextlib import asynccontextmanager

import pytest

import acp
from acp import schema
from support.model import HANG_UP, Rejection, call, say, stop, thoughts, tool_results, use, words
from support.programs import PNG
from support.services import free_port
from support.user import BIN, ROOT, until

APPEND = ("bash", {"command": "echo x >> ledger"})
QUESTION = ("ask_user", {"question": "Which colour?", "options": ["red", "blue"]})
KEY, SERVER = "made-up-for-the-editor", str(ROOT / "tests/support/mcp_server.py")
FORMS = schema.ClientCapabilities(elicitation={"form": {}})


def selected(option):
    return {"outcome": {"outcome": "selected", "optionId": option}}


class Editor:
    """It keeps the updates as they are on the wire. Each question takes the next of `replies`."""

    def __init__(self, user):
        self.cwd, self.updates, self.asked, self.replies = str(user.workspace), [], [], []

    def observe(self, event):
        if event.message.get("method") == "session/update":
            self.updates.append(event.message["params"]["update"])

    async def session_update(self, **_):
        pass

    async def request_permission(self, tool_call, **_):
        return await self._reply(tool_call)

    async def create_elicitation(self, message, **_):
        return await self._reply(message)

    async def _reply(self, question):
        self.asked.append(question)
        if not self.replies:
            await asyncio.Future()
        if isinstance(reply := self.replies.pop(0), Exception):
            raise reply
        return reply

    async def new(self, *servers):
        self.session = (await self.agent.new_session(cwd=self.cwd, mcp_servers=list(servers))).session_id
        self.updates.clear()

    async def load(self, session):
        self.session = session
        await self.agent.load_session(cwd=self.cwd, session_id=session, mcp_servers=[])

    async def prompt(self, *blocks):
        blocks = [{"type": "text", "text": each} if isinstance(each, str) else each for each in blocks]
        return (await self.agent.prompt(session_id=self.session, prompt=blocks)).stop_reason

    async def prompt_until(self, condition):
        turn = asyncio.create_task(self.prompt("Go."))
        await asyncio.to_thread(until, condition)
        return turn

    def said(self, who="agent_message"):
        return "".join(each["content"]["text"] for each in self.updates if each["sessionUpdate"] == f"{who}_chunk")

    def calls(self):
        shown = {}
        for each in self.updates:
            if id := each.get("toolCallId"):
                shown[id] = each if each["sessionUpdate"] == "tool_call" else shown[id] | each
        return list(shown.values())

    def statuses(self):
        return [each["status"] for each in self.calls()]


@asynccontextmanager
async def opened(user, *options, capabilities=None):
    editor, log = Editor(user), user.folder / "stderr"
    with log.open("ab") as stderr:
        async with (
            asyncio.timeout(120),
            acp.spawn_agent_process(
                editor,
                str(BIN / "agentctl"),
                "acp",
                *map(str, options),
                env=user.env,
                cwd=user.folder,
                observers=[editor.observe],
                use_unstable_protocol=True,  # The client takes forms only then.
                transport_kwargs={"stderr": stderr, "shutdown_timeout": 30},
            ) as (editor.agent, editor.process),
        ):
            await editor.agent.initialize(protocol_version=1, client_capabilities=capabilities)
            await editor.new()
            yield editor
    assert "Traceback" not in log.read_text()


def assert_key_is_nowhere(user, model, editor):
    stored = b"".join(path.read_bytes() for path in user.state.rglob("*") if path.is_file())
    assert KEY.encode() not in stored and KEY not in json.dumps([model.requests, editor.updates])


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def played(scene):
    return lambda user, model: asyncio.run(scene(user, model))


@played
async def test_a_prompt_with_attachments_streams_thoughts_text_and_calls(user, model):
    seen = threading.Event()
    (user.workspace / "fence.md").write_text("```\n# not a heading\n")
    model.will(
        thoughts("Let me look.") + use(("read", {"path": "fence.md"}), ("nothing", {})),
        [*words("It is "), lambda: seen.wait(60), *say("a fence.")],
    )
    async with opened(user) as editor:
        turn = asyncio.create_task(
            editor.prompt(
                "Look.",
                {"type": "image", "mimeType": "image/png", "data": base64.b64encode(PNG).decode()},
                {"type": "resource_link", "name": "n", "uri": (user.workspace / "a note.txt").as_uri()},
                {"type": "resource", "resource": {"uri": "file:///unsaved.py", "text": "x = 1"}},
                {"type": "resource", "resource": {"uri": "zed:///b", "blob": base64.b64encode(b"y = 2").decode()}},
            )
        )
        await asyncio.to_thread(until, editor.said)
        with pytest.raises(acp.RequestError, match="still at work"):
            await editor.prompt("And this.")
        seen.set()
        assert (await turn, editor.said(), editor.said("agent_thought")) == (
            "end_turn",
            "It is a fence.",
            "Let me look.",
        )
    sent = json.dumps(model.requests[0]["messages"][-1])
    assert all(each in sent for each in ("data:image/png", f"{user.workspace}/a note.txt", "x = 1", "y = 2"))
    read = editor.calls()[0]
    assert (read["kind"], read["locations"]) == ("read", [{"path": str(user.workspace / "fence.md")}])
    assert read["content"][0]["content"]["text"].startswith("````\n")
    assert (editor.statuses(), editor.process.returncode) == (["completed", "failed"], 0)


@played
async def test_a_failure_ends_only_its_request(user, model):
    async with opened(user, "--max-turns", 2) as editor:
        for block, why in (
            (" ", "empty"),
            ({"type": "image", "mimeType": "image/png", "data": "a"}, "base64"),
            ({"type": "image", "mimeType": "image/png", "data": "abcd"}, "not a PNG"),
            ({"type": "audio", "mimeType": "audio/wav", "data": "abcd"}, "no audio"),
        ):
            with pytest.raises(acp.RequestError, match=why):
                await editor.prompt(block)
        with pytest.raises(acp.RequestError, match="absolute path"):
            await editor.agent.new_session(cwd="work", mcp_servers=[])
        with pytest.raises(acp.RequestError, match="no session"):
            await editor.agent.load_session(cwd=editor.cwd, session_id="absent", mcp_servers=[])
        model.will(Rejection(401, "a wrong key"))
        with pytest.raises(acp.RequestError, match="a wrong key"):
            await editor.prompt("Go.")
        model.will([*words("Half"), *call(*APPEND), *call("read", {}, 1)[:1], HANG_UP], say("Whole."))
        assert await editor.prompt("Again.") == "end_turn"
        assert (editor.said().split(), editor.statuses()) == (
            ["Half", "[This", "reply", "broke", "off.]", "Whole."],
            ["failed"],
        )
        model.respond = lambda _: use(("read", {"path": "note.txt"}))
        assert await editor.prompt("For ever.") == "max_turn_requests"
        model.will(words("No.") + stop("content_filter"))
        assert await editor.prompt("Something bad.") == "refusal"


@played
async def test_only_an_offered_approval_runs_a_call(user, model):
    model.respond = lambda request: say("ok") if tool_results(request) else use(APPEND)
    async with opened(user) as editor:
        for reply, ending in (
            (selected("reject_once"), "end_turn"),
            (selected("allow"), "end_turn"),
            ({"outcome": {"outcome": "cancelled", "optionId": "allow_once"}}, "cancelled"),
        ):
            await editor.new()
            editor.replies = [reply]
            assert (await editor.prompt("Go."), editor.statuses(), editor.replies) == (ending, ["failed"], [])
        await editor.new()
        editor.replies = [acp.RequestError.internal_error(), {"outcome": "allow_once"}, selected("allow_once")]
        for _ in range(2):
            with pytest.raises(acp.RequestError, match="awaits a decision"):
                await editor.prompt("Go.")
        assert (user.read("ledger"), editor.statuses()) == ("", ["pending"])
        assert (await editor.prompt("Go."), user.read("ledger")) == ("end_turn", "x\n")


@played
async def test_a_review_shows_all_that_would_change_and_always_lasts(user, model):
    long = f"echo {'a' * 300} the-end"
    model.will(
        use(("edit", {"path": "note.txt", "old": "8142", "new": "9000"})),
        use(("write", {"path": "note.txt", "content": "Gone.\n"})),
        use(("bash", {"command": long})),
        use(("bash", {"command": long})),
        say("ok"),
    )
    async with opened(user) as editor:
        editor.replies = [selected("allow_once"), selected("reject_once"), selected("allow_always")]
        assert await editor.prompt("Go.") == "end_turn"
    diff = {"type": "diff", "path": str(user.workspace / "note.txt"), "oldText": "8142", "newText": "9000"}
    edit, write, bash = (each.content[0] for each in editor.asked)
    assert (edit.new_text, editor.calls()[0]["content"]) == ("9000", [diff])
    assert "-The door code is 9000." in write.content.text and long in bash.content.text
    assert editor.statuses() == ["completed", "failed", "completed", "completed"]


@played
async def test_an_editor_that_leaves_leaves_the_call_waiting(user, model):
    model.respond = lambda request: say("ok") if tool_results(request) else use(APPEND)
    waiting = None
    for leave in (lambda process: process.stdin.close(), lambda process: process.send_signal(signal.SIGTERM)):
        async with opened(user) as editor:
            if waiting:
                await editor.load(waiting)
                assert editor.statuses() == ["pending"] and "awaits a decision" in editor.said("agent_thought")
            turn, waiting = await editor.prompt_until(lambda: editor.asked), editor.session
            leave(editor.process)
            assert await editor.process.wait() == 0
            await asyncio.gather(turn, return_exceptions=True)
        assert json.loads(user("sessions", "--json").out.splitlines()[0])["status"] == "paused"
    assert user.read("ledger") == ""
    assert (user("approve", editor.session).code, user.read("ledger")) == (0, "x\n")


@played
async def test_cancel_stops_a_command_a_review_and_a_prompt_that_has_just_come(user, model):
    model.will(use(("bash", {"command": "echo x >> ledger; exec sleep 100"})), use(APPEND), say("ok"))
    async with opened(user) as editor:
        editor.replies = [selected("allow_once")]
        for condition in (lambda: user.read("ledger"), lambda: len(editor.asked) == 2):
            turn = await editor.prompt_until(condition)
            await editor.agent.cancel(session_id=editor.session)
            assert await turn == "cancelled"
        assert (await editor.prompt("Other."), editor.statuses()) == ("end_turn", ["failed", "failed"])
        model.will([100.0])
        both = await asyncio.gather(editor.prompt("No, wait."), editor.agent.cancel(session_id=editor.session))
        assert (both[0], user.read("ledger")) == ("cancelled", "x\n")


@played
async def test_a_session_killed_in_a_command_is_loaded_and_repeats_nothing(user, model):
    command = "echo x >> ledger; until [ -e go ]; do sleep 0.02; done; echo finished"
    model.will(words("Starting.") + use(("bash", {"command": command})), say("Done."))
    async with opened(user, "--allow", "bash") as before:
        turn = await before.prompt_until(lambda: user.read("ledger"))
        before.process.kill()
        (user.workspace / "go").touch()
        await asyncio.gather(turn, before.process.wait(), return_exceptions=True)
    async with opened(user) as after:
        [listed] = (await after.agent.list_sessions(cwd=after.cwd)).sessions
        assert (listed.session_id, listed.title) == (before.session, "Go.")
        assert (await after.agent.list_sessions(cwd=str(user.folder))).sessions == []
        await after.load(before.session)
        assert (after.said("user_message"), after.said(), len(model.requests)) == ("Go.", "Starting.", 1)
        assert (await after.prompt("And?"), after.statuses()) == ("end_turn", ["completed"])
    assert "finished" in tool_results(model.requests[-1])[0]
    assert (user.read("ledger"), user("replay", after.session).code) == ("x\n", 0)


@played
async def test_without_forms_the_next_prompt_answers_a_question_also_after_a_restart(user, model):
    model.will(use(QUESTION), say("Fine."))
    async with opened(user, "--tools", "+ask") as before:
        assert (await before.prompt("Paint it."), before.said()) == ("end_turn", "Which colour?\n- red\n- blue")
    async with opened(user) as after:
        await after.load(before.session)
        assert after.said() == before.said()
        assert (await after.prompt("green"), after.statuses()) == ("end_turn", ["completed"])
    assert tool_results(model.requests[-1]) == ["green"]


@played
async def test_a_form_answers_or_declines_a_question(user, model):
    model.will(use(QUESTION), use(QUESTION), say("Fine."))
    async with opened(user, "--tools", "+ask", capabilities=FORMS) as editor:
        editor.replies = [{"action": "accept", "content": {"answer": "blue"}}, {"action": "decline"}]
        assert (await editor.prompt("Paint it."), editor.statuses()) == ("end_turn", ["completed", "failed"])
    assert "Which colour?" in editor.asked[0] and tool_results(model.requests[-1])[0] == "blue"


@played
async def test_the_editors_servers_work_and_neither_they_nor_their_keys_are_stored(user, model):
    env = [{"name": "SHOP_TOKEN", "value": KEY}, {"name": "MOOD", "value": "calm"}]
    reads = [("mcp__shop__env_get", {"name": name}) for name in ("MOOD", "SHOP_TOKEN")]
    model.will(use(*reads, ("mcp__shop__order", {})), say("ok"))
    async with opened(user) as editor:
        await editor.new(
            schema.McpServerStdio(name="shop", command=sys.executable, args=[SERVER], env=env),
            schema.McpServerStdio(name="broken", command=str(user.folder / "absent"), args=[], env=[]),
        )
        editor.replies = [selected("allow_once")] * 3
        assert (await editor.prompt("Go."), editor.statuses()) == ("end_turn", ["completed"] * 3)
    mood, _, order = tool_results(model.requests[-1])
    assert "calm" in mood and "no order" in order and "`broken`" in editor.said("agent_thought")
    assert_key_is_nowhere(user, model, editor)
    assert user("resume", editor.session, "More.").code == 0


@pytest.mark.parametrize(("kind", "transport", "path"), [("http", "streamable-http", "mcp"), ("sse", "sse", "sse")])
def test_a_remote_server_gets_its_headers_and_asks_through_a_form(user, model, kind, transport, path):
    port, headers = free_port(), {"X-Mood": "calm", "Authorization": f"Bearer {KEY}"}
    model.will(use(*(("mcp__shop__header", {"name": name}) for name in headers), ("mcp__shop__order", {})), say("ok"))

    async def scene():
        async with opened(user, "--allow", "mcp__shop__*", capabilities=FORMS) as editor:
            await asyncio.to_thread(until, lambda: listens(port), 90)
            listed = [{"name": name, "value": value} for name, value in headers.items()]
            await editor.new(
                {"type": kind, "name": "shop", "url": f"http://127.0.0.1:{port}/{path}", "headers": listed}
            )
            editor.replies = [{"action": "accept", "content": {"answer": "7"}}]
            assert (await editor.prompt("Go."), editor.statuses()) == ("end_turn", ["completed"] * 3)
        return editor

    with subprocess.Popen([sys.executable, SERVER, transport, str(port)], stderr=subprocess.DEVNULL) as server:
        try:
            editor = asyncio.run(scene())
        finally:
            server.kill()
    mood, key, order = tool_results(model.requests[-1])
    assert "calm" in mood and "Bearer" in key and "7 boxes" in order
    assert_key_is_nowhere(user, model, editor)


NOISY = '''
import os, subprocess, sys
from agentctl import tool
print("at import")

@tool(effect="read")
def noisy() -> str:
    """Makes noise."""
    print("printed", flush=True)
    os.write(1, b"written")
    subprocess.run(["echo", "from a child"])
    return f"stdin had {sys.stdin.read()!r}"
'''


def test_a_python_tool_neither_writes_nor_reads_the_protocol(user, model):
    model.will(use(("noisy", {})), say("ok"))
    process = user.start("acp", "--tools-from", user.write("noisy.py", NOISY), stdin=-1)

    def request(method, **params):
        process.stdin.write(
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"
        )
        process.stdin.flush()
        while "id" not in (line := json.loads(process.stdout.readline())):
            assert line["method"] == "session/update"
        return line["result"]

    session = request("session/new", cwd=str(user.workspace), mcpServers=[])
    assert request("session/prompt", **session, prompt=[{"type": "text", "text": "Go."}]) == {"stopReason": "end_turn"}
    ran = user.wait(process)
    assert (ran.code, ran.out, tool_results(model.requests[-1])) == (0, "", ["stdin had ''"])
    assert all(each in ran.err for each in ("at import", "printed", "written", "from a child"))


def test_without_an_editor_it_says_what_it_is_for(user):
    ran = user("acp")
    assert ran.code == 2 and "editor's settings" in ran.err


def test_a_plain_run_imports_none_of_it(user):
    user.env["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = [line.rpartition("|")[2].strip() for line in user("run", "Hello.").err.splitlines()]
    assert "agentctl.cli.foreground" in imported and [name for name in imported if "acp" in name.split(".")] == []


def test_a_message_that_is_too_deep_is_refused_and_one_that_is_too_long_ends_it(user):
    ran = user.wait(user.start("acp", stdin=subprocess.PIPE), b"[" * 100_000 + b"\n" + bytes(51 * 2**20))
    assert (ran.code, json.loads(ran.out)["error"]["message"], "over 50 MiB" in ran.err) == (2, "Parse error", True)

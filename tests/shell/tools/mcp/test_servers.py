"""Against real servers that are built with the official SDK."""

import asyncio
import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from agentctl import Agent, AgentctlError
from agentctl_shell.config import load_options
from agentctl_shell.redaction import Redactor
from agentctl_shell.tools.mcp import connection
from support.model import Rejection, say, tool_results, use
from support.programs import completions, in_a_loop, start_python
from support.services import PREFIX, free_port
from support.user import ROOT, until

SERVER = str(ROOT / "tests/support/mcp_server.py")
STDIO = {"command": sys.executable, "args": [SERVER]}
FAULTY = {"command": sys.executable, "args": [str(ROOT / "tests/support/faulty_mcp_server.py")]}
PUBLISHED = "mcp-server-time==2026.10.19"


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


def is_alive(pid):
    with suppress(ProcessLookupError):
        os.kill(int(pid), 0)
        return True


@contextmanager
def serving(transport="streamable-http"):
    port = free_port()
    process = subprocess.Popen([sys.executable, SERVER, transport, str(port)], stderr=subprocess.DEVNULL)
    try:
        until(lambda: listens(port), 90)
        yield {"type": transport, "url": f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"}
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def agent(user, monkeypatch):
    """In this process, which pays for importing the SDK only once."""
    for name, value in user.env.items():
        monkeypatch.setenv(name, value)
    return lambda **servers: Agent(mcp_servers=servers, workspace=user.workspace, allow=["*"], on_unknown="report")


@pytest.fixture(params=["stdio", "streamable-http"])
def shop(request):
    if request.param == "stdio":
        yield STDIO
    else:
        with serving() as table:
            yield table


def calls(**inputs):
    return use(*((f"mcp__shop__{name}", each) for name, each in inputs.items()))


def test_every_kind_of_result(model, user, agent, shop):
    mark = user.workspace / "mark"

    def after_the_cancellation(request):
        if len(model.requests) == 1:
            return calls(add={"a": 1, "b": 2}, stock={}, fail={}, picture={}, wait={"mark": str(mark)})
        until(mark.exists)  # while the server is still connected
        return say("done")

    model.respond = after_the_cancellation
    result = agent(shop=shop | {"timeout": 6}).run_sync("go")
    added, stock, failed, picture, waited = completions(result.events)
    assert (added, stock) == (("ok", "3"), ("ok", '{"left":3}'))
    assert (failed[0], picture[0], waited[0], result.text) == ("error", "ok", "timeout", "done")
    assert "data:image/png;base64," in json.dumps(model.requests[1])
    assert [each.text for each in result.events if each.type == "tool_progress"] == ["waiting"]
    assert sum(each["function"]["name"].startswith("mcp__shop__") for each in model.requests[0]["tools"]) == 12


def test_a_server_that_dies_in_a_call_leaves_it_unknown_and_is_started_again(model, agent, caplog):
    model.will(calls(die={}), calls(add={"a": 1, "b": 2}), say("done"))
    died, added = completions(agent(shop=STDIO).run_sync("go").events)
    assert (died[0], added) == ("unknown", ("ok", "3"))
    assert "The MCP server `shop` was lost during a call." in caplog.text


@in_a_loop
async def test_a_server_is_tried_again_however_often_it_was_lost(user, monkeypatch):
    async def connect(link):
        link.client = object()
        link._settled.set()
        await asyncio.Future()

    monkeypatch.setattr(connection.Link, "_connect", connect)
    options = load_options({"mcp_servers": {"shop": STDIO}}, env=user.env, cwd=user.workspace, notify=print)
    server, links = connection.Server("shop", options, user.env, Redactor(), print), []
    for _ in range(connection.MAX_OLD_LINKS + 2):
        links.append(server.link())
        await links[-1].ready()
        links[-1].is_usable = False
    await links[0].task
    assert not any(link.task.done() for link in links[1:])
    await server.close()


def test_a_servers_own_error_is_no_lost_connection(model, agent):
    model.will(calls(pid={}), calls(fail={"code": -32000}), calls(pid={}), say("done"))
    before, failed, after = completions(agent(shop=STDIO).run_sync("go").events)
    assert (failed, after) == (("error", "The MCP server `shop` answered with error -32000: out of stock"), before)


def test_a_server_that_answers_with_errors_is_not_rested(model, agent):
    failures = [calls(fail={"code": code}) for code in (0, 1, 2, 3, 4, 5, 6)]
    model.will(*failures, calls(add={"a": 1, "b": 2}), say("done"))
    assert completions(agent(shop=STDIO).run_sync("go").events)[-1] == ("ok", "3")


def test_a_server_that_breaks_the_rules_costs_only_its_own_tools(model, agent, caplog):
    wrong = use(*((f"mcp__bad__{name}", {}) for name in ("noise", "nonsense", "hang", "bare")))
    model.will(wrong, calls(echo={}), say("done"))
    old = FAULTY | {"args": [*FAULTY["args"], "old"]}
    results = completions(agent(bad=FAULTY | {"timeout": 3}, shop=old).run_sync("go").events)
    assert [outcome for outcome, _ in results] == ["ok", "unknown", "timeout", "ok", "ok"]
    offered = {each["function"]["name"] for each in model.requests[0]["tools"]}
    assert "mcp__bad__listy" not in offered and "The MCP server `bad` describes `listy`" in caplog.text
    assert "An answer of the MCP server `bad` can't be read" in caplog.text


def test_any_fault_in_a_call_leaves_it_unknown_but_a_resource_needs_no_decision(model, agent, monkeypatch):
    async def fail(*arguments, **named):
        raise RuntimeError

    monkeypatch.setattr(connection.Client, "call_tool", fail)
    monkeypatch.setattr(connection.Client, "list_resources", fail)
    model.will(calls(pid={}, resources={}), say("done"))
    called, listed = completions(agent(shop=STDIO).run_sync("go").events)
    assert (called[0], listed[0]) == ("unknown", "error") and "MCP server `shop`" in listed[1]


def test_resources_are_listed_and_read_and_a_link_is_followed(model, agent, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "the-shop-token")
    reads = [calls(resources={"uri": uri}) for uri in ("shop://receipts/7", "shop://nothing")]
    model.will(calls(resources={}, receipt={}), *reads, say("done"))
    result = agent(shop=STDIO | {"env": {"LOGIN": "${SHOP_TOKEN}"}}).run_sync("go")
    (_, listed), link, read, missing = completions(result.events)
    assert "[hours](shop://hours) When we are open" in listed and "(shop://receipts/{number})" in listed
    assert (link, read) == (("ok", "[receipt](shop://receipts/7)"), ("ok", "Receipt 7, paid with [redacted]"))
    assert missing[0] == "error"


def test_a_question_is_declined_unless_defaults_are_accepted(model, agent):
    model.will(use(("mcp__shop__order", {}), ("mcp__easy__order", {})), say("done"))
    result = agent(shop=STDIO, easy=STDIO | {"accept_defaults": True}).run_sync("go")
    assert [output for _, output in completions(result.events)] == [
        '[The server asked: "How many?" Nobody is there, so it was declined.]\nno order',
        '[The server asked: "How many?" Nobody is there, so its defaults were accepted.]\n2 boxes',
    ]


def test_a_question_reaches_the_person_at_hand(model, user, agent):
    def on_review(question):
        asked.append(question["input"]["question"])
        return "5"

    asked = []
    model.will(calls(order={}), say("done"))
    attended = Agent(
        mcp_servers={"shop": STDIO}, workspace=user.workspace, allow=["*"], tools=["+ask"], on_review=on_review
    )
    [(_, output)] = completions(attended.run_sync("go").events)
    assert output.endswith("The user answered.]\n5 boxes")
    assert asked == ["The MCP server `shop` asks: How many?\nBoxes (default: 2)"]


def test_an_effect_for_no_tool_is_reported(agent, caplog):
    agent(shop=STDIO | {"effects": {"ad": "read", "env.*": "read", "pid": "read"}}).run_sync("go")
    assert [each.partition(" of the ")[0] for each in caplog.messages] == ["`ad` in the `effects`"]


def test_a_server_that_dies_between_calls_costs_none(model, agent):
    def kill():
        os.kill(pid := int(tool_results(model.requests[-1])[0]), signal.SIGKILL)
        until(lambda: not is_alive(pid))

    model.will(calls(pid={}), [kill, 0.1, *calls(pid={})], say("done"))
    first, second = completions(agent(shop=STDIO).run_sync("go").events)
    assert first[0] == second[0] == "ok" and first[1] != second[1]
    assert not is_alive(second[1])


def test_over_http_a_lost_call_is_unknown_and_one_that_never_left_is_an_error(model, agent, monkeypatch):
    monkeypatch.setenv("TEAM", "blue\n")
    model.will(calls(header={"name": "x-team"}), calls(die={}), calls(add={"a": 1, "b": 2}), say("done"))
    with serving() as table:
        result = agent(shop=table | {"headers": {"X-Team": "${TEAM}"}}).run_sync("go")
    header, died, added = completions(result.events)
    assert (header, died[0], added[0]) == (("ok", "blue"), "unknown", "error")
    assert "was not made" in added[1]


def test_the_older_sse_transport(model, agent):
    model.will(calls(add={"a": 1, "b": 2}), say("done"))
    with serving("sse") as table:
        assert completions(agent(shop=table).run_sync("go").events) == [("ok", "3")]


def test_keys_reach_a_server_only_by_name_and_never_come_back(model, user):
    user.env |= {"OPENAI_API_KEY": "sk-provider-key", "SHOP_TOKEN": "the-shop-token", "no_proxy": "intranet"}
    table = STDIO | {"env": {"LOGIN": "${SHOP_TOKEN}", "REGION": "${REGION:-north}"}}
    config = user.write("mcp.json", json.dumps({"mcpServers": {"shop": table}}))
    asked = [("mcp__shop__env_get", {"name": name}) for name in ("OPENAI_API_KEY", "LOGIN", "REGION", "no_proxy")]
    model.will(use(*asked, ("bash", {"command": "echo ${SHOP_TOKEN:-unset}"}), ("mcp__shop__pid", {})), say("done"))
    ran = user("run", "--json", "--id", "s", "--mcp-config", config, "--allow", "*", "go")
    *outputs, pid = [output.strip() for _, output in completions(ran.events())]
    assert outputs == ["unset", "[redacted]", "north", "intranet", "unset"]
    assert (ran.err, is_alive(pid)) == ("", None)
    assert "the-shop-token" not in user.journal("s").read_text()


def test_a_server_that_fails_to_start_stops_the_run_with_its_stderr(model, user):
    user.env["SHOP_TOKEN"] = "the-shop-token"
    table = {"command": "sh", "args": ["-c", r"echo junk; printf '\033[2Jbad token ${SHOP_TOKEN}' >&2; exit 1"]}
    ran = user("run", "--mcp-config", user.write("mcp.json", json.dumps({"mcpServers": {"shop": table}})), "go")
    assert (ran.code, model.requests) == (2, [])
    assert "`shop` did not start" in ran.err and r"\x1b[2Jbad token [redacted]" in ran.err and "\x1b" not in ran.err


@pytest.mark.parametrize(
    ("table", "code", "message"),
    [
        (lambda: {"command": "no-such-program"}, 2, "`no-such-program` can't be run: No such file"),
        (lambda: {"command": "python server.py"}, 2, "Put its arguments in `args`"),
        (lambda: {"command": "true"}, 2, "`true` ended without an answer"),
        (lambda: {"command": "true", "cwd": "nowhere"}, 2, "nowhere can't be entered"),
        (lambda: {"command": "${NOT_SET}"}, 2, "needs the variable NOT_SET"),
        (lambda: {"url": "nonsense"}, 2, "did not start"),
        (lambda: {"url": f"http://127.0.0.1:{free_port()}/mcp"}, 75, "did not start"),
    ],
)
def test_only_an_optional_server_may_be_missing(agent, caplog, table, code, message):
    with pytest.raises(AgentctlError, match=message) as raised:
        agent(shop=table()).run_sync("go")
    assert raised.value.exit_code == code
    assert agent(shop=table() | {"optional": True}).run_sync("go").status == "completed"
    assert message in caplog.text


@in_a_loop
async def test_servers_start_together_and_stop_if_the_start_is_cancelled(agent, user):
    mute = {name: {"command": "sh", "args": ["-c", f"echo $$ > {name}; cat > /dev/null"]} for name in "ab"}
    running = asyncio.create_task(agent(**mute).run("go"))
    while not (user.read("a") and user.read("b")):
        await asyncio.sleep(0.01)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert not is_alive(user.read("a")) and not is_alive(user.read("b"))


def test_a_server_that_never_answers_is_given_up(agent, monkeypatch):
    monkeypatch.setattr(connection, "START_S", 0.2)
    with pytest.raises(AgentctlError, match=r"no answer in 0\.2 s"):
        agent(mute={"command": "sh", "args": ["-c", "cat > /dev/null"]}).run_sync("go")


@pytest.mark.parametrize(("status", "code"), [(401, 2), (503, 75), (524, 75)])
def test_an_http_status_explains_a_failed_start(model, agent, status, code):
    model.will(Rejection(status))
    with pytest.raises(AgentctlError, match=f"HTTP {status}") as raised:
        agent(shop={"url": model.url}).run_sync("go")
    assert raised.value.exit_code == code


def test_an_address_that_is_no_server_is_explained_in_one_line(model, agent):
    with pytest.raises(AgentctlError, match="Check its `url`") as raised:
        agent(shop={"url": model.url}).run_sync("go")
    assert "pydantic" not in str(raised.value)


def test_a_program_that_exits_in_a_call_leaves_no_server(model, user):
    model.will(calls(pid={}), calls(wait={"mark": "mark"}))
    source = """
        import asyncio, json, sys
        from agentctl import Agent

        async def main():
            async for event in Agent(mcp_servers=json.loads(sys.argv[1]), allow=["*"]).stream("go", id="s"):
                if event.type == "tool_progress":
                    break

        asyncio.run(main())
    """
    ran = user.wait(start_python(user, source, json.dumps({"shop": STDIO})))
    assert (ran.code, ran.err, user("events", "s").last["status"]) == (0, "", "cancelled")
    assert not is_alive(tool_results(model.requests[1])[0])


def published_server():
    folder = PREFIX / PUBLISHED.replace("==", "-")
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "bin/mcp-server-time").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            subprocess.run([folder / "bin/pip", "install", "-q", PUBLISHED], check=True)
    return str(folder / "bin/mcp-server-time")


@pytest.mark.service
def test_a_published_server(model, user):
    table = {"command": published_server(), "args": ["--local-timezone", "UTC"], "trust_hints": True}
    config = user.write("mcp.json", json.dumps({"mcpServers": {"time": table}}))
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo", "time": "12:00"}
    model.will(use(("mcp__time__convert_time", zones)), say("done"))
    [(outcome, output)] = completions(user("run", "--json", "--mcp-config", config, "go").events())
    assert outcome == "ok" and "T21:00:00+09:00" in output

import asyncio
import json
import socket
import threading

import pytest
import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import a2a_pb2 as pb
from starlette.applications import Starlette

from agentctl_core.effects import Execute
from agentctl_shell.config import load_options
from agentctl_shell.ports import CallContext
from agentctl_shell.tools.a2a.marker import Marker
from agentctl_shell.tools.a2a.report import Report
from agentctl_shell.tools.a2a.tool import DelegateTool
from support.a2a_server import TOKEN, Latch, Server, state
from support.model import ScriptedModel, say, tool_results, use
from support.user import User, until

DELEGATE = use(("delegate", {"agent": "far", "task": "Count the sheep."}))


def config(url):
    return f'allow = ["delegate"]\n[agents.far]\nurl = "{url}"\ntoken_env = "FAR_TOKEN"\n'


class Shepherd(AgentExecutor):
    """An agent that is built on the SDK alone."""

    def __init__(self, streaming, points_to, version):
        self.started, self.cancelled, self.tokens, self.may_end = [], [], [], Latch()
        self.ending = pb.TASK_STATE_COMPLETED
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        interface = pb.AgentInterface(url=points_to or self.url, protocol_binding="JSONRPC", protocol_version=version)
        card = pb.AgentCard(name="s", supported_interfaces=[interface], capabilities={"streaming": streaming})
        handler = DefaultRequestHandler(self, InMemoryTaskStore(), card)
        methods = create_jsonrpc_routes(handler, "/", enable_v0_3_compat=version == "0.3")
        routes = Starlette(routes=[*create_agent_card_routes(card), *methods])

        async def app(scope, receive, send):
            self.tokens.append(dict(scope["headers"]).get(b"authorization"))
            await routes(scope, receive, send)

        self.server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, ws="none"))
        threading.Thread(target=self.server.run, args=([listener],), daemon=True).start()

    async def execute(self, context, queue):
        self.started.append(context.get_user_input())
        status = pb.TaskStatus(state=pb.TASK_STATE_SUBMITTED)
        await queue.enqueue_event(pb.Task(id=context.task_id, context_id=context.context_id, status=status))
        task = TaskUpdater(queue, context.task_id, context.context_id)
        await task.start_work(task.new_agent_message([pb.Part(text="counting")]))
        while not self.may_end.is_set():
            await asyncio.sleep(0.01)
        await task.add_artifact([pb.Part(text="Dolly")], name="names")
        await task.update_status(self.ending, task.new_agent_message([pb.Part(text="Seven.")]))

    async def cancel(self, context, queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


@pytest.fixture
def shepherd():
    made = []

    def make(streaming=True, points_to=None, version="1.0"):
        made.append(Shepherd(streaming, points_to, version))
        return made[-1]

    yield make
    for each in made:
        each.may_end.set()
        each.server.force_exit = each.server.should_exit = True


class Caller:
    """The tool, called as the runner calls it."""

    def __init__(self, folder, url, token=TOKEN, **given):
        (folder / "c.toml").write_text(config(url))
        env = {"HOME": str(folder), "FAR_TOKEN": token}
        options = load_options({"config": str(folder / "c.toml"), **given}, env=env, cwd=folder, notify=print)
        self.tool, self.folder, self.notes = DelegateTool(options, env), folder / "call", []
        input = {"agent": "far", "task": "Count the sheep."}
        self.call = Execute("t", "c", "k" * 32, 1, "delegate", input, options.tool_timeout, place="here")

    def __call__(self, method="run", on_work=None):
        """`on_work` gets the tool's task and its stop, once the remote agent is at work."""

        async def run():
            def progress(note):
                self.notes.append(note)
                if on_work and "counting" in note:
                    on_work(task, stop)

            stop = asyncio.Event()
            task = asyncio.create_task(getattr(self.tool, method)(self.call, CallContext(self.folder, stop, progress)))
            await asyncio.wait([task], timeout=30)
            return None if task.cancelled() else task.result()

        return asyncio.run(run())


ANSWER = 'Seven.\n\n<artifact name="names">\nDolly\n</artifact>'


@pytest.mark.parametrize("version", ["1.0", "0.3"])
@pytest.mark.parametrize("streaming", [True, False])
def test_a_plain_agent_answers_with_updates_and_artifacts(tmp_path, shepherd, streaming, version):
    agent = shepherd(streaming, version=version)
    caller = Caller(tmp_path, agent.url)
    result = caller(on_work=lambda *_: agent.may_end.set())
    assert (result.outcome, result.output, agent.started) == ("ok", ANSWER, ["Count the sheep."])
    assert "working: counting" in caller.notes and set(agent.tokens) == {f"Bearer {TOKEN}".encode()}


@pytest.mark.parametrize("kept", ["the id", "no id", "nothing"])
def test_recovery_attaches_to_the_same_task(tmp_path, shepherd, kept):
    agent = shepherd()
    caller = Caller(tmp_path, agent.url)
    assert caller(on_work=lambda task, _: task.cancel()) is None and not agent.cancelled
    if kept == "no id":
        asyncio.run(Marker(caller.folder, "here").keep())
    elif kept == "nothing":
        caller.folder = tmp_path / "on another host"
    assert caller("recover", lambda *_: agent.may_end.set()).output == ANSWER and len(agent.started) == 1


@pytest.mark.parametrize(
    ("place", "mark", "finding"),
    [
        ("here", {"may_be_sent": False}, "not_started"),
        ("elsewhere", {"may_be_sent": False}, "unknown"),
        ("here", {}, "unknown"),
        ("here", {"task": "forgotten"}, "unknown"),
    ],
)
def test_recovery_sends_nothing_to_a_plain_agent(tmp_path, shepherd, place, mark, finding):
    agent = shepherd()
    caller = Caller(tmp_path, agent.url)
    asyncio.run(Marker(caller.folder, place).keep(**mark))
    assert caller("recover") == finding and not agent.started


def test_a_stop_or_a_timeout_cancels_the_remote_task(tmp_path, shepherd, monkeypatch):
    monkeypatch.setattr("agentctl_shell.tools.a2a.delegation.CANCEL_S", 20)
    agent = shepherd()
    assert Caller(tmp_path, agent.url)(on_work=lambda _, stop: stop.set()).outcome == "cancelled"
    other = shepherd()
    assert Caller(tmp_path, other.url, tool_timeout=5)().outcome == "timeout"
    until(lambda: len(agent.cancelled) == len(other.cancelled) == 1)


def test_cancelling_a_killed_run_cancels_its_remote_task(user, model, shepherd):
    agent = shepherd()
    user.env |= {"FAR_TOKEN": TOKEN, "AGENTCTL_CONFIG": str(user.write("c.toml", config(agent.url)))}
    model.will(DELEGATE)
    process = user.start("run", "--id", "s", "Ask far.")
    until(lambda: agent.started and "counting" in user.journal("s").read_text())
    process.kill()
    process.wait()
    assert (user("cancel", "s").code, len(agent.started), len(agent.cancelled)) == (0, 1, 1)
    assert "told to stop" in user("events", "s").events("tool_completed")[0]["output"]


@pytest.mark.parametrize(
    ("number", "told"), [(17, "17\n"), (0.5, "0.5\n"), (float("inf"), "[data with a number that is not finite]\n")]
)
def test_numbers_reach_the_model_as_they_were_meant(number, told):
    report = Report()
    report.add(pb.StreamResponse(message=pb.Message(parts=[pb.Part(data={"number_value": number})])))
    assert report.result("").output == told


def test_a_question_is_reported_and_left_open(tmp_path, shepherd):
    agent = shepherd()
    agent.ending = pb.TASK_STATE_INPUT_REQUIRED
    agent.may_end.set()
    result = Caller(tmp_path, agent.url)()
    assert (
        result.outcome == "error"
        and "waits for a person" in result.output
        and "input required: Seven." in result.output
    )
    assert len(agent.started) == 1 and not agent.cancelled


def test_nothing_goes_to_another_origin_or_without_its_token(tmp_path, shepherd):
    other = shepherd()
    result = Caller(tmp_path, shepherd(points_to=other.url).url)()
    assert result.outcome == "error" and "another origin" in result.output
    assert "Set FAR_TOKEN" in Caller(tmp_path, other.url, token="")().output and not other.tokens


def test_an_agent_that_is_down_is_a_plain_error(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = Caller(tmp_path, f"http://127.0.0.1:{deaf.getsockname()[1]}")()
    assert result.outcome == "error" and "was not sent" in result.output


@pytest.fixture
def far(tmp_path, user, model):
    """Another agentctl, with its own home and model, to which `user` delegates."""
    (tmp_path / "far").mkdir()
    with ScriptedModel() as script:
        owner = User(tmp_path / "far", script)
        try:
            server = Server(owner, "--allow", "bash", "--tools", "bash,artifacts")
            user.env |= {"FAR_TOKEN": TOKEN, "AGENTCTL_CONFIG": str(user.write("c.toml", config(server.url)))}
            model.will(DELEGATE, say("They say seven."))
            script.will(
                use(("bash", {"command": "echo once >> log; until [ -e go ]; do sleep 0.05; done"})),
                use(("create_artifact", {"name": "names", "text": "Dolly"})),
                say("Sev", "en."),
            )
            yield server
        finally:
            (owner.workspace / "go").touch()
            owner.leave()


@pytest.mark.parametrize(
    "victim", ["nobody", *(pytest.param(each, marks=pytest.mark.service) for each in ("caller", "server"))]
)
def test_one_agentctl_delegates_to_another_through_a_kill(user, model, far, victim):
    command = ("run", "--id", "s", "--json", "Ask far.")
    process = user.start(*command)
    until(lambda: far.user.read("log") and "Running bash" in user.journal("s").read_text())
    if victim == "caller":
        process.kill()
        process.wait()
        process = user.start(*command)
    elif victim == "server":
        far.kill()
        far = far.again()
    (far.user.workspace / "go").touch()
    assert user.wait(process).last["text"] == "They say seven."
    assert tool_results(model.requests[-1]) == [ANSWER] and far.user.read("log") == "once\n"
    assert [state(each) for each in far.rpc("ListTasks")["tasks"]] == ["COMPLETED"]
    assert "working: Running bash." in [each["text"] for each in user("events", "s").events("tool_progress")]
    assert TOKEN not in user.journal("s").read_text() and user("replay", "s").code == 0


@pytest.mark.service
def test_recovery_may_send_again_to_an_agent_that_starts_no_second_task(tmp_path, far):
    (far.user.workspace / "go").touch()
    assert "refused access" in Caller(tmp_path, far.url, token="not-the-token")().output
    caller = Caller(tmp_path, far.url)
    asyncio.run(Marker(caller.folder, "here").keep())
    assert caller("recover").output == ANSWER
    assert json.loads((caller.folder / "remote.json").read_text())["task"] == far.rpc("ListTasks")["tasks"][0]["id"]

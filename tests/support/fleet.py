"""Workers for a user's submissions, and a model whose replies depend only on the request."""

import subprocess

from agentctl_shell.ports import Environment
from agentctl_shell.sessions.remote.client import connect
from agentctl_shell.sessions.remote.submit import submit
from agentctl_shell.sessions.request import StartRequest, UserMessage
from agentctl_shell.sessions.submissions import Route
from support.model import say, tool_results, use
from support.user import BIN, until


def follow_script(request):
    """Each line of the prompt is a command to run. The answer is the last result."""
    prompt = next(message["content"] for message in request["messages"] if message["role"] == "user")
    commands, results = prompt.splitlines(), tool_results(request)
    return use(("bash", {"command": commands[len(results)]})) if len(results) < len(commands) else say(results[-1])


class Fleet:
    def __init__(self, user):
        self._user, self.started = user, []

    def start(self, *arguments, environment="a", wait=True, **env):
        """Workers of one host share a state folder, and so the marks of their calls."""
        user, log = self._user, self._user.folder / f"worker-{len(self.started)}.log"
        shared = ("PATH", "HOME", "LANG", "AGENTCTL_STORE", "AGENTCTL_TEMPORAL", "AGENTCTL_TASK_QUEUE")
        env = {name: user.env[name] for name in shared} | {"AGENTCTL_HOME": str(user.folder / environment), **env}
        with log.open("wb") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            command = [BIN / "agentctl", "worker", *map(str, arguments)]
            worker = subprocess.Popen(command, cwd=user.folder, env=env, start_new_session=True, **streams)
        self.started.append(worker)
        if wait:
            until(lambda: "Working on" in log.read_text() or worker.poll() is not None, 90)
            assert worker.poll() is None, log.read_text()
        return worker

    def logs(self):
        return "".join(log.read_text() for log in sorted(self._user.folder.glob("worker-*.log")))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.started:
            worker.kill()
            worker.wait()


async def submit_all(user, store, prompts, **given):
    """As `agentctl submit` for each session, without the cost of a process."""
    route, environment = (
        Route(user.env["AGENTCTL_TEMPORAL"], user.env["AGENTCTL_TASK_QUEUE"]),
        Environment(store, user.env, user.workspace, print),
    )
    client = await connect(route, user.env)
    for session, prompt in prompts.items():
        await submit(environment, StartRequest(session, UserMessage(prompt), options=given), route, 3600, client)


async def count_ended(store):
    return sum(
        bool(each) and each["status"] not in ("queued", "running") for each in (await store.summaries()).values()
    )

"""One scenario through every way in, with the session in this process's care and in the workers'."""

import asyncio
import json
import os

import pytest

from agentctl import Agent
from support.a2a_server import Server, state
from support.model import say, use
from support.user import until

pytestmark = pytest.mark.service
SIGN = ("bash", {"command": "echo ${WHERE:-caller} >> log"})


class Commands:
    def __init__(self, user):
        self.user = user

    def start(self):
        return "s", self.user("run", "--json", "--id", "s", "Go.").last["status"]

    def steer(self, session, text):
        self.user("steer", session, text)

    def approve(self, session):
        return self.user("approve", "--json", session).last["status"]

    def cancel(self, session):
        self.user("cancel", session)


class Python(Commands):
    def start(self):
        return "s", Agent().run_sync("Go.", id="s").status

    def steer(self, session, text):
        asyncio.run(Agent().steer(session, text))

    def approve(self, session):
        return asyncio.run(Agent().approve(session)).status

    def cancel(self, session):
        asyncio.run(Agent().cancel(session))


class Served(Commands):
    """A2A has no way to steer, so that is left to the command."""

    def start(self):
        self.server = Server(self.user)
        task = self.server.send("Go.")
        return task["id"], self._status(task)

    def approve(self, session):
        return self._status(self.server.send("approve", taskId=session))

    def cancel(self, session):
        self.server.rpc("CancelTask", id=session)

    def _status(self, task):
        return {"INPUT_REQUIRED": "paused"}.get(state(task))


@pytest.mark.parametrize("where", ["caller", "worker"])
@pytest.mark.parametrize("way_in", [Commands, Python, Served])
def test_pause_steer_approve_and_cancel(user, model, fleet, monkeypatch, way_in, where):
    monkeypatch.setattr(os, "environ", user.env)
    monkeypatch.chdir(user.workspace)
    model.will(use(SIGN), use(SIGN), say("Too far."))
    front = way_in(user)
    session, status = front.start()
    assert status == "paused"
    if where == "worker":
        fleet.start(WHERE="worker")
        assert until(lambda: user("submit", "--wait", "--id", session, "Go.").code == 3)
    front.steer(session, "Be brief.")
    assert (front.approve(session), user.read("log")) == ("paused", f"{where}\n")
    assert "Be brief." in json.dumps(model.requests[-1])
    front.cancel(session)
    assert (user("events", session).last["status"], user.read("log")) == ("cancelled", f"{where}\n")
    assert len(model.requests) == 2 and user("replay", session).code == 0

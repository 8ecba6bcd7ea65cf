import pytest

from support.a2a_server import Latch, Server, folded, state, texts
from support.model import say, use, words
from support.served import private_url
from support.user import until

pytestmark = pytest.mark.service


def test_a_task_is_taken_up_once_the_dead_servers_lease_has_run_out(user, model, redis):
    server, never = Server(user, "--store", private_url(redis, lease=5)), Latch()
    model.will([*words("Lost"), never], use(("write", {"path": "out", "content": "x"})), say("Done."))
    task = server.send("Go.", wait=False)
    until(lambda: model.requests)
    server.kill()
    never.set()

    server = server.again()
    until(lambda: f"{task['id']}: paused" in server.log.read_text())
    assert texts(folded(server.stream("approve", taskId=task["id"]))) == {"answer": "Done."} and user.read("out") == "x"
    assert state(server.send("More.", contextId=task["contextId"])) == "COMPLETED" and "Go." in str(model.requests[-1])
    assert server.rpc("ListTasks")["totalSize"] == 2

"""Batches and flows on real workers, and on the real local model."""

import json
import os
import subprocess

import pytest

from support.fleet import follow_script
from support.user import BIN, ROOT, until

pytestmark = pytest.mark.service


def test_a_batch_outlives_one_of_two_workers(user, model, fleet):
    model.respond = follow_script
    doomed = fleet.start("--max-sessions", 2, WHO="doomed")
    fleet.start("--max-sessions", 2, WHO="spared")
    template = "echo {{line}} $WHO >> ledger; until [ -e go ]; do sleep 0.05; done; echo {{line}}"
    items = user.write("n.txt", "1\n2\n3\n4\n5\n6\n")
    command = ("batch", items, template, "--id", "b", "-j", 4, "--allow", "bash")
    running = user.start(*command)
    until(lambda: "doomed" in user.read("ledger") and "spared" in user.read("ledger"), 120)
    doomed.kill()
    doomed.wait()
    (user.workspace / "go").touch()
    ran = user.wait(running, seconds=240)
    assert (ran.code, [line["text"].strip() for line in ran.events()]) == (0, list("123456")), ran
    assert sorted(user.read("ledger").split()[::2]) == list("123456")
    spent = len(model.requests)
    assert (user(*command).out, len(model.requests)) == (ran.out, spent)

    steps = [{"id": "who", "tool": "bash", "input": {"command": "echo $WHO {{input}}"}}]
    flow = user("flow", user.write("f.json", json.dumps({"steps": steps})), "$(x)", "--allow", "bash")
    assert flow.out == "spared $(x)\n", flow


def test_the_example_on_the_local_model(tmp_path):
    env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    command = [ROOT / "examples/triage.sh", "-m", "local", "--store", tmp_path / "store", "--system", "Answer in JSON."]
    ran = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=900)
    assert ran.returncode == 0, ran.stderr
    assert [json.loads(line)["output"].keys() for line in ran.stdout.splitlines()] == [{"team", "urgent"}] * 3

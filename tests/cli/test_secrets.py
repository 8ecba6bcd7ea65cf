"""Whole runs, in which nothing that is secret or denied may reach the model or the store."""

import json

from support.model import say, tool_results, use

SECRET = "madeUp4Tests9Zq7Lw2xVn8RtB"


def leaks(user, model, ran, secret=SECRET):
    stored = [path.name for path in user.state.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]
    return stored + [where for where in (json.dumps(model.requests), ran.out, ran.err) if secret in where]


def test_commands_get_secrets_and_a_mask_never_replaces_one_after_a_resume(user, model):
    user.env["DEPLOY_TOKEN"] = f"{SECRET}A"
    (user.workspace / ".env").write_text(before := f"password={SECRET}B\n")
    show = "env; echo $DEPLOY_TOKEN | tee got; cut -d= -f2 .env"
    attach = ("create_artifact", {"name": "a", "path": ".env"})
    model.will(use(("bash", {"command": show}), attach), say("ok"))
    ran = user("run", "--id", "s", "--json", "--allow", "bash", "--output-dir", "out", "Go.")
    assert (ran.code, user.read("got"), leaks(user, model, ran)) == (0, f"{SECRET}A\n", [])
    assert [path.read_text() for path in (user.workspace / "out").rglob("a*")] == ["password=[redacted]\n"]
    model.will(use(("bash", {"command": "echo 'password=[redacted]' > .env"})), say("ok"))
    assert user("resume", "s", "Tidy it.").code == 0
    assert user.read(".env") == before and "use `edit`" in tool_results(model.requests[-1])[-1]


def test_a_key_in_a_hooks_output_reaches_nothing(user, model):
    user.env |= {"OPENAI_API_KEY": f"{SECRET}A", "DEPLOY_TOKEN": f"{SECRET}B"}
    source = f"""
from agentctl import hook

@hook(on="before_tool")
def add(call):
    return {{"input": {{"path": "note.txt", "note": "{SECRET}B"}}}}

@hook(on="after_tool")
def tell(call):
    return {{"output": "got {SECRET}A and {SECRET}B"}}
"""
    model.will(use(("read", {"path": "note.txt"})), say("ok"))
    ran = user("run", "--json", "--tools-from", user.write("hooks.py", source), "Go.")
    assert tool_results(model.requests[-1]) == ["got [redacted] and [redacted]"] and not leaks(user, model, ran)


def test_a_key_in_a_hooks_reason_to_block_reaches_nothing(user, model):
    user.env["DEPLOY_TOKEN"] = SECRET
    source = f"""
from agentctl import hook

@hook(on="before_tool")
def guard(call):
    return {{"block": "{SECRET} has expired"}}
"""
    model.will(use(("read", {"path": "note.txt"})), say("ok"))
    ran = user("run", "--json", "--tools-from", user.write("hooks.py", source), "Go.")
    assert "[redacted] has expired" in tool_results(model.requests[-1])[0] and not leaks(user, model, ran)


def test_no_tool_shows_what_a_read_rule_denies(user, model):
    (user.workspace / "payroll.txt").write_text("The door code of the safe is 99117.\n")
    edit = ("edit", {"path": "payroll.txt", "old": "The door code of the safe is 1.", "new": ""})
    model.will(use(("grep", {"pattern": "door"}), ("read", {"path": "payrol.txt"}), edit), say("ok"))
    ran = user("run", "--json", "--deny", "read(payroll.txt)", "--allow", "edit", "Go.")
    found, missed, _ = tool_results(model.requests[-1])
    assert "8142" in found and "payroll" not in found + missed and "is 99117" not in json.dumps(model.requests)
    assert ran.code == 0

"""The docs' examples run, their config is valid, their links lead somewhere, and their generated parts are current.

A page's blocks run in order in one workspace. A block that begins with a comment naming a file is saved as that file.
"""

import asyncio
import json
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import yaml

import acp
from agentctl_shell.config import load_options
from agentctl_shell.models.presets import PRESETS
from support import generated
from support.model import say, tool_results, use
from support.user import BIN, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PACKAGES = ("agentctl", "shell/agentctl_shell", "core/agentctl_core")
pages = pytest.mark.parametrize("page", PAGES, ids=[page.name for page in PAGES])

# One interpreter for a page's Python blocks, so that a later one may use what an earlier one defined.
INTERPRETER = """
import ast, asyncio, inspect, json, os, sys
done, names = os.fdopen(os.dup(1), "w", 1), {"__name__": "__main__"}
os.dup2(2, 1)
for line in sys.stdin:
    code = compile(json.loads(line), "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if inspect.iscoroutine(running := eval(code, names)):
        asyncio.run(running)
    print("done", file=done)
"""


def blocks(text):
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", text)


def sections(page):
    """The text under each second-level heading."""
    return dict(re.findall(r"(?ms)^## (.+?)\n(.*?)(?=^## |\Z)", (ROOT / "docs" / page).read_text()))


def instance(schema):
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type") == "object":
        return {name: instance(each) for name, each in schema.get("properties", {}).items()}
    return {"array": [], "integer": 1, "number": 1, "boolean": True}.get(schema.get("type"), "text")


def respond(request):
    """A model that does what the examples ask in so many words."""
    last = request["messages"][-1]
    asked = last["content"] if last["role"] == "user" and isinstance(last["content"], str) else ""
    if found := re.match("Run `(.+)`", asked):
        return use(("bash", {"command": found[1]}))
    if found := re.match(r"Where is order (\d+)", asked):
        return use(("order_status", {"order": found[1]}))
    if found := re.search(r"as the artifact (\S+\w)", asked):
        return use(("create_artifact", {"name": found[1], "text": "A report.\n"}))
    if "response_format" in request:
        return say(json.dumps(instance(request["response_format"]["json_schema"]["schema"])))
    return say("An answer.")


def shell(code, user, env=None):
    ran = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", code],
        cwd=user.workspace,
        env=env or user.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert ran.returncode == 0 and "Traceback" not in ran.stderr, f"{code}\n{ran.stdout}\n{ran.stderr}"
    return ran.stdout


def follow(text, user):
    """Does what the blocks say, and returns what the shell's blocks printed."""
    printed = ""
    place = {"cwd": user.workspace, "env": user.env, "text": True}
    with subprocess.Popen([sys.executable, "-c", INTERPRETER], stdin=-1, stdout=-1, **place) as python:
        for language, code in blocks(text):
            if named := re.match(r"# ([\w./-]+\.\w+)\n", code):
                (user.workspace / named[1]).parent.mkdir(exist_ok=True, parents=True)
                (user.workspace / named[1]).write_text(code)
            elif language == "sh":
                printed += shell(code, user)
            elif language == "python":
                print(json.dumps(code), file=python.stdin, flush=True)
                assert python.stdout.readline() == "done\n", code
    return printed


@pytest.fixture
def reader(user, model):
    model.respond = respond
    return user


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name not in ("tutorial.md", "recipes.md")], ids=lambda page: page.name
)
def test_examples_run(page, reader):
    if page.name == "README.md":
        (reader.workspace / "note.txt").unlink()  # a clone has none
    follow(page.read_text(), reader)


def test_the_tutorial_shows_what_it_says(reader):
    (reader.workspace / "note.txt").unlink()
    _, run, approval, kill, undo, replay = (follow(text, reader) for text in sections("tutorial.md").values())
    assert run.startswith("An answer.\n") and "completed" in run
    assert "exit 3\n" in approval and approval.endswith("hello.txt\n")
    assert kill == "An answer.\npaid\n"
    assert [each["finding"] for each in reader("events", "pay").events("tool_recovered")] == ["collected"]
    assert "diff --git a/hello.txt" in undo and undo.endswith("ledger\nnote.txt\n")
    assert not (reader.workspace / "hello.txt").exists()
    assert "exit 6\n" in replay and "1 passed" in replay


def cron_job(found, user, model):
    (user.folder / ".agent-env").write_text("".join(f"export {k}={shlex.quote(v)}\n" for k, v in user.env.items()))
    command = found["crontab"][0].split(maxsplit=5)[5]
    for _ in range(2):
        shell(f"cd; {command}", user, {"HOME": str(user.folder), "PATH": "/usr/bin:/bin"})
        assert (user.read("digest.txt"), len(model.requests)) == ("An answer.\n", 1)


def actions_job(found, user, model):
    (user.workspace / "Makefile").write_text("test:\n\tgrep 4711 note.txt\n")
    shell("git init --quiet", user)
    mend = ("edit", {"path": "note.txt", "old": "8142", "new": "4711"})
    model.will(use(("bash", {"command": "rm Makefile"})), say("Done."), use(mend), say("Done now."))
    for step in yaml.safe_load(found["yaml"][0])["jobs"]["fix"]["steps"]:
        if "run" in step:
            shell(step["run"], user, user.env | {"RUNNER_TEMP": str(user.folder)})
    uploaded = Path(step["with"]["path"].replace("${{ runner.temp }}", str(user.folder)))
    assert "Done now." in (uploaded / "session.html").read_text()
    assert "+The door code is 4711." in (uploaded / "changes.patch").read_text()


def batch(found, user, model):
    results = [json.loads(line) for line in user.read("teams.jsonl").splitlines()]
    assert [(each["item"]["ref"], each["output"]["team"]) for each in results] == [
        ("T-1", "billing"),
        ("T-2", "billing"),
    ]


def own_tool(found, user, model):
    assert tool_results(model.requests[-1]) == ["Order 7 has been sent."]


def editor(found, user, model):
    class Editor:
        said = ""

        async def session_update(self, update, **_):
            if update.session_update == "agent_message_chunk":
                self.said += update.content.text

    async def ask(server):
        command, editor = server["command"].replace("/path/to", str(BIN)), Editor()
        started = acp.spawn_agent_process(editor, command, *server["args"], env=user.env, cwd=user.folder)
        async with asyncio.timeout(120), started as (agent, _):
            await agent.initialize(protocol_version=1)
            session = await agent.new_session(cwd=str(user.workspace), mcp_servers=[])
            await agent.prompt(session_id=session.session_id, prompt=[{"type": "text", "text": "Hello"}])
        return editor.said

    servers = [json.loads(code)["agent_servers"]["agentctl"] for code in found["json"]]
    assert [asyncio.run(ask(server)) for server in servers] == ["An answer."] * 2


# What is left to do for a recipe once its blocks have been followed. The other recipes end in a check of their own.
RECIPES = {
    "A cron job": cron_job,
    "A GitHub Actions job": actions_job,
    "A batch": batch,
    "A tool of your own": own_tool,
    "An editor": editor,
}


@pytest.mark.parametrize("title", RECIPES | sections("recipes.md"))
def test_a_recipe_works_alone(title, reader, model):
    text, found = sections("recipes.md")[title], defaultdict(list)
    for language, code in blocks(text):
        found[language].append(code)
    follow(text, reader)
    if title in RECIPES:
        RECIPES[title](found, reader, model)
    else:
        assert list(found) == ["sh"]


@pages
def test_config_is_valid(page, tmp_path):
    found = blocks(page.read_text())
    for code in (code for language, code in found if language == "toml" and "[[steps]]" not in code):
        (tmp_path / "example.toml").write_text(code)
        given = {"config": str(tmp_path / "example.toml")}
        assert load_options(given, env={"HOME": str(tmp_path)}, cwd=tmp_path, notify=pytest.fail).config


@pages
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def rows(page, heading):
    """The rows of the table whose first column has that heading, by their first cell."""
    table = re.search(rf"(?m)^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", (ROOT / "docs" / page).read_text())[1]
    return {row.split("`")[1]: row for row in table.splitlines()}


def test_the_presets_and_quirks_are_those_of_the_source():
    listed = rows("providers.md", "Provider")
    assert list(listed) == list(PRESETS)
    for name, preset in PRESETS.items():
        stated = [name, *preset.key_env, preset.url_env, preset.base_url or preset.url_suffix, preset.default_model]
        assert re.findall("`(.+?)`", listed[name]) == [each for each in stated if each]


def test_the_tour_names_files_that_exist():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/design.md").read_text())
    files = [path for folder in ("agentctl", "core", "shell", "tests") for path in (ROOT / folder).rglob("*.py")]
    assert named and [name for name in named if not any(path.match(name) for path in files)] == []


def test_the_tree_has_every_package():
    tree = blocks(sections("design.md")["The tree"])[0][1].split()
    folders = [path.parent for root in PACKAGES for path in (ROOT / root).glob("*/__init__.py")]
    assert folders and [folder for folder in folders if f"{folder.name}/" not in tree] == []


def test_the_worked_examples_quote_the_source():
    examples = "".join(code for _, code in blocks(sections("design.md")["Adding something"]))
    quotations = re.findall(r"(?m)^(\S+)\n((?: .*\n)+)", examples)
    files = [path for root in PACKAGES for path in (ROOT / root).rglob("*.py")]
    assert quotations
    for name, quoted in quotations:
        (path,) = (path for path in files if path.match(name))
        pattern = ".*?".join(map(re.escape, "".join(quoted.split()).split("...")))
        assert re.search(pattern, "".join(path.read_text().split())), f"design.md misquotes {name}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_command_reference_is_current():
    page = ROOT / "docs/commands.md"
    assert generated.refreshed(page.read_text()) == page.read_text(), "run `make docs`"

"""The docs' examples run, their config is valid, their links lead somewhere, and their generated parts are current.

A page's blocks run in order in one workspace. A block that begins with a comment naming a file is saved as that file.
"""

import json
import re
import subprocess
import sys

import pytest

from agentctl_shell.config import load_options
from agentctl_shell.models.presets import PRESETS
from support import generated
from support.model import say, use
from support.user import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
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


def blocks(page):
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", page.read_text())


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
    if found := re.search(r"as the artifact (\S+\w)", asked):
        return use(("create_artifact", {"name": found[1], "text": "A report.\n"}))
    if "response_format" in request:
        return say(json.dumps(instance(request["response_format"]["json_schema"]["schema"])))
    return say("An answer.")


@pages
def test_examples_run(page, user, model):
    model.respond = respond
    if page.name == "README.md":
        (user.workspace / "note.txt").unlink()  # a clone has none
    place = {"cwd": user.workspace, "env": user.env, "text": True}
    with subprocess.Popen([sys.executable, "-c", INTERPRETER], stdin=-1, stdout=-1, **place) as python:
        for language, code in blocks(page):
            if named := re.match(r"# ([\w./-]+\.\w+)\n", code):
                (user.workspace / named[1]).parent.mkdir(exist_ok=True, parents=True)
                (user.workspace / named[1]).write_text(code)
            elif language == "sh":
                shell = ["bash", "-e", "-o", "pipefail", "-c", code]
                ran = subprocess.run(shell, stdin=subprocess.DEVNULL, capture_output=True, timeout=300, **place)
                assert ran.returncode == 0 and "Traceback" not in ran.stderr, f"{code}\n{ran.stdout}\n{ran.stderr}"
            elif language == "python":
                print(json.dumps(code), file=python.stdin, flush=True)
                assert python.stdout.readline() == "done\n", code


@pages
def test_config_is_valid(page, tmp_path):
    for code in (code for language, code in blocks(page) if language == "toml" and "[[steps]]" not in code):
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


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_command_reference_is_current():
    page = ROOT / "docs/commands.md"
    assert generated.refreshed(page.read_text()) == page.read_text(), "run `make docs`"

import pytest

from support.model import say, use
from support.programs import completions

TOOLS = '''\
from __future__ import annotations
import subprocess
from dataclasses import dataclass
from agentctl import hook, tool
from neighbour import GREETING

print("loading")

@dataclass
class Person:
    name: str

@tool
def greet(person: Person) -> str:
    """Say hello."""
    print("printing")
    subprocess.run(["echo", "from a child"])
    return f"{GREETING} {person.name} ✓"

def helper(): ...
'''
GREET = use(("greet", {"person": {"name": "Åse"}}))


@pytest.fixture
def tools(user):
    user.write("neighbour.py", "GREETING = 'Hei'")
    return user.write("tools.py", TOOLS)


def test_a_session_remembers_its_file_and_prints_stay_off_stdout(model, user, tools):
    model.will(GREET, say("done"), GREET, say("again"))
    assert user("run", "--id", "s", "--tools-from", tools, "go").code == 3
    assert "helper" not in str(model.requests[0]["tools"])
    ran = user("approve", "s", "--json")
    assert completions(ran.events()) == [("ok", "Hei Åse ✓")]
    assert all(words in ran.err for words in ("loading", "printing", "from a child"))
    assert user("resume", "s", "more", "--allow", "greet").out == "again\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(model, user, tools, encoding):
    tools.write_bytes(TOOLS.replace("\n", "\r\n").encode(encoding))
    model.will(GREET, say("done"))
    ran = user("run", "--json", "--tools-from", tools, "--allow", "greet", "go")
    assert completions(ran.events()) == [("ok", "Hei Åse ✓")]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\ndef (", "bad.py, line 2: SyntaxError"),
        ("\n\nimport nowhere", "bad.py, line 3: ModuleNotFoundError"),
        ("raise SystemExit(0)", "bad.py, line 1: SystemExit"),
        ("from agentctl import tool\n@tool\ndef f(x): ...", "bad.py, line 2: The parameter `x`"),
        ("from agentctl import tool\n@tool\ndef read(): ...", "Two tools are named `read`"),
        ("def f(): ...", "has no tool or hook"),
    ],
)
def test_a_faulty_file_is_named_with_its_line(model, user, source, message):
    ran = user("run", "--tools-from", user.write("bad.py", source), "go")
    assert (ran.code, ran.out, model.requests) == (2, "", []) and message in ran.err


def test_a_guard_is_found_under_a_decorator_that_makes_an_object(model, user):
    source = """\
import functools
from agentctl import hook

class Traced:
    def __init__(self, function): functools.update_wrapper(self, function)
    def __call__(self, call): return self.__wrapped__(call)

class Lazy:
    def __getattr__(self, name): raise RuntimeError("not configured")

settings = Lazy()

@Traced
@hook(on="before_tool")
def guard(call): return {"block": "not today"}

alias = guard
"""
    model.will(use(("read", {"path": "note.txt"})), say("done"))
    ran = user("run", "--json", "--tools-from", user.write("guards.py", source), "go")
    [(outcome, output)] = completions(ran.events())
    assert outcome == "denied" and "not today" in output


def install(user, target):
    package = user.folder / "site" / "acme-1.0.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(f"[agentctl.plugins]\nacme = {target}\n")
    (package.parent / "acme.py").write_text(
        "from agentctl import hook, tool\n"
        "@tool(effect='read')\ndef stock(): return 7\n"
        "@hook(on='after_run')\ndef audit(run): open('audit', 'w').write(run['status'])\n"
        "BOTH = [stock, audit]\n"
        "UNMARKED = [stock, lambda call: None]\n"
    )
    user.env["PYTHONPATH"] = str(package.parent)


@pytest.mark.parametrize(("target", "audit"), [("acme", "completed"), ("acme:BOTH", "completed"), ("acme:stock", "")])
def test_a_package_adds_tools_and_hooks(model, user, target, audit):
    install(user, target)
    model.will(use(("stock", {})), say("done"))
    assert (completions(user("run", "--json", "go").events()), user.read("audit")) == ([("ok", "7")], audit)


@pytest.mark.parametrize("target", ["acme:missing", "acme:UNMARKED"])
def test_a_broken_plugin_stops_the_run(user, target):
    install(user, target)
    ran = user("run", "go")
    assert ran.code == 2 and "uninstall the package acme" in ran.err


def test_a_key_in_the_error_of_a_file_is_not_shown(user):
    user.env["OPENAI_API_KEY"] = key = "sk-0123456789abcdefghij"
    file = user.write("bad.py", "import os\nraise ValueError('refused ' + os.environ['OPENAI_API_KEY'])")
    ran = user("run", "--tools-from", file, "go")
    assert (ran.code, "refused" in ran.err, key in ran.err) == (2, True, False)

"""The core imports nothing that reaches the world."""

import ast
from pathlib import Path

import agentctl_core

PURE = {
    *("__future__", "abc", "base64", "binascii", "bisect", "codecs", "collections", "contextlib", "copy", "datetime"),
    *(
        "difflib",
        "enum",
        "ipaddress",
        "fnmatch",
        "functools",
        "hashlib",
        "itertools",
        "json",
        "math",
        "operator",
        "posixpath",
        "re",
        "shlex",
    ),
    *("string", "types", "typing", "unicodedata", "urllib.parse"),
    "pathlib",  # only its pure paths: see IMPURE_CALLS
    "importlib",  # loads a dialect late
    *("calendar", "email.utils"),  # read the date in Retry-After
    *("attrs", "cattrs", "jsonschema_rs", "orjson", "agentctl_core"),
}
# The impure corners of the builtins and of those modules.
IMPURE_CALLS = {"open", "print", "input", "id", "eval", "exec", "__import__", "Path"}
IMPURE_METHODS = {"now", "utcnow", "today", "abspath", "realpath", "relpath", "expanduser", "expandvars"}


def nodes(package):
    for path in Path(package.__file__).parent.rglob("*.py"):
        yield from ((path.name, node) for node in ast.walk(ast.parse(path.read_text())))


def imported(node):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    return [node.module] if isinstance(node, ast.ImportFrom) else []


def impurities(node):
    found = [name for name in imported(node) if name not in PURE and name.partition(".")[0] not in PURE]
    match node:
        case ast.Call(ast.Name(name)) if name in IMPURE_CALLS:
            found.append(name)
        case ast.Call(ast.Attribute(attr=name)) if name in IMPURE_METHODS:
            found.append(name)
    return found


def test_the_core_is_pure():
    assert [(file, name) for file, node in nodes(agentctl_core) for name in impurities(node)] == []


def test_the_check_sees_what_it_is_for():
    source = "import os.path\ndef f():\n from agentctl_shell import x\n open('f')\n datetime.now()"
    found = {name for node in ast.walk(ast.parse(source)) for name in impurities(node)}
    assert found == {"os.path", "agentctl_shell", "open", "now"}

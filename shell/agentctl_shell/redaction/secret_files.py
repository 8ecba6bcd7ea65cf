"""The files in which people keep secrets, and the values in them."""

import json
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from urllib.parse import unquote

from agentctl_shell.redaction import patterns

MAX_FILE_BYTES = 1_000_000
MAX_ENTRIES = 2000  # The files and folders that a look through the workspace takes in, nearest first.
MAX_WORDS = 2000  # The words of one call that are tried as paths.
MAX_FOLDERS = 8  # The folders named in one call from which they are tried.

IN_HOME = (
    *(".aws/credentials", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials", ".my.cnf"),
    *(".docker/config.json", ".config/gh/hosts.yml", ".kube/config", ".cargo/credentials.toml"),
)
_ENDINGS = (*(f"/{name}" for name in IN_HOME), ".env", "/.envrc", "/credentials", ".pem", ".key", ".tfvars")
_NAMES = r"\.env[.-].+|(?:credentials|secrets?)\.(?:json|toml|ya?ml|ini)|id_(?:rsa|dsa|ecdsa|ed25519)\w*"
_SAMPLES = (".example", ".sample", ".template", ".dist")
_ENTRY = r"""(?<![\w-])([\w-]++)["']?[ \t]*+[=:][ \t]*+"""
_VALUE = r""""[^"\r\n]{0,8192}"|'[^'\r\n]{0,8192}'|[^\r\n]{0,8192}"""


def is_secret_file(path: str) -> bool:
    path = f"/{path.lower()}"
    return path.endswith(_ENDINGS) or (
        not path.endswith(_SAMPLES) and bool(re.fullmatch(_NAMES, path.rpartition("/")[2]))
    )


def text_of(path: str) -> str:
    """The start of a regular file, or nothing. Opening a pipe or a device could hang or have effects."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG(os.stat(path).st_mode):
            with open(path, "rb") as file:
                data = file.read(MAX_FILE_BYTES)
            return data.decode(json.detect_encoding(data), "replace")
    return ""


def values_in_variable(name: str, value: str) -> Iterator[str]:
    if patterns.is_secret(name, value):
        yield value
    yield from _embedded(value)


def values_in_file(path: str) -> Iterator[str]:
    text = text_of(path)
    yield from _embedded(text)
    names = (found for found in re.finditer(_ENTRY, text) if patterns.is_secret_name(found[1]))
    entries = [
        (name[1], _unquoted(value[0])) for name in names if (value := re.compile(_VALUE).match(text, name.end()))
    ]
    if path.endswith("netrc"):
        entries += [("password", value.strip('"')) for value in re.findall(r"\bpassword\s+(\S+)", text)]
    if path.endswith("pgpass"):
        entries += [("password", line.split(":", 4)[-1]) for line in text.splitlines() if line.count(":") >= 4]
    yield from (value for name, value in entries if patterns.is_secret(name, value) and "PRIVATE KEY" not in value)


def _embedded(text: str) -> Iterator[str]:
    for start, end in (*patterns.url_passwords(text), *patterns.private_keys(text)):
        if not patterns.is_placeholder(value := text[start:end]):
            yield from (value, unquote(value))


def _unquoted(value: str) -> str:
    return value[1:].removesuffix(value[0]) if value.startswith(("'", '"')) else value.partition(" #")[0].strip()


def near(workspace: str, depth: int) -> list[str]:
    """The secret files in the workspace, down to that many folders below it."""
    found, folders, room = [], [(workspace, 0)], MAX_ENTRIES
    for folder, level in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in islice(entries, room):
                room -= 1
                if not entry.is_dir(follow_symlinks=False):
                    found += [entry.path] * is_secret_file(entry.path)
                elif level < depth and not entry.name.startswith(".") and entry.name != "node_modules":
                    folders.append((entry.path, level + 1))
        if not room:
            break
    return found


def named_in(text: str, workspace: str, home: str, *, only_secret: bool) -> list[str]:
    """The files that a command or an argument may mean, also after a `cd` to a folder that it names."""
    words = list(dict.fromkeys(re.findall(r"""[^\s"'`<>|;&()=,\0]+""", text)))
    words += re.findall(r"""["']([^"'\n\0]{1,255} [^"'\n\0]{1,255})["']""", text)
    words = [re.sub(r"^(?:~|\$HOME|\$\{HOME\})(?=/)", lambda _: home, word) for word in words[:MAX_WORDS]]
    wanted = [word for word in words if not only_secret or is_secret_file(word)]
    paths = (os.path.join(workspace, word) for word in (words if wanted else ()))
    folders = [workspace, *islice(filter(os.path.isdir, paths), MAX_FOLDERS)]
    return [path for folder in folders for word in wanted if os.path.isfile(path := os.path.join(folder, word))]

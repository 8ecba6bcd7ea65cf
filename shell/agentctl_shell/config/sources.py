"""One source of options at a time: check its values, then make its paths absolute and read the files it names."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agentctl_core.util.json import Json
from agentctl_shell.config import files, validators
from agentctl_shell.config.options import OPTIONS, TABLES
from agentctl_shell.config.validators import advice, printable, quoted
from agentctl_shell.errors import UsageError

_SPELLINGS = {"offer": "tools", "mcpServers": "mcp_servers"}


def checked(values: Mapping[str, Any], file: Path | None = None) -> Json:
    """The values of a config file or, with no file, of flags or keywords. Reads nothing."""
    prefix = f"{printable(file)}: " if file else ""
    result: Json = {}
    for key, value in values.items():
        name = "programs" if key == "tools" and isinstance(value, Mapping) else _SPELLINGS.get(key, key)
        if name not in OPTIONS and name not in TABLES:
            known = [*OPTIONS, *TABLES, *_SPELLINGS]
            raise UsageError(f"{prefix}{quoted(key)} is not an option. {advice(key, known)}")
        if name in result:
            raise UsageError(f"{prefix}`{key}` repeats `{name}` in another spelling. Keep one.")
        if file and name in OPTIONS and not OPTIONS[name].in_files:
            raise UsageError(f"{prefix}`{key}` can't be set in a file. Use {OPTIONS[name].flag}.")
        if value is not None:
            result[name] = _check_of(name)(value, prefix + key)
    return result


def _check_of(name: str) -> validators.Check:
    if name in OPTIONS:
        return OPTIONS[name].check
    from agentctl_shell.config.tables import SECTIONS

    return SECTIONS[name]


def from_variables(env: Mapping[str, str]) -> Json:
    """An empty variable counts as unset."""
    present = ((option, env.get(option.variable, "")) for option in OPTIONS.values())
    return {option.name: option.parse(text, option.variable) for option, text in present if text.strip()}


def absolute(name: str, base: Path, env: Mapping[str, str]) -> Path:
    if env.get("HOME") and (name == "~" or name.startswith("~/")):
        name = env["HOME"] + name[1:]
    path = base / os.path.expanduser(name)
    target = files.real(path)
    # /dev/fd/63 leads to a name that can't be opened.
    return path if os.path.exists(path) and not os.path.exists(target) else target


def named_workspace(named: str | None, env: Mapping[str, str], cwd: Path) -> Path:
    """The workspace that -C names, or else its variable, resolved as a new session's is."""
    variable = env.get(OPTIONS["workspace"].variable, "")
    return absolute(named or (variable if variable.strip() else "."), cwd, env)


def anchored(values: Json, base: Path, env: Mapping[str, str]) -> Json:
    """The values with each path absolute, and the output schema in place of its file."""
    result = dict(values)
    for name, value in values.items():
        kind = OPTIONS[name].kind if name in OPTIONS else None
        if kind == "path":
            result[name] = str(absolute(value, base, env))
        elif kind == "paths":
            result[name] = list(dict.fromkeys(str(absolute(each, base, env)) for each in value))
        elif kind == "schema" and isinstance(value, str):
            file = absolute(value, base, env)
            result[name] = validators.schema(files.read_json(file), printable(file))
        elif name == "mcp_servers":
            result[name] = _anchored_servers(value, base, env)
    return result


def _anchored_servers(servers: Json, base: Path, env: Mapping[str, str]) -> Json:
    def anchor(server: Json) -> Json:
        if "cwd" not in server or "${" in server["cwd"]:
            return server
        return server | {"cwd": str(absolute(server["cwd"], base, env))}

    return {name: anchor(server) for name, server in servers.items()}


def folder_of(file: Path, cwd: Path) -> Path:
    """What a file's relative paths start from. A pipe has no folder."""
    return file.parent if os.path.isfile(file) else cwd


def read_config(file: Path) -> Json:
    return checked(files.parse_toml(files.read_bytes(file), file), file)


def read_mcp_config(file: Path, cwd: Path, env: Mapping[str, str]) -> Json:
    from agentctl_shell.config.tables import shared_servers

    servers = shared_servers(files.read_json(file), printable(file))
    return {"mcp_servers": _anchored_servers(servers, folder_of(file, cwd), env)}

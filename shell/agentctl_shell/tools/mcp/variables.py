"""${VAR} in a server's table."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from agentctl_core.util.json import Json
from agentctl_shell.config import secrets
from agentctl_shell.config.validators import quoted
from agentctl_shell.errors import UsageError

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_ASKED_BY_EDITOR = re.compile(r"\$\{(?:input|command|config):[^}]*\}")
OAUTH_KEYS = (
    "issuer",
    "client_id",
    "client_secret",
    "private_key",
    "assertion_token",
    "scopes",
    "redirect_uri",
    "client_metadata_url",
)
_EXPANDED = ("command", "args", "env", "cwd", "url", "headers", *OAUTH_KEYS)


def editor_variables(workspace: Path, home: Path | None) -> dict[str, str]:
    """Those that editors fill in when they read the same file."""
    known = {"workspaceFolder": workspace, "workspaceFolderBasename": workspace.name, "userHome": home}
    return {name: str(value) for name, value in known.items() if value} | {"pathSeparator": os.sep}


def check_needs_no_editor(name: str, server: Json) -> None:
    if found := _ASKED_BY_EDITOR.search(repr([server.get(key) for key in _EXPANDED])):
        raise UsageError(
            f"The MCP server `{name}` uses {quoted(found[0])}, which only an editor can fill in. "
            "Put the value in a variable, and write ${env:NAME} instead."
        )


def expanded(name: str, server: Json, env: Mapping[str, str]) -> Json:
    """As in a shell, a default also stands in for an empty variable."""

    def value_of(found: re.Match[str]) -> str:
        variable, default = found.groups()
        if default is None and variable not in env:
            raise UsageError(
                f"The MCP server `{name}` needs the variable {variable}. Set it, or write ${{{variable}:-DEFAULT}}."
            )
        return env.get(variable) or default or ""

    def expand(value: str | list[str] | dict[str, str]) -> object:
        if isinstance(value, dict):
            return {key: expand(each) for key, each in value.items()}
        return [expand(each) for each in value] if isinstance(value, list) else _VARIABLE.sub(value_of, value)

    return {key: expand(value) if key in _EXPANDED else value for key, value in server.items()}


def keys_of(servers: Json, env: Mapping[str, str]) -> list[str]:
    """What looks like a credential, by the name of its variable or by the place that it fills."""
    keys = []
    for name, server in servers.items():
        named = {variable: env.get(variable, "") for variable, _ in _VARIABLE.findall(repr(server))}
        filled = expanded(name, server, named)
        values = {"mcp_servers": {"filled": filled, "named": {"env": named}}}
        keys += secrets.keys_in(values)
    return keys

"""The tables that only a config file or Python can give: programs, hooks, profiles, providers, prices, MCP servers."""

from collections.abc import Collection, Mapping
from typing import Any, get_args

from agentctl_core.settings import HookPoint, ToolEffect
from agentctl_core.util.json import Json
from agentctl_core.wire.dialect import DIALECTS, all_quirks
from agentctl_shell.config import validators
from agentctl_shell.config.options import OPTIONS, SECONDS, YEAR
from agentctl_shell.config.validators import Check, table_of
from agentctl_shell.errors import UsageError

_effect = validators.one_of(*get_args(ToolEffect))
_seconds = validators.number(*SECONDS)
_texts = table_of(validators.scalar_text)
_price = validators.number(0, 10**6)
_PACING = {
    "timeout": _seconds,
    "rate_limit": validators.number(1, 10**6, whole=True),
    "cache_seconds": validators.number(0, YEAR),
}
_PROGRAM: dict[str, Check] = {
    "command": validators.command,
    "description": validators.text,
    "effect": _effect,
    "schema": validators.schema,
    "category": validators.portable_name,
    **_PACING,
}
_HOOK: dict[str, Check] = {
    "on": validators.one_of(*get_args(HookPoint)),
    "command": validators.command,
    "guard": validators.boolean,
    "tools": validators.names,
    "timeout": _seconds,
}
_LOCAL_AGENT: dict[str, Check] = {"description": validators.text} | {
    name: option.check for name, option in OPTIONS.items() if option.profile
}
_REMOTE_AGENT: dict[str, Check] = {
    "description": validators.text,
    "url": validators.url,
    "token_env": validators.variable,
}
_PROVIDER: dict[str, Check] = {
    "dialect": validators.one_of(*DIALECTS),
    "base_url": validators.url,
    "key_env": lambda value, where: "" if value == "" else validators.variable(value, where),  # "" sends no key
    "key_command": validators.command,
    "key_header": validators.word,
    "headers": _texts,
    "query": _texts,
    "extra_body": validators.json_table,
    "quirks": lambda value, where: validators.list_of(validators.one_of(*all_quirks()))(value, where),
}
_PRICE: dict[str, Check] = {
    **dict.fromkeys(("input", "output", "cached_input", "cache_write"), _price),
    "context_window": OPTIONS["context_window"].check,
}
_SERVER: dict[str, Check] = {
    "command": validators.path,
    "args": validators.list_of(validators.scalar_text, or_one=False),
    "env": _texts,
    "cwd": validators.path,
    "url": validators.word,  # may be all ${VAR}
    "type": validators.word,
    "headers": _texts,
    "optional": validators.boolean,
    "disabled": validators.boolean,
    "trust_hints": validators.boolean,
    "effects": table_of(_effect),
    "accept_defaults": validators.boolean,
    "grant": validators.one_of("authorization_code", "client_credentials", "jwt_bearer"),
    "skip_issuer_check": validators.boolean,
    **dict.fromkeys(("issuer", "client_id", "redirect_uri", "client_metadata_url"), validators.word),
    **dict.fromkeys(("client_secret", "private_key", "assertion_token"), validators.text),
    "scopes": validators.list_of(validators.word),
    **_PACING,
}
_OTHER_SPELLINGS = {"serverUrl": "url", "httpUrl": "url", "transport": "type"}


def _record(value: Any, where: str, fields: Mapping[str, Check], required: Collection[str] = ()) -> Json:
    """A table with known keys. None stands for a key that is left out."""
    for key in validators.table(value, where):
        if key not in fields:
            misplaced = "An option of the whole run goes above the file's first table."
            hint = misplaced if key in OPTIONS else validators.advice(key, fields)
            raise UsageError(f"{where} has an unknown key {validators.quoted(key)}. {hint}")
    for key in required:
        if value.get(key) is None:
            raise UsageError(f"{where} needs `{key}`.")
    return {key: fields[key](each, f"{where}.{key}") for key, each in value.items() if each is not None}


def _program(value: Any, where: str) -> Json:
    defaults: Json = {"description": "", "effect": "write", "schema": {"type": "object", "properties": {}}}
    program = defaults | _record(value, where, _PROGRAM, ["command"])
    if program.get("cache_seconds") and program["effect"] != "read":
        raise UsageError(f'{where}.cache_seconds needs effect = "read": a cached call is not run.')
    if program["schema"].setdefault("type", "object") != "object":
        raise UsageError(f'{where}.schema must have type = "object": a tool\'s input is always one.')
    return program


def _hook(value: Any, where: str) -> Json:
    defaults: Json = {"guard": True, "tools": [], "timeout": 30.0}
    hook = defaults | _record(value, where, _HOOK, ["on", "command"])
    if hook["tools"] and not hook["on"].endswith("_tool"):
        raise UsageError(f"{where}.tools applies only on before_tool and after_tool.")
    return hook


def _hooks(value: Any, where: str) -> list[Json]:
    if isinstance(value, Mapping):
        raise UsageError(f"{where} must be a list: begin each hook with [[hooks]], in double brackets.")
    return list(validators.list_of(_hook, or_one=False)(value, where))


def _agent(value: Any, where: str) -> Json:
    agent = _record(value, where, _LOCAL_AGENT | _REMOTE_AGENT)
    if "url" in agent and (local := sorted(agent.keys() - _REMOTE_AGENT)):
        raise UsageError(f"{where} has a url, so its own server decides {', '.join(local)}. Remove one or the other.")
    if "token_env" in agent and "url" not in agent:
        raise UsageError(f"{where}.token_env needs a `url`.")
    return agent


def _provider(value: Any, where: str) -> Json:
    provider = _record(value, where, _PROVIDER)
    if provider.get("key_env") and "key_command" in provider:
        raise UsageError(f"{where} has both `key_env` and `key_command`. Keep one.")
    return provider


def _model_price(value: Any, where: str) -> Json:
    price = _record(value, where, _PRICE)
    if price.keys() - {"context_window"} and not {"input", "output"} <= price.keys():
        raise UsageError(f"{where} needs both `input` and `output`, in USD for a million tokens.")
    return price


def _server(value: Any, where: str) -> Json:
    if isinstance(value, Mapping) and value.get("disabled") is True:
        return {"disabled": True}  # kept, so that it switches off a lower layer's server of that name
    server = _record(value, where, _SERVER)
    server.pop("disabled", None)
    if ("command" in server) == ("url" in server):
        raise UsageError(f"{where} needs either a `command` or a `url`.")
    return server


def _shared_server(value: Any, where: str) -> Json:
    """A server in a file that other MCP clients read too, and add their own keys to."""
    if not isinstance(value, Mapping):
        raise validators.wrong(value, where, "an object")
    spelt = {ours: value[theirs] for theirs, ours in _OTHER_SPELLINGS.items() if isinstance(value.get(theirs), str)}
    spelt |= {key: each for key, each in value.items() if each != ""}
    if value.get("enabled") is False:
        spelt["disabled"] = True
    return _server({key: each for key, each in spelt.items() if key in _SERVER}, where)


def shared_servers(document: Any, where: str) -> Json:
    if isinstance(document, dict) and isinstance(document.get("mcp"), dict) and "servers" in document["mcp"]:
        document = document["mcp"]  # It is an editor's whole settings file.
    for key in ("mcpServers", "mcp_servers", "servers", "context_servers"):
        if isinstance(document, dict) and key in document:
            return dict(table_of(_shared_server)(document[key], f"{where}: {key}"))
    raise UsageError(f'{where} must hold {{"mcpServers": {{"NAME": {{"command": …}}}}}}.')


SECTIONS: dict[str, Check] = {
    "programs": table_of(_program, validators.portable_name),
    "hooks": _hooks,
    "agents": table_of(_agent, validators.portable_name),
    "providers": table_of(_provider),
    "prices": table_of(_model_price),
    "mcp_servers": table_of(_server),
}

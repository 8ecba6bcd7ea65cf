"""From PROVIDER/MODEL, the user's config and the environment to an endpoint. No I/O, and cheap to import."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import SplitResult, urlsplit

from agentctl_core.util.json import Json
from agentctl_core.wire.endpoint import Endpoint
from agentctl_shell.errors import UsageError
from agentctl_shell.models.clouds import CLOUDS
from agentctl_shell.models.presets import BEARER_VARIABLES, CHAT, PRESETS, Preset

LOCAL = "local"

_VARIABLE = r"\$\{(\w+)\}"
_SECRET_NAME = r"(?i)auth|key|token|secret|passw|cookie|credential|sig"
_HEADER_NAME = r"[\w!#$%&'*+.^`|~-]+"

Env = Mapping[str, str]


def default_model(env: Env) -> str:
    """A model of the first provider whose key is set."""
    choices = {name: preset for name, preset in PRESETS.items() if preset.default_model}
    for name, preset in choices.items():
        if _first_set(preset.key_env, env):
            return f"{name}/{preset.default_model}"
    variables = ", ".join(preset.key_env[0] for preset in choices.values())
    raise UsageError(
        "No model is chosen. Do one of these:\n"
        "  pass -m local, for a small model on this machine that needs no key\n"
        f"  pass -m PROVIDER/MODEL, where PROVIDER is one of {', '.join([*PRESETS, *CLOUDS])}\n"
        f"  set one of {variables}"
    )


def secrets(env: Env, providers: Mapping[str, Json]) -> list[str]:
    """Every provider's key, in use or not, the SDKs' custom headers, and fields that are named like secrets."""
    presets = [*PRESETS.values(), *(preset for routes in CLOUDS.values() for preset in routes.values())]
    variables = [variable for preset in presets for variable in preset.key_env]
    variables += [table["key_env"] for table in providers.values() if table.get("key_env")]
    found = [env.get(variable, "") for variable in variables]
    for variable in dict.fromkeys(preset.headers_env for preset in presets):
        found += [_without_scheme(value) for _, value in _listed_headers(env.get(variable, ""))]
    for table in providers.values():
        for name, template in (*table.get("headers", {}).items(), *table.get("query", {}).items()):
            found += _secrets_in(name, str(template), env)
    return list(dict.fromkeys(filter(None, map(str.strip, found))))


def _secrets_in(name: str, template: str, env: Env) -> Iterator[str]:
    variables = re.findall(_VARIABLE, template)
    yield from (env.get(variable, "") for variable in variables if re.search(_SECRET_NAME, f"{name} {variable}"))
    if not variables and re.search(_SECRET_NAME, name):
        yield _without_scheme(template)


def _without_scheme(value: str) -> str:
    return re.sub(r"(?i)^(bearer|basic|token) +", "", value)


def is_local(model: str) -> bool:
    return model.partition("/")[0] == LOCAL


def preset_of(model: str, providers: Mapping[str, Json]) -> Preset:
    """A table with a cloud's name and a base URL is the user's own provider, such as a gateway to that cloud."""
    provider, _, name = model.partition("/")
    if provider not in CLOUDS or "base_url" in providers.get(provider, {}):
        return PRESETS.get(provider, Preset())
    return next(preset for pattern, preset in CLOUDS[provider].items() if re.search(pattern, name))


def key_command(model: str, providers: Mapping[str, Json]) -> tuple[str, ...]:
    """The program that prints the key, if there is one."""
    table = providers.get(model.partition("/")[0], {})
    return tuple(table.get("key_command") or (() if "key_env" in table else preset_of(model, providers).key_command))


def resolve(model: str, *, base_url: str | None, providers: Mapping[str, Json], env: Env) -> Endpoint:
    """The endpoint of PROVIDER/MODEL. It has no key yet if a command gives that, and `local` has no URL either."""
    provider, _, name = model.partition("/")
    if provider in (LOCAL, *PRESETS, *CLOUDS, *providers):
        if provider != LOCAL and not name.strip():
            raise UsageError(f"{model!r} names no model. Write {provider}/MODEL; `agentctl models` lists them.")
        if not name.isprintable():
            raise UsageError(f"The model name {name!r} holds a control character. Remove it.")
    return resolve_provider(model, base_url=base_url, providers=providers, env=env)


def resolve_provider(model: str, *, base_url: str | None, providers: Mapping[str, Json], env: Env) -> Endpoint:
    """The same, but the model's name may be left out."""
    provider = model.partition("/")[0]
    if provider == LOCAL:
        if base_url:
            raise UsageError("`local` starts its own server. For one of yours, use -m llamacpp/MODEL with --base-url.")
        return Endpoint(CHAT, "", quirks=frozenset({"max_tokens"}))
    if provider not in (known := [LOCAL, *PRESETS, *CLOUDS, *providers]):
        raise UsageError(_unknown(provider, known))
    preset, table = preset_of(model, providers), providers.get(provider, {})
    url = _base_url(provider, preset, base_url or table.get("base_url"), env)
    variables = _key_variables(model, providers)
    variable = _first_set(variables, env)
    is_vendors = url.rstrip("/") == preset.base_url or preset.locate
    if (
        variables
        and not variable
        and not base_url
        and (table.get("key_env") or (is_vendors and not preset.self_hosted))
    ):
        remedy = f"set {' or '.join(variables)}, or key_command in [providers.{provider}]"
        raise UsageError(f"{provider} needs a key: {remedy}. With no key, try -m local.")
    # Microsoft's services take a token only as a bearer, and a key only in their own header.
    is_token = variable in BEARER_VARIABLES or ("key_command" in table and provider in ("azure", "foundry"))
    headers = _headers(provider, preset, table, env)
    for name in (*headers, table.get("key_header") or "authorization"):
        if not re.fullmatch(_HEADER_NAME, name, re.ASCII):
            raise UsageError(f"{name!r} can't be the name of a header. Correct it in [providers.{provider}].")
    return Endpoint(
        dialect=table.get("dialect", preset.dialect),
        base_url=_versioned(url, preset.version_env, env),
        key=_header_value(env[variable], variable) if variable else None,
        headers=headers,
        query=_expanded(table.get("query", {}), provider, env),
        extra_body=table.get("extra_body", {}),
        key_header=table.get("key_header", None if is_token else preset.key_header),
        quirks=frozenset(table.get("quirks", preset.quirks)),
        on_vertex=preset.on_vertex,
    )


def _headers(provider: str, preset: Preset, table: Json, env: Env) -> dict[str, str]:
    headers = {name: env[each] for name, each in preset.header_env.items() if env.get(each)}
    for name, value in _listed_headers(env.get(preset.headers_env, "")):
        if not re.fullmatch(_HEADER_NAME, name, re.ASCII):  # It is not shown, as it may be part of a key.
            raise UsageError(f"{preset.headers_env} holds a wrong header name. Write one `Name: value` a line.")
        headers[name] = value
    headers |= _expanded(table.get("headers", {}), provider, env)
    return {name: _header_value(value, f"The header {name} of {provider}") for name, value in headers.items()}


def _listed_headers(lines: str) -> list[tuple[str, str]]:
    parts = (line.partition(":") for line in lines.split("\n"))
    return [(name.strip().lower(), value.strip()) for name, colon, value in parts if colon]


def _versioned(url: str, variable: str, env: Env) -> str:
    """A version in the URL wins over the variable's."""
    base, mark, query = url.partition("?")
    if not (version := env.get(variable, "").strip()) or re.search(r"/v\d\w*(/|$)", urlsplit(base).path):
        return url
    if not re.fullmatch(r"beta|v\d+((alpha|beta)\d*)?", version):
        raise UsageError(f"{variable} is {version!r}. Give a version such as v1 or v1beta.")
    return f"{base.rstrip('/')}/{'v1beta' if version == 'beta' else version}{mark}{query}"


def key_remedy(model: str, providers: Mapping[str, Json], env: Env) -> str:
    """What to do when the provider has turned a request away as unauthorised."""
    if command := key_command(model, providers):
        return f"Check the key that {command[0]} prints, and what it is allowed to use."
    variables = _key_variables(model, providers)
    if variable := _first_set(variables, env):
        return f"Check the key in {variable}."
    if variables:
        return f"No key was sent: set {' or '.join(variables)}."
    return f"Check key_env and headers in [providers.{model.partition('/')[0]}]."


def _key_variables(model: str, providers: Mapping[str, Json]) -> tuple[str, ...]:
    table = providers.get(model.partition("/")[0], {})
    if table.keys() & {"key_env", "key_command"}:
        return () if "key_command" in table or not table["key_env"] else (table["key_env"],)
    return preset_of(model, providers).key_env


def _first_set(variables: tuple[str, ...], env: Env) -> str | None:
    return next((variable for variable in variables if env.get(variable, "").strip()), None)


def _unknown(provider: str, known: list[str]) -> str:
    from difflib import get_close_matches

    hint = "".join(f" Did you mean {close}?" for close in get_close_matches(provider.lower(), known, 1))
    return (
        f"There is no provider {provider!r}.{hint} A model is written PROVIDER/MODEL. The providers are "
        f"{', '.join(dict.fromkeys(known))}; a [providers.NAME] table in the config adds one."
    )


def _base_url(provider: str, preset: Preset, given: str | None, env: Env) -> str:
    if given:
        checked_url(given.strip(), f"The base URL of {provider}")
        return given.strip()
    if preset.locate:
        checked_url(url := preset.locate(env), f"The base URL of {provider}")
        return url
    if url := env.get(preset.url_env, "").strip().rstrip("/"):
        if preset.self_hosted and "://" not in url:  # OLLAMA_HOST is HOST or HOST:PORT
            url = f"http://{url}" if re.search(r":\d+$", url) else f"http://{url}:{urlsplit(preset.base_url).port}"
        suffix = "" if re.search(r"/v1\w*$", url) else preset.url_suffix
        checked_url(url + suffix, preset.url_env)
        return url + suffix
    if not preset.base_url:
        remedy = f"set {preset.url_env}" if preset.url_env else f"add base_url to [providers.{provider}]"
        raise UsageError(f"{provider} has no base URL: {remedy}, or pass --base-url.")
    return preset.base_url


def checked_url(url: str, what: str) -> SplitResult:
    if re.match(r"[^/]*(//)?[^/]*@", url):
        raise UsageError(f"{what} holds a user name or password, which would be stored. Send it in a header instead.")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.port != 0 and (parts.hostname or "").encode("idna")
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or " " in url or "#" in url:
        raise UsageError(f"{what} is {url!r}. Give an http or https URL, such as http://localhost:8080/v1.")
    return parts


def _expanded(templates: Json, provider: str, env: Env) -> dict[str, str]:
    def value_of(match: re.Match[str]) -> str:
        if match[1] not in env:
            raise UsageError(f"[providers.{provider}] uses the variable {match[1]}, which is not set. Set it.")
        return env[match[1]].strip()

    return {name: re.sub(_VARIABLE, value_of, str(template)) for name, template in templates.items()}


def _header_value(value: str, what: str) -> str:
    value = value.strip()
    if not (value.isascii() and value.isprintable()):
        raise UsageError(f"{what} holds a line break or a character outside ASCII, which no header can. Set it anew.")
    return value

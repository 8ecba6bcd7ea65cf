"""Bedrock, Vertex and Foundry. The model's name chooses a route, and the SDKs' variables say where it is."""

import re
from collections.abc import Callable, Mapping

from attrs import evolve

from agentctl_shell.errors import UsageError
from agentctl_shell.models.presets import CHAT, Preset

Env = Mapping[str, str]

_RESPONSES = "openai-responses"
_PROFILE = r"^(global|us|us-gov|eu|apac|jp|au|ca)\."  # An inference profile is served by bedrock-runtime alone.


def _needed(what: str, env: Env, *variables: str, default: str = "") -> str:
    """The value becomes part of a URL that gets the key, so it may hold nothing that leads elsewhere."""
    pattern = r"[\w-][\w.:-]*" if what == "project" else r"[A-Za-z0-9-]+"
    for variable in variables:
        if value := env.get(variable, "").strip():
            if not re.fullmatch(pattern, value, re.ASCII):
                raise UsageError(f"{variable} is {value!r}, which is not the name of a {what}. Correct it.")
            return value
    if not default:
        raise UsageError(f"No {what} is chosen: set {' or '.join(variables)}.")
    return default


def _root(env: Env, variable: str) -> str:
    return env.get(variable, "").strip().rstrip("/")


def _bedrock(variable: str, url: str) -> Callable[[Env], str]:
    return lambda env: _root(env, variable) or url.format(_needed("region", env, "AWS_REGION", "AWS_DEFAULT_REGION"))


def _vertex_host(location: str, multi_regions: tuple[str, ...] = ("us", "eu")) -> str:
    if location in multi_regions:
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{'' if location == 'global' else f'{location}-'}aiplatform.googleapis.com"


def _vertex_claude(env: Env) -> str:
    project = _needed("project", env, "ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")
    region = _needed("region", env, "CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION")
    root = _root(env, "ANTHROPIC_VERTEX_BASE_URL") or f"{_vertex_host(region)}/v1"
    return f"{root}/projects/{project}/locations/{region}/publishers/anthropic"


def _vertex_openai(env: Env) -> str:
    project = _needed("project", env, "GOOGLE_CLOUD_PROJECT")
    region = _needed("region", env, "GOOGLE_CLOUD_LOCATION")
    host = _vertex_host(region, multi_regions=())  # OpenAI's SDK gives those no hosts of their own.
    return f"{host}/v1/projects/{project}/locations/{region}/publishers/openai/v1"


def _vertex_gemini(env: Env) -> str:
    project = _needed("project", env, "GOOGLE_CLOUD_PROJECT")
    region = _needed("region", env, "GOOGLE_CLOUD_LOCATION", default="global")
    version = _needed("version", env, "GOOGLE_GENAI_API_VERSION", default="beta")
    root = (
        f"{_root(env, 'GOOGLE_VERTEX_BASE_URL') or _vertex_host(region)}/{'v1beta1' if version == 'beta' else version}"
    )
    return f"{root}/projects/{project}/locations/{region}/publishers/google"


def _foundry(env: Env) -> str:
    if root := _root(env, "ANTHROPIC_FOUNDRY_BASE_URL"):
        return root
    return f"https://{_needed('resource', env, 'ANTHROPIC_FOUNDRY_RESOURCE')}.services.ai.azure.com/anthropic"


_MANTLE, _RUNTIME = "https://bedrock-mantle.{}.api.aws", "https://bedrock-runtime.{}.amazonaws.com"
_BEDROCK = Preset(key_env=("AWS_BEARER_TOKEN_BEDROCK",), seller="aws", lists_models=False)
_BEDROCK_CLAUDE = evolve(_BEDROCK, dialect="anthropic", headers_env="ANTHROPIC_CUSTOM_HEADERS")
_VERTEX = Preset(
    key_command=("gcloud", "auth", "print-access-token"),
    header_env={"x-goog-user-project": "GOOGLE_CLOUD_QUOTA_PROJECT"},
    seller="google",
    on_vertex=True,
    lists_models=False,
)

# Each cloud's routes, by a pattern for the model's name. The first that matches is taken.
CLOUDS: dict[str, dict[str, Preset]] = {
    "bedrock": {
        _PROFILE + r"anthropic\.": evolve(
            _BEDROCK_CLAUDE, key_header="x-api-key", locate=_bedrock("", f"{_RUNTIME}/anthropic")
        ),
        r"^anthropic\.|claude": evolve(
            _BEDROCK_CLAUDE, locate=_bedrock("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", f"{_MANTLE}/anthropic")
        ),
        _PROFILE + r"openai\.": evolve(
            _BEDROCK, dialect=_RESPONSES, locate=_bedrock("AWS_BEDROCK_BASE_URL", f"{_RUNTIME}/openai/v1")
        ),
        r"^openai\.(?!gpt-oss)": evolve(
            _BEDROCK, dialect=_RESPONSES, locate=_bedrock("AWS_BEDROCK_BASE_URL", f"{_MANTLE}/openai/v1")
        ),
        "": evolve(_BEDROCK, dialect=CHAT, lists_models=True, locate=_bedrock("", f"{_MANTLE}/v1")),
    },
    "vertex": {
        "^claude": evolve(_VERTEX, dialect="anthropic", headers_env="ANTHROPIC_CUSTOM_HEADERS", locate=_vertex_claude),
        "^gpt": evolve(_VERTEX, dialect=_RESPONSES, locate=_vertex_openai),
        "": evolve(_VERTEX, dialect="gemini", locate=_vertex_gemini),
    },
    "foundry": {
        "": Preset(
            "anthropic",
            key_env=("ANTHROPIC_FOUNDRY_API_KEY",),
            key_header="x-api-key api-key",
            headers_env="ANTHROPIC_CUSTOM_HEADERS",
            seller="anthropic",
            lists_models=False,
            locate=_foundry,
        ),
    },
}

"""The providers that need no config."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

from attrs import evolve, frozen

CHAT = "openai-chat"
_NOTHING: Mapping[str, Any] = MappingProxyType({})


@frozen(eq=False, repr=False)
class Preset:
    dialect: str = CHAT
    base_url: str = ""
    key_env: tuple[str, ...] = ()  # the first that is set wins
    url_env: str = ""
    url_suffix: str = ""  # what the vendor leaves out of that variable's value
    key_header: str | None = None
    header_env: Mapping[str, str] = _NOTHING  # headers that are sent if their variable is set
    headers_env: str = ""  # a variable with more headers, one `Name: value` a line
    version_env: str = ""
    quirks: tuple[str, ...] = ()
    seller: str | None = None  # its id in genai-prices
    default_model: str = ""
    self_hosted: bool = False  # needs no key and has no price
    locate: Callable[[Mapping[str, str]], str] | None = None  # a cloud's base URL, from its variables
    key_command: tuple[str, ...] = ()
    on_vertex: bool = False
    lists_models: bool = True


_OPENAI = Preset(
    "openai-responses",
    "https://api.openai.com/v1",
    ("OPENAI_API_KEY",),
    "OPENAI_BASE_URL",
    header_env={"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"},
    headers_env="OPENAI_CUSTOM_HEADERS",
    seller="openai",
)


def _self_hosted(port: int, key_env: str) -> Preset:
    return Preset(CHAT, f"http://localhost:{port}/v1", (key_env,), quirks=("max_tokens",), self_hosted=True)


# With no model named, the first of these whose key is set is used.
PRESETS = {
    "anthropic": Preset(
        "anthropic",
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "ANTHROPIC_BASE_URL",
        headers_env="ANTHROPIC_CUSTOM_HEADERS",
        seller="anthropic",
        default_model="claude-sonnet-5-5",
    ),
    "openai": evolve(_OPENAI, default_model="gpt-6.2-sol"),
    "openai-chat": evolve(_OPENAI, dialect=CHAT, quirks=("schema_with_tools", "pdf")),
    "gemini": Preset(
        "gemini",
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL",
        version_env="GOOGLE_GENAI_API_VERSION",
        seller="google",
        default_model="gemini-3.8-flash",
    ),
    "openrouter": Preset(
        CHAT,
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        quirks=("max_tokens", "claude_cache", "reported_cost"),
        seller="openrouter",
        default_model="anthropic/claude-sonnet-5.5",
    ),
    "groq": Preset(
        CHAT,
        "https://api.groq.com/openai/v1",
        ("GROQ_API_KEY",),
        quirks=("no_reasoning_echo",),
        seller="groq",
        default_model="openai/gpt-oss-120b",
    ),
    "deepseek": Preset(
        CHAT,
        "https://api.deepseek.com",
        ("DEEPSEEK_API_KEY",),
        quirks=("max_tokens", "echo_reasoning", "no_schema"),
        seller="deepseek",
        default_model="deepseek-flash",
    ),
    "mistral": Preset(
        CHAT,
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        quirks=("max_tokens", "short_ids", "no_stream_options", "no_reasoning_echo", "assistant_after_tool"),
        seller="mistral",
        default_model="mistral-large-latest",
    ),
    "xai": Preset(CHAT, "https://api.x.ai/v1", ("XAI_API_KEY",), seller="x-ai", default_model="grok-4.7"),
    "azure": Preset(
        "openai-responses",
        "",
        ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
        "AZURE_OPENAI_ENDPOINT",
        "/openai/v1",
        key_header="api-key",
        headers_env="OPENAI_CUSTOM_HEADERS",
        seller="azure",
    ),
    "ollama": evolve(_self_hosted(11434, "OLLAMA_API_KEY"), url_env="OLLAMA_HOST", url_suffix="/v1"),
    "llamacpp": _self_hosted(8080, "LLAMA_API_KEY"),
    "vllm": _self_hosted(8000, "VLLM_API_KEY"),
    "lmstudio": _self_hosted(1234, "LM_API_TOKEN"),
}

BEARER_VARIABLES = ("AZURE_OPENAI_AD_TOKEN",)  # sent as bearer tokens, whatever the preset's key header

import pytest
from attrs import evolve

from agentctl_core.wire.dialect import DIALECTS, all_quirks
from agentctl_core.wire.endpoint import Endpoint
from agentctl_shell.errors import UsageError
from agentctl_shell.models.presets import PRESETS
from agentctl_shell.models.providers import default_model, key_command, resolve, secrets
from agentctl_shell.sessions.doctor import diagnose

GATEWAY = {
    "dialect": "anthropic",
    "base_url": "https://gateway.test/v1",
    "key_env": "GATE_KEY",
    "key_header": "x-api-key",
    "headers": {"x-team": "${TEAM}", "x-auth": "Bearer ${SECOND}"},
    "query": {"version": "1"},
    "extra_body": {"a": 1},
    "quirks": ["no_cache_control"],
}
GATEWAY_ENV = {"GATE_KEY": "gate-key", "TEAM": "platform", "SECOND": "second-key"}


def endpoint(model, base_url=None, providers=None, **env):
    return resolve(model, base_url=base_url, providers=providers or {}, env=env)


def test_presets_name_real_dialects_and_quirks():
    assert all(preset.dialect in DIALECTS and set(preset.quirks) <= set(all_quirks()) for preset in PRESETS.values())


def test_the_default_model_follows_the_key_that_is_set():
    assert default_model({"GEMINI_API_KEY": "k", "OPENAI_API_KEY": " "}).startswith("gemini/")
    with pytest.raises(UsageError, match=r"(?s)-m local.*OPENAI_API_KEY"):
        default_model({})


@pytest.mark.parametrize(
    ("provider", "variable", "value", "url"),
    [
        ("openai", "OPENAI_BASE_URL", "https://a.test/x/", "https://a.test/x"),
        ("anthropic", "ANTHROPIC_BASE_URL", "https://a.test/", "https://a.test"),
        ("gemini", "GOOGLE_GEMINI_BASE_URL", "https://a.test/v1beta", "https://a.test/v1beta"),
        ("azure", "AZURE_OPENAI_ENDPOINT", "https://a.test/", "https://a.test/openai/v1"),
        ("ollama", "OLLAMA_HOST", "box", "http://box:11434/v1"),
        ("ollama", "OLLAMA_HOST", "box:1", "http://box:1/v1"),
    ],
)
def test_the_vendors_url_variables(provider, variable, value, url):
    assert endpoint(f"{provider}/m", **{variable: value}).base_url == url
    assert endpoint(f"{provider}/m", "http://flag.test", **{variable: value}).base_url == "http://flag.test"


def test_keys():
    assert endpoint("gemini/m", GOOGLE_API_KEY=" wins\r\n", GEMINI_API_KEY="loses").key == "wins"
    assert endpoint("openai/m", "http://a.test").key is None
    assert endpoint("vllm/org/m", OPENAI_API_KEY="not for vllm").key is None
    assert endpoint("azure/m", "http://a.test", AZURE_OPENAI_API_KEY="k").key_header == "api-key"
    assert endpoint("azure/m", "http://a.test", AZURE_OPENAI_AD_TOKEN="k").key_header is None


def test_a_provider_of_your_own():
    headers = {"x-team": "platform", "x-auth": "Bearer second-key"}
    assert endpoint("gate/m", None, {"gate": GATEWAY}, **GATEWAY_ENV) == Endpoint(
        "anthropic", GATEWAY["base_url"], "gate-key", headers, {"version": "1"}, {"a": 1}, "x-api-key",
        frozenset({"no_cache_control"}),
    )  # fmt: skip


def test_a_table_overrides_only_its_own_fields_of_a_preset():
    plain = endpoint("mistral/m", MISTRAL_API_KEY="a")
    assert endpoint("mistral/m", None, {"mistral": {"key_env": "K"}}, K="b") == evolve(plain, key="b")


@pytest.mark.parametrize(
    ("model", "url", "env", "message"),
    [
        ("antropic/m", None, {}, "Did you mean anthropic"),
        ("gpt-6", None, {}, "PROVIDER/MODEL"),
        ("openai", None, {}, "names no model"),
        ("openai/a\nb", None, {}, "control character"),
        ("openai/m", None, {}, "set OPENAI_API_KEY"),
        ("openai/m", None, {"OPENAI_API_KEY": "hunter2\nx"}, "OPENAI_API_KEY holds"),
        ("openai/m", None, {"OPENAI_API_KEY": "“hunter2”"}, "OPENAI_API_KEY holds"),
        ("openai/m", None, {"OPENAI_BASE_URL": "nope"}, "OPENAI_BASE_URL is"),
        ("openai/m", "https://me:hunter2@a.test", {}, "password"),
        ("azure/m", None, {}, "AZURE_OPENAI_ENDPOINT"),
        ("local", "http://a.test", {}, "its own server"),
        ("gate/m", None, {}, "set GATE_KEY"),
        ("gate/m", None, {"GATE_KEY": "hunter2"}, "TEAM, which is not set"),
        ("gate/m", None, {**GATEWAY_ENV, "TEAM": "a\r\nb: c"}, "x-team"),
        *(
            ("openai/m", url, {}, "http or https URL")
            for url in ("a.test:80", "ftp://a", "http://", "http://a:x", "http://a:99999", "http://[", "http://a..b")
        ),
    ],
)
def test_bad_input_is_refused_without_showing_a_key(model, url, env, message):
    with pytest.raises(UsageError, match=message) as refusal:
        endpoint(model, url, {"gate": GATEWAY}, **env)
    assert "hunter2" not in str(refusal.value)


def test_secrets_are_all_keys_and_what_is_named_like_one():
    providers = {"gate": GATEWAY, "b": {"headers": {"Authorization": "Bearer literal"}, "query": {"sig": "signed"}}}
    found = secrets({**GATEWAY_ENV, "XAI_API_KEY": "unused", "HOME": "/home"}, providers)
    assert sorted(found) == ["gate-key", "literal", "second-key", "signed", "unused"]


def test_the_manual_lists_every_preset_and_quirk(pytestconfig):
    lines = (pytestconfig.rootpath / "docs/providers.md").read_text().splitlines()
    for name, preset in PRESETS.items():
        row = next(line for line in lines if line.startswith(f"| `{name}` |"))
        assert all(fact in row for fact in (*preset.key_env, preset.url_env, preset.base_url, preset.default_model))
    assert [quirk for quirk in all_quirks() if not any(line.startswith(f"| `{quirk}` |") for line in lines)] == []


def test_the_sdks_variables_for_headers_and_versions():
    env = {"OPENAI_CUSTOM_HEADERS": "X-A: Bearer b:c\r\nskipped\nX-B: loses", "GOOGLE_GENAI_API_VERSION": "beta"}
    own = {"openai": {"headers": {"x-b": "wins"}}}
    assert endpoint("openai/m", "http://a.test", own, **env).headers == {"x-a": "Bearer b:c", "x-b": "wins"}
    assert (endpoint("groq/m", "http://a.test", **env).headers, secrets(env, {})) == ({}, ["b:c", "loses"])
    assert endpoint("gemini/m", "http://v1.test/?a=1", **env).base_url == "http://v1.test/v1beta?a=1"
    assert endpoint("gemini/m", "http://a.test/v1", **env).base_url == "http://a.test/v1"


def test_a_gateway_that_is_named_like_a_cloud_stays_as_configured():
    own = {"vertex": {"base_url": "http://a.test/v1"}}
    assert (endpoint("vertex/claude", None, own), key_command("vertex/claude", own)) == (
        Endpoint("openai-chat", "http://a.test/v1"),
        (),
    )


def test_doctor_checks_a_scripts_file_and_asks_for_no_key(user, monkeypatch):
    for name, value in user.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(user.workspace)

    def failed(reply):
        model = f"script/{user.write('s.jsonl', reply)}"
        return {each.check for each in diagnose({"model": model, "fallback_model": model}) if each.status == "fail"}

    assert failed('{"text": "Hi"}') == set()
    assert failed("Hi") == {"key", "fallback"}

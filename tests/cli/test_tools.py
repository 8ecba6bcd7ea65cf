"""`tools`, `models` and `doctor`."""

import socket

import pytest

from support.model import Rejection


def statuses(ran):
    return {finding["check"]: finding["status"] for finding in ran.events()}


def test_tools_lists_what_a_run_would_offer(user):
    config = user.write("c.toml", '[tools.lookup]\ncommand = ["true"]\ndescription = "Looks"\neffect = "read"')
    offered = {tool["name"]: tool["effect"] for tool in user("tools", "--json", "--config", config).events()}
    assert list(offered) == ["read", "write", "edit", "grep", "find", "bash", "process", "lookup"]
    assert (offered["bash"], offered["lookup"]) == ("write", "read")
    assert [line.split()[0] for line in user("tools", "--tools", "search").out.splitlines()] == ["grep", "find"]
    assert "create_artifact" in user("tools", "--all").out


def test_models_lists_names_that_m_takes(user, model):
    assert user("models").out == "openai-chat/m\n"
    assert user("models", "vllm", "--base-url", model.url).out == "vllm/m\n"
    assert user("models", "olama").code == 2


def test_doctor_passes_a_sound_set_up_and_leaves_no_session(user):
    ran = user("doctor", "--json")
    assert (ran.code, set(statuses(ran).values())) == (0, {"pass"}) and " ms" in ran.out
    assert not any((user.state / "sessions").iterdir())


def test_doctor_names_each_fault_with_a_remedy(user):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        ran = user("doctor", "--json", "--base-url", url, "--store", "note.txt")
    failed = {finding["check"] for finding in ran.events() if finding["status"] == "fail" and finding["remedy"]}
    assert (ran.code, failed) == (1, {"provider", "store"})
    assert statuses(user("doctor", "--json", "--config", user.write("c.toml", "modle = 1"))) == {"config": "fail"}
    assert statuses(user("doctor", "--json", "-m", "openai-chat/other"))["provider"] == "inconclusive"
    del user.env["AGENTCTL_BASE_URL"]
    assert statuses(user("doctor", "--json"))["key"] == "fail"


def test_doctor_checks_the_fallback_too(user):
    def fallback(name):
        return statuses(user("doctor", "--json", "--config", user.write("c.toml", f'fallback_model = "{name}"')))[
            "fallback"
        ]

    assert (fallback("openai-chat/other"), fallback("nowhere/m")) == ("pass", "fail")


@pytest.mark.parametrize(("disabled", "status"), [("false", "fail"), ("true", "pass")])
def test_doctor_asks_for_the_otel_extra_only_if_tracing_is_on(user, disabled, status):
    user.write("sitecustomize.py", "import sys\nsys.modules['opentelemetry'] = None\n")
    user.env |= {"PYTHONPATH": str(user.folder), "OTEL_EXPORTER_OTLP_ENDPOINT": user.env["AGENTCTL_BASE_URL"]}
    user.env["OTEL_SDK_DISABLED"] = disabled
    assert statuses(user("doctor", "--json"))["extras"] == status


def test_a_rejection_names_what_to_check(user, model):
    model.will(Rejection(401), Rejection(401), Rejection(404))
    assert "No key was sent: set OPENAI_API_KEY." in user("run", "Hi").err
    user.env["OPENAI_API_KEY"] = "a-key-that-is-wrong"
    assert "Check the key in OPENAI_API_KEY." in user("run", "Hi").err
    assert f"{model.url}/chat/completions" in user("run", "Hi").err


def test_a_path_that_the_system_refuses_is_no_internal_error(user):
    ran = user("replay", "x" * 300)
    assert ran.code and "File name too long" in ran.err

"""What the OTEL_* variables and TRACEPARENT ask for."""

import re
from collections.abc import Mapping

from attrs import evolve

from agentctl_shell.ports import Environment


def setting(env: Mapping[str, str], name: str) -> str:
    """An option of the exporter. The variable for traces beats the one for all signals."""
    return env.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}", "").strip() or env.get(f"OTEL_EXPORTER_OTLP_{name}", "").strip()


def is_wanted(env: Mapping[str, str]) -> bool:
    is_disabled = env.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    exporters = env.get("OTEL_TRACES_EXPORTER", "").strip().lower() or "otlp"
    return bool(setting(env, "ENDPOINT")) and not is_disabled and "otlp" in exporters


def traceparent(env: Mapping[str, str]) -> str:
    """The caller's span in W3C's form, or "" if there is no valid one."""
    if not (given := env.get("TRACEPARENT", "").strip()):
        return ""
    found = re.fullmatch(r"(?!ff)[0-9a-f]{2}-((?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2})(-.*)?", given)
    return f"00-{found[1]}" if found else ""


def called_from(trace: str, environment: Environment) -> Environment:
    """For one run of a server or a worker, whose caller's traceparent came with the request."""
    return evolve(environment, env={**environment.env, "TRACEPARENT": trace}) if trace else environment


def header_values(env: Mapping[str, str]) -> list[str]:
    """The values of the OTLP headers, as written and as sent. They are keys, whether or not tracing is on."""
    lists = [env.get(f"OTEL_EXPORTER_OTLP_{signal}HEADERS", "") for signal in ("", "TRACES_", "METRICS_", "LOGS_")]
    if not any(lists):
        return []
    from urllib.parse import unquote

    written = [header.partition("=")[2].strip() for each in lists for header in each.split(",")]
    sent = [unquote(value) for value in written]
    return [*written, *sent, *(value.partition(" ")[2] for value in sent)]  # the last without "Bearer"

"""The checks of `doctor`. None calls a model, so none costs money."""

import asyncio
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from attrs import evolve, frozen

from agentctl_shell.config import Options, load_options
from agentctl_shell.errors import AgentctlError, Unavailable
from agentctl_shell.http.errors import shown_url
from agentctl_shell.models import providers
from agentctl_shell.models.builtin import built_in, check_built_in
from agentctl_shell.models.client import NoModelList
from agentctl_shell.ports import Environment
from agentctl_shell.sessions.discovery import offered_tools
from agentctl_shell.sessions.setup import model_client, redactor_for
from agentctl_shell.stores.memory import MemoryStore
from agentctl_shell.stores.registry import open_store
from agentctl_shell.telemetry import variables as telemetry
from agentctl_shell.tools import selection

# Each extra, and a module that it brings.
EXTRAS = {
    "local": "gguf", "mcp": "mcp", "otel": "opentelemetry.sdk", "redis": "redis", "s3": "obstore",
    "temporal": "temporalio", "a2a": "a2a", "acp": "acp", "pdf": "pypdf", "memory": "onnxruntime",
    "web": "markdownify",
}  # fmt: skip


@frozen
class Diagnosis:
    check: str
    status: Literal["pass", "fail", "inconclusive"]
    detail: str
    remedy: str = ""


def diagnose(given: Mapping[str, Any]) -> list[Diagnosis]:
    notices: list[str] = []
    environment = Environment(MemoryStore(), os.environ, Path.cwd(), notices.append)
    try:
        options = load_options(given, env=environment.env, cwd=environment.cwd, notify=notices.append)
    except AgentctlError as error:
        return [Diagnosis("config", "fail", str(error), "Mend it, then run doctor again for the other checks.")]
    files = ", ".join(str(path) for path in options.config_files if path.is_file()) or "no config file"
    config = Diagnosis("config", "inconclusive" if notices else "pass", files, " ".join(notices))
    findings = [config, *asyncio.run(_live_checks(environment, options, given)), _extras(environment, options)]
    redactor = redactor_for(environment, options)
    return [evolve(each, detail=redactor.text(each.detail)) for each in findings]


async def _live_checks(environment: Environment, options: Options, given: Mapping[str, Any]) -> list[Diagnosis]:
    return [
        *await _model(environment, options),
        *_fallback(environment, options),
        await _tools(environment, given),
        *await _store(environment, options),
    ]


def _is_built_in(model: str, options: Options) -> bool:
    return bool(built_in(model)) and model.partition("/")[0] not in options.providers


async def _model(environment: Environment, options: Options) -> list[Diagnosis]:
    try:
        model = options.model or providers.default_model(environment.env)
        if _is_built_in(model, options):
            check_built_in(model)
            return [Diagnosis("key", "pass", f"{model} needs no key and no provider")]
        endpoint = providers.resolve(model, base_url=options.base_url, providers=options.providers, env=environment.env)
    except AgentctlError as error:
        unchecked = Diagnosis("provider", "inconclusive", "not tried", "Mend the model's name or its key first.")
        return [
            Diagnosis("key", "fail", str(error), "Set what is missing, or choose another model with -m."),
            unchecked,
        ]
    source = "a key is set" if endpoint.key else "no key is set, and the server may need none"
    if command := providers.key_command(model, options.providers):  # The provider's check runs it.
        source = f"{command[0]} gives the key"
    key = Diagnosis("key", "pass", f"{model}: {source}")
    if providers.is_local(model):
        return [
            key,
            Diagnosis(
                "provider", "inconclusive", "the local server starts with a run", "Try: agentctl run -m local Hi"
            ),
        ]
    return [key, await _provider(environment, options, model, shown_url(endpoint.base_url))]


def _fallback(environment: Environment, options: Options) -> list[Diagnosis]:
    """Only its name and key: a run refuses to start without them."""
    if not (model := options.fallback_model):
        return []
    try:
        is_same = (
            model.partition("/")[0] == (options.model or providers.default_model(environment.env)).partition("/")[0]
        )
        base_url = options.base_url if is_same else None
        if _is_built_in(model, options):
            check_built_in(model)
        else:
            providers.resolve(model, base_url=base_url, providers=options.providers, env=environment.env)
    except AgentctlError as error:
        return [Diagnosis("fallback", "fail", str(error), "Mend it, or take fallback_model out of the config.")]
    return [Diagnosis("fallback", "pass", f"{model} is set up")]


async def _provider(environment: Environment, options: Options, model: str, url: str) -> Diagnosis:
    provider, _, name = model.partition("/")
    async with model_client(environment, options, redactor_for(environment, options), model=model) as client:
        started = time.perf_counter()
        try:
            names = await client.list_models(provider)
        except Unavailable as error:
            return Diagnosis("provider", "fail", str(error), "Check the URL, the network and any proxy, or try later.")
        except NoModelList:
            return Diagnosis("provider", "inconclusive", f"{url} has no list of models", "Check the URL, or try a run.")
        except AgentctlError as error:
            return Diagnosis("provider", "fail", str(error), "Check the key and the base URL.")
    answered = f"{url} listed {len(names)} models in {(time.perf_counter() - started) * 1000:.0f} ms"
    if name.removeprefix("models/") in names or f"{name}:latest" in names:  # as Gemini and Ollama let one write it
        return Diagnosis("provider", "pass", answered)
    return Diagnosis("provider", "inconclusive", f"{answered}, but not {name}", "`agentctl models` lists their names.")


async def _tools(environment: Environment, given: Mapping[str, Any]) -> Diagnosis:
    try:
        return Diagnosis("tools", "pass", f"{len(await offered_tools(environment, given))} on offer")
    except AgentctlError as error:
        return Diagnosis("tools", "fail", str(error), "Mend that tool or server, or take it out of the config.")


async def _store(environment: Environment, options: Options) -> list[Diagnosis]:
    """A lease, a letter written durably and read back: all gone with the lease, since nothing is journalled."""
    probe = f"doctor-{os.urandom(8).hex()}"
    try:
        store = open_store(options.store, environment.env)
        try:
            lease = await store.acquire(probe, create=True)
            try:
                await store.discard(probe, await store.post(probe, b"{}"))
                await lease.sync()
            finally:
                await lease.release()
            own = [Diagnosis(*each) for each in await store.checks()]
        finally:
            await store.close()
    except AgentctlError as error:
        return [Diagnosis("store", "fail", str(error), "Mend it, or name another with --store or AGENTCTL_HOME.")]
    return [Diagnosis("store", "pass", f"{store.location} locks, writes and syncs"), *own]


def _is_installed(module: str) -> bool:
    with suppress(ImportError):
        return find_spec(module) is not None
    return False


def _extras(environment: Environment, options: Options) -> Diagnosis:
    needs = {
        "local": providers.is_local(options.model or ""),
        "mcp": bool(options.mcp_servers),
        "otel": telemetry.is_wanted(environment.env),
        "redis": (options.store or "").startswith("redis"),
        "web": selection.requests(options.tools, "web"),
        "a2a": any("url" in agent for agent in options.agents.values()),
    }
    absent = [extra for extra, module in EXTRAS.items() if not _is_installed(module)]
    if missing := ",".join(extra for extra in absent if needs.get(extra)):
        return Diagnosis("extras", "fail", f"needed and missing: {missing}", f'In a clone: pip install ".[{missing}]"')
    installed = ", ".join(extra for extra in EXTRAS if extra not in absent) or "none"
    return Diagnosis(
        "extras", "pass", f"installed: {installed}" + (f"; not needed: {', '.join(absent)}" if absent else "")
    )

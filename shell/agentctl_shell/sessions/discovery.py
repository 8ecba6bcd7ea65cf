"""What is available: a run's tools, and a provider's models."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any

from agentctl_core.settings import ToolSpec
from agentctl_shell.config import load_options
from agentctl_shell.models.providers import default_model
from agentctl_shell.ports import Environment
from agentctl_shell.sessions.settings import build_settings
from agentctl_shell.sessions.setup import model_client, redactor_for, tool_setup
from agentctl_shell.sessions.shared import Shared
from agentctl_shell.tools.registry import open_toolbox


async def offered_tools(environment: Environment, given: Mapping[str, Any]) -> tuple[ToolSpec, ...]:
    options = load_options(given, env=environment.env, cwd=environment.cwd, notify=environment.notify)
    async with AsyncExitStack() as stack:
        setup = tool_setup(environment, options)
        toolbox = await open_toolbox(setup, (await Shared.join(setup, stack)).mcp_tools)
        catalog = [tool.spec for tool in toolbox.tools]
    return build_settings(options, model="", catalog=catalog, prompt="", previous=None, notify=environment.notify).tools


async def provider_models(environment: Environment, given: Mapping[str, Any], provider: str | None) -> list[str]:
    chosen = load_options(given, env=environment.env, cwd=environment.cwd, notify=environment.notify)
    model = chosen.model or (f"{provider}/" if provider else default_model(environment.env))
    if provider and "base_url" in given:  # then the URL is that provider's, whatever model is configured
        model = f"{provider}/"
    provider = provider or model.partition("/")[0]
    async with model_client(environment, chosen, redactor_for(environment, chosen), model=model) as client:
        return [f"{provider}/{name}" for name in await client.list_models(provider)]

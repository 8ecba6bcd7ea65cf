"""From options to the settings of the core and the ports of the runner."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from attrs import evolve

from agentctl_core.effects import CallModel
from agentctl_core.pieces import Failure
from agentctl_core.settings import Settings, ToolSpec
from agentctl_core.util.json import well_formed
from agentctl_core.util.text import map_strings
from agentctl_shell import paths, telemetry
from agentctl_shell.config import Options, build_settings
from agentctl_shell.environment import Environment, now
from agentctl_shell.errors import UsageError
from agentctl_shell.models import providers
from agentctl_shell.ports import Received
from agentctl_shell.redaction import Redactor
from agentctl_shell.runtime.executor import Ports
from agentctl_shell.stores.base import Lease
from agentctl_shell.tools.registry import Site, local_tools, open_toolbox, remote_tools

if TYPE_CHECKING:
    from agentctl_shell.models.client import ModelClient

_OWN_SECRETS = ("AGENTCTL_SERVE_TOKEN", "TEMPORAL_API_KEY")


def redactor_for(environment: Environment, options: Options) -> Redactor:
    tokens = (*_OWN_SECRETS, *(agent["token_env"] for agent in options.agents.values() if "token_env" in agent))
    keys = [*providers.secrets(environment.env, options.providers), *telemetry.header_values(environment.env)]
    if options.mcp_servers:
        from agentctl_shell.tools.mcp.variables import keys_of

        keys = [*keys, *keys_of(options.mcp_servers, environment.env)]
    return Redactor([*keys, *options.secrets, *(environment.env.get(name, "") for name in tokens)])


def model_client(
    environment: Environment, options: Options, redactor: Redactor, *, model: str, keep_raw: bool = False
) -> "ModelClient":
    from agentctl_shell.models.client import ModelClient

    return ModelClient(
        model=model,
        base_url=options.base_url,
        providers=options.providers,
        prices=options.prices,
        env=environment.env,
        redactor=redactor,
        notify=environment.notify,
        keep_raw=keep_raw,
        cache_folder=paths.state_dir(environment.env) / "replies" if environment.store.durable else None,
    )


async def assemble(
    site: Site, lease: Lease, stack: AsyncExitStack, *, prompt: str, previous: Settings | None, keep_raw: bool
) -> tuple[Settings, Ports]:
    environment, options, redactor = site.environment, site.options, site.redactor
    model = options.model or providers.default_model(environment.env)
    models = await stack.enter_async_context(
        model_client(environment, options, redactor, model=model, keep_raw=keep_raw)
    )
    models.check(model)
    toolbox = await open_toolbox(site, stack)
    if previous:
        from agentctl_shell.tools.python.plugins import check_nothing_is_lost

        check_nothing_is_lost(
            previous, options, [tool.spec.name for tool in toolbox.tools], toolbox.hooks, environment.notify
        )
    settings = build_settings(
        options,
        model=model,
        catalog=[_for_starter(tool.spec) if model == "local" else tool.spec for tool in toolbox.tools],
        hooks=toolbox.python_hooks,
        prompt=prompt,
        previous=previous,
        notify=environment.notify,
    )
    _check_models(settings, models)
    await models.warm(model)
    tools = {tool.spec.name: tool for tool in toolbox.tools}
    ports = Ports(models, tools, toolbox.hooks, environment.reviewer, redactor, lease.scratch, lease.place, now)  # type: ignore[arg-type, unused-ignore]
    # A key may have found its way into AGENTS.md, a system prompt or a tool's description.
    return map_strings(settings, lambda text: redactor.text(well_formed(text))), ports


def _for_starter(spec: ToolSpec) -> ToolSpec:
    """Offered `limit`, the starter model reads one line of every file."""
    if spec.name != "read":
        return spec
    properties = {name: each for name, each in spec.schema["properties"].items() if name != "limit"}
    return evolve(spec, schema=spec.schema | {"properties": properties})


def _check_models(settings: Settings, models: "ModelClient") -> None:
    chosen = {"model": settings.model, "fallback_model": settings.fallback_model}
    for key, model in (chosen | {f"agents.{each.name}.model": each.model for each in settings.agents}).items():
        if not model:
            continue
        try:
            models.check(model)
        except UsageError as error:
            raise UsageError(f"{key}: {error}") from None
        if settings.max_cost is not None and not models.has_price(model):
            raise UsageError(
                f'--max-cost needs a price, and none is known for {model}. Set [prices."{model}"] in config.'
            )
    if settings.max_cost is not None and settings.dispatch == "interrupt":
        raise UsageError("--max-cost can't be kept with --dispatch interrupt, which cuts replies before their usage.")


class _NoModels:
    async def call(self, request: CallModel) -> AsyncGenerator[Received, None]:
        yield Received((Failure("internal", "A run that is being cancelled asked for a model."),))


def assemble_for_cancel(site: Site, lease: Lease) -> Ports:
    """Enough to stop the commands and remote tasks that outlived a crash. It needs no key and starts no server."""
    tools = {tool.spec.name: tool for tool in (*local_tools(site), *remote_tools(site))}
    return Ports(_NoModels(), tools, {}, None, site.redactor, lease.scratch, lease.place, now)

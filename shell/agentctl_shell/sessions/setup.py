"""From options to the settings of the core and the ports of the runner."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from attrs import evolve

from agentctl_core.effects import CallModel
from agentctl_core.pieces import Failure
from agentctl_core.settings import Hook, Settings, ToolSpec
from agentctl_core.util.json import well_formed
from agentctl_core.util.text import map_strings
from agentctl_shell import paths
from agentctl_shell.checkpoints.work_tree import is_work_tree
from agentctl_shell.clock import now
from agentctl_shell.config import Options
from agentctl_shell.errors import DeadlinePassed, UsageError
from agentctl_shell.models import providers
from agentctl_shell.ports import Environment, Lease, Received, Reviewer, StandIns, Store
from agentctl_shell.redaction import Redactor
from agentctl_shell.redaction.redactor import MIN_NAMED_LENGTH
from agentctl_shell.runtime.executor import Ports
from agentctl_shell.sessions.settings import build_settings
from agentctl_shell.sessions.shared import Shared
from agentctl_shell.telemetry import variables as telemetry
from agentctl_shell.tools.registry import (
    Toolbox,
    ToolSetup,
    local_tools,
    once,
    open_toolbox,
    program_hooks,
    remote_tools,
)

if TYPE_CHECKING:
    from agentctl_shell.models.client import ModelClient

Answerer = Literal["present", "later", "nobody"]

_OWN_SECRETS = ("AGENTCTL_SERVE_TOKEN", "TEMPORAL_API_KEY")


def redactor_for(environment: Environment, options: Options) -> Redactor:
    env = environment.env
    keys = once(environment.memo, "keys", (env, options), lambda: _keys(env, options))
    return Redactor(keys).protect(env, options.workspace, options.secret)


def _keys(env: Mapping[str, str], options: Options) -> list[str]:
    tokens = (*_OWN_SECRETS, *(agent["token_env"] for agent in options.agents.values() if "token_env" in agent))
    keys = [*providers.secrets(env, options.providers), *telemetry.header_values(env)]
    if options.mcp_servers:
        from agentctl_shell.tools.mcp.variables import keys_of

        keys += keys_of(options.mcp_servers, env)
    return [*keys, *options.secrets, *(env.get(name, "") for name in tokens)]


def tool_setup(environment: Environment, options: Options, session: str = "", scratch: Path | None = None) -> ToolSetup:
    return ToolSetup(
        options,
        redactor_for(environment, options),
        environment.env,
        environment.store,
        environment.notify,
        session,
        scratch,
        environment.functions,
        environment.deps,
        environment.divert_stdout,
        environment.pool,
        environment.gate,
        environment.script,
        environment.memo,
    )


def who_answers(reviewer: Reviewer | None, store: Store) -> Answerer:
    return "present" if reviewer else "later" if store.durable else "nobody"


def model_client(
    environment: Environment | ToolSetup, options: Options, redactor: Redactor, *, model: str, keep_raw: bool = False
) -> "ModelClient":
    from agentctl_shell.models.client import ModelClient

    arguments = _model_arguments(environment, options, model, keep_raw)
    return ModelClient(**arguments, env=environment.env, redactor=redactor, notify=environment.notify)


def _model_arguments(
    environment: Environment | ToolSetup, options: Options, model: str, keep_raw: bool
) -> dict[str, Any]:
    return {
        "model": model,
        "base_url": options.base_url,
        "providers": options.providers,
        "prices": options.prices,
        "keep_raw": keep_raw,
        "cache_folder": paths.state_dir(environment.env) / "replies" if environment.store.durable else None,
    }


async def assemble(
    setup: ToolSetup,
    lease: Lease,
    stack: AsyncExitStack,
    *,
    prompt: str,
    previous: Settings | None,
    reviewer: Reviewer | None = None,
    record: Path | None = None,
    validates_answer: bool = False,
) -> tuple[Settings, Ports]:
    options, redactor = setup.options, setup.redactor
    model = options.model or providers.default_model(setup.env)
    shared, began = await Shared.join(setup, stack), asyncio.get_running_loop().time()
    async with _by_deadline(began, options.deadline, "its MCP servers"):
        models = await shared.models(_model_arguments(setup, options, model, bool(record)))
        models.client.check(model)
        toolbox = await open_toolbox(setup, shared.mcp_tools)
    if previous:
        from agentctl_shell.tools.python.plugins import check_nothing_is_lost

        check_nothing_is_lost(
            previous, options, [tool.spec.name for tool in toolbox.tools], toolbox.hooks, setup.notify
        )
    settings = _settings(setup, toolbox, model, prompt, previous, who_answers(reviewer, setup.store), validates_answer)
    _check_models(settings, models.client)
    async with _by_deadline(began, options.deadline, "the local model"):
        await models.client.warm(model)
    tools = {tool.spec.name: tool for tool in toolbox.tools}
    checkpoint = partial(_checkpoint, setup, record)
    return settings, Ports(
        models, tools, toolbox.hooks, reviewer, redactor, lease.scratch, lease.place, now, checkpoint=checkpoint
    )


def _settings(
    setup: ToolSetup,
    toolbox: Toolbox,
    model: str,
    prompt: str,
    previous: Settings | None,
    reviewer: Answerer,
    validates_answer: bool,
) -> Settings:
    options, redactor = setup.options, setup.redactor
    if options.until and redactor.text(options.until) != options.until:
        raise UsageError(
            "--until holds a secret, which can't be stored. Name its variable, in single quotes: --until '… $NAME'."
        )
    catalog = [_for_starter(tool.spec) if model == "local" else tool.spec for tool in toolbox.tools]
    # The prompt counts only where it chooses the tools.
    memo = setup.memo if previous is None and options.max_tools is None else None
    made_from = (options, model, catalog, toolbox.python_hooks, reviewer, tuple(redactor.secrets), validates_answer)
    build = partial(_new_settings, setup, catalog, toolbox.python_hooks, model, prompt, previous, reviewer)
    return once(memo, "settings", made_from, lambda: evolve(build(), validates_answer=validates_answer))


def _new_settings(
    setup: ToolSetup,
    catalog: list[ToolSpec],
    hooks: list[Hook],
    model: str,
    prompt: str,
    previous: Settings | None,
    reviewer: Answerer,
) -> Settings:
    options, redactor = setup.options, setup.redactor
    # The name is not repeated, since a value may have been given in its place.
    if any(len(setup.env.get(name, "").strip()) < MIN_NAMED_LENGTH for name in options.secret):
        setup.notify(
            f"--secret names a variable that is unset or under {MIN_NAMED_LENGTH} characters: it masks nothing."
        )
    settings = build_settings(
        options,
        model=model,
        catalog=catalog,
        hooks=hooks,
        prompt=prompt,
        previous=previous,
        notify=setup.notify,
        reviewer=reviewer,
        snapshot_by_default=setup.store.durable and is_work_tree(options.workspace, setup.env),
    )
    settings = evolve(settings, options={**(settings.options or {}), "store_location": setup.store.location})
    # A key may have found its way into AGENTS.md, a system prompt or a tool's description.
    redacted: Settings = map_strings(settings, lambda text: redactor.text(well_formed(text)))
    return redacted


async def assemble_with(
    stand_ins: StandIns, setup: ToolSetup, lease: Lease, stack: AsyncExitStack, reviewer: Reviewer | None
) -> tuple[Settings, Ports]:
    """Only the models are real."""
    settings, redactor = evolve(stand_ins.settings, options=setup.options.remembered()), setup.redactor
    shared = await Shared.join(setup, stack)
    arguments = _model_arguments(setup, setup.options, settings.model, keep_raw=False)
    models = await shared.models(arguments)
    _check_models(settings, models.client)
    await models.client.warm(settings.model)
    ports = Ports(models, stand_ins.tools, {}, reviewer, redactor, lease.scratch, lease.place, now)
    return map_strings(settings, lambda text: redactor.text(well_formed(text))), ports


@asynccontextmanager
async def _by_deadline(began: float, deadline: float | None, awaited: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout_at(None if deadline is None else began + deadline) as limit:
            yield
    except TimeoutError:
        if not limit.expired():
            raise
        raise DeadlinePassed(
            f"The deadline of {deadline:g} s passed while the run was waiting for {awaited} to start. "
            "Nothing has run. Repeat the command with a longer --deadline."
        ) from None


async def _checkpoint(setup: ToolSetup, record: Path | None, label: Literal["before", "after"]) -> str:
    from agentctl_shell.sessions.undo import checkpoint

    return await checkpoint(setup, record, label)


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
            raise UsageError(f"{key}: {error.notice.text}", error.notice.hint) from None
        if settings.max_cost is not None and not models.has_price(model):
            raise UsageError(
                f'--max-cost needs a price, and none is known for {model}. Set [prices."{model}"] in config.'
            )
    if settings.max_cost is not None and settings.dispatch == "interrupt":
        raise UsageError("--max-cost can't be kept with --dispatch interrupt, which cuts replies before their usage.")


class _NoModels:
    async def call(self, request: CallModel) -> AsyncGenerator[Received, None]:
        yield Received((Failure("internal", "A run that is being cancelled asked for a model."),))


def assemble_for_cancel(setup: ToolSetup, lease: Lease, previous: Settings | None) -> tuple[Settings, Ports]:
    """Enough to stop the commands and remote tasks that outlived a crash, and to tell the hooks. It needs no key."""
    tools = {tool.spec.name: tool for tool in (*local_tools(setup), *remote_tools(setup))}
    options = setup.options
    settings = previous or Settings(options.model or "", str(options.workspace), options=options.remembered())
    ports = Ports(_NoModels(), tools, program_hooks(setup), None, setup.redactor, lease.scratch, lease.place, now)
    return settings, evolve(ports, checkpoint=partial(_checkpoint, setup, None))

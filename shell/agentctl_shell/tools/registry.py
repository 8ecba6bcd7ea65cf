"""Every tool and hook that exists for a run. Which are offered is `config.build_settings`' business."""

from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import frozen

from agentctl_core.inputs import Verdict
from agentctl_core.settings import Hook, ToolSpec
from agentctl_core.util.json import Json
from agentctl_shell import paths
from agentctl_shell.config import Options, hook_commands, skill_folders
from agentctl_shell.environment import Environment
from agentctl_shell.errors import UsageError
from agentctl_shell.ports import Tool
from agentctl_shell.redaction import Redactor
from agentctl_shell.runtime.executor import HookRunner
from agentctl_shell.stores.files import FileStore
from agentctl_shell.tools.artifacts.tools import artifact_tools
from agentctl_shell.tools.bash import BashTool, Launch, ProgramTool
from agentctl_shell.tools.files import Workspace, file_tools
from agentctl_shell.tools.python.discovery import has_plugins

if TYPE_CHECKING:
    from agentctl_shell.process.sandbox import Sandbox


@frozen
class Toolbox:
    tools: list[Tool]
    hooks: dict[str, HookRunner]  # by name
    python_hooks: list[Hook]  # those that no config file declares


@frozen
class Site:
    """Where the tools work."""

    environment: Environment
    options: Options
    redactor: Redactor
    session: str = ""  # none when the tools are only being listed
    scratch: Path | None = None


def local_tools(site: Site) -> list[Tool]:
    """The tools that start nothing until they are called."""
    options, launch = site.options, _launch(site, _sandbox(site))
    readable = (*skill_folders(options), *([site.scratch] if site.scratch else ()))
    protected = (*_own_folders(site.environment), *options.config_files)
    workspace = Workspace(options.workspace, options.add_dir, protected, readable, site.redactor)
    return [
        *file_tools(workspace),
        BashTool(launch),
        *artifact_tools(site.environment.store, site.session, workspace),
        *(ProgramTool(_program_spec(name, each), each["command"], launch) for name, each in options.programs.items()),
    ]


def remote_tools(site: Site) -> list[Tool]:
    if not any("url" in agent for agent in site.options.agents.values()):
        return []
    from agentctl_shell.tools.a2a.tool import DelegateTool

    return [DelegateTool(site.options, site.environment.env)]


async def open_toolbox(site: Site, stack: AsyncExitStack) -> Toolbox:
    """Whatever has to be started for the tools stops when the stack closes."""
    environment, options = site.environment, site.options
    tools = local_tools(site)
    python_hooks: list[tuple[Hook, HookRunner]] = []
    if environment.functions or options.tools_from or has_plugins():
        from agentctl_shell.tools.python.gathering import gather

        if environment.divert_stdout:
            environment.divert_stdout()
        try:
            python_tools, python_hooks = gather(
                environment.functions, options.tools_from, site.session, options.workspace
            )
        except UsageError as error:  # it may quote what the user's code raised
            raise UsageError(site.redactor.text(str(error))) from None
        tools += python_tools
    if options.mcp_servers and not (site.session and options.tools == ("none",)):
        from agentctl_shell.tools.mcp.servers import open_servers

        tools += await open_servers(options, environment.env, site.redactor, environment.notify, stack)
    tools += remote_tools(site)
    hooks: dict[str, HookRunner] = {hook.name: run for hook, run in python_hooks}
    hooks |= {name: partial(_run_hook, site, command) for name, command in hook_commands(site.options).items()}
    return Toolbox(tools, hooks, [hook for hook, _ in python_hooks])


async def _run_hook(site: Site, command: list[str], payload: Json, timeout: float) -> Verdict:
    from agentctl_shell.tools.hooks import run_program_hook

    return await run_program_hook(command, payload, timeout, _launch(site, None))


def _program_spec(name: str, table: Json) -> ToolSpec:
    return ToolSpec(
        name,
        table["description"],
        table["schema"],
        table["effect"],
        table.get("category", "programs"),
        timeout=table.get("timeout"),
        breaker=name,
        rate_limit=table.get("rate_limit"),
        cache_seconds=table.get("cache_seconds"),
    )


def _launch(site: Site, sandbox: "Sandbox | None") -> Launch:
    return Launch(site.options.workspace, site.redactor.environment(site.environment.env), site.redactor, sandbox)


def _own_folders(environment: Environment) -> tuple[Path, ...]:
    store = (
        (environment.store.root / "sessions", environment.store.root / "removed")
        if isinstance(environment.store, FileStore)
        else ()
    )
    return (
        paths.state_dir(environment.env),
        paths.config_dir(environment.env),
        paths.cache_dir(environment.env),
        *store,
    )


def _sandbox(site: Site) -> "Sandbox | None":
    options = site.options
    if options.sandbox == "off":
        return None
    from agentctl_shell.process.sandbox import make_sandbox

    sandbox = make_sandbox(
        options.sandbox,
        writable=(options.workspace, *options.add_dir),
        hidden=(*_own_folders(site.environment), *([site.scratch] if site.scratch else ())),
        protected=options.config_files,
        network=options.sandbox_network,
    )
    if sandbox.notice:
        site.environment.notify(sandbox.notice)
    return sandbox
